-- In a first pass, reads the next key's step. `isTake` says whether that pass may decide it.
local name = ARGV[nextStep]
if name == 'policy' or name == 'all' then
  finished = false
  break
elseif name then
  local arguments = lengthOf(name)
  if not arguments then
    isTake, cost, limit, calls, member = windowCount == 1, 1, ownLimit, 1, name
  elseif windowCount == 1 and (name == 'take' or name == 'share' and STORAGE == 'compact') then
    isTake, cost, limit = true, ARGV[nextStep + 1] + 0, ARGV[nextStep + 2] + 0
    calls, member = ARGV[nextStep + 3] + 0, ARGV[nextStep + 4]
  else
    isTake = false
  end
  nextStep = nextStep + (arguments or 1)
end
