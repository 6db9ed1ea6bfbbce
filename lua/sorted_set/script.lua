-- An exact sliding-window log: one sorted set per key, any number of keys per call.
-- docs/script.md has the calling convention and the stored formats.

local STORAGE = 'sorted-set'

-- #include common/header.lua
-- #include sorted_set/first_pass.lua

-- #include common/tools.lua

local function loadCompact()
  -- #include compact/layout.lua
  -- #include compact/log.lua
end

local function loadSortedSet()
  -- #include sorted_set/upkeep.lua
  -- #include sorted_set/log.lua
end

-- #include common/second_pass.lua
