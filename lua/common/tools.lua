-- What the second pass uses everywhere.

local max, min = math.max, math.min

local function text(number)
  return format('%d', number)
end

-- A member of 19 digits is a writer's 13 and a counter's 6. Any other is a writer of its own.
local function partsOf(member)
  if #member == 19 and not string.find(member, '%D') then
    return sub(member, 1, 13) + 0, sub(member, 14) + 0
  end
  return tonumber(sub(redis.sha1hex(member), 1, 7), 16) * 2 ^ 20 + #member, 0
end
