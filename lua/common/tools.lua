-- What the second pass uses everywhere.

-- #include common/step_lengths.lua

local max, min = math.max, math.min

local function text(number)
  return format('%d', number)
end

-- A member from 2·10^18 to 10^19 is a writer's 13 and a counter's 6. Any other is a writer of its own.
local function partsOf(member)
  if #member == 19 and string.find(member, '^[2-9]%d*$') then
    return sub(member, 1, 13) + 0, sub(member, 14) + 0
  end
  return tonumber(sub(redis.sha1hex(member), 1, 7), 16) * 2 ^ 20 + #member, 0
end
