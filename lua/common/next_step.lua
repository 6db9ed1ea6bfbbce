-- In a first pass, reads the next key's step. `isTake` says whether that pass may decide it. A
-- window's limit is at `limitsAt + limitsStep * window` in ARGV, and the first is `limit` too.
local name = ARGV[nextStep]
if name then
  if #name > 8 then
    isTake, cost, calls, member, nextStep = true, 1, 1, name, nextStep + 1
    ownLimit = ownLimit or ARGV[6] + 0
    limit, limitsAt, limitsStep = ownLimit, 4, 2
  elseif name == 'take' then
    isTake, cost, limitsAt, limitsStep = true, ARGV[nextStep + 1] + 0, nextStep + 1, 1
    limit, nextStep = ARGV[nextStep + 2] + 0, nextStep + 4 + windowCount
    calls, member = ARGV[nextStep - 2] + 0, ARGV[nextStep - 1]
  else
    -- #include common/step_lengths.lua
    if not stepLengths[name] then
      finished = false
      break
    end
    isTake, nextStep = false, nextStep + stepLengths[name]
  end
end
