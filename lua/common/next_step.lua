-- In a first pass, reads the next key's step. `isTake` says whether that pass may decide it.
local name = ARGV[nextStep]
if name then
  isTake = windowCount == 1
  if #name > 8 then
    cost, limit, calls, member, nextStep = 1, ownLimit, 1, name, nextStep + 1
  elseif name == 'take' or name == 'share' then
    isTake = isTake and name == 'take'
    cost, limit = ARGV[nextStep + 1] + 0, ARGV[nextStep + 2] + 0
    calls, member, nextStep = ARGV[nextStep + 3] + 0, ARGV[nextStep + 4], nextStep + 4 + windowCount
  else
    -- #include common/step_lengths.lua
    if not stepLengths[name] then
      finished = false
      break
    end
    isTake, nextStep = false, nextStep + stepLengths[name]
  end
end
