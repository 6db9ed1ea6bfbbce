-- A batch that is one `all take` step. If every key has room for all of its calls, their order
-- can't matter, and each key is charged once.

local position, policies = firstStep, {}
while ARGV[position] == 'policy' and ARGV[position + 1] == STORAGE and ARGV[position + 4] == '1' do
  policies[#policies + 1], position =
    ARGV[position + 2] == ARGV[position + 5] and position, position + 7
end
finished = ARGV[position] == 'all'
  and ARGV[position + 1] == 'take'
  and ARGV[position + 2] * ARGV[position + 4] == #KEYS

if finished then
  local calls, member, parts = ARGV[position + 2] + 0, ARGV[position + 3], ARGV[position + 4] + 0
  local answers, writes, written, earlierParts = {}, {}, 0, {}
  -- #include compact/note.lua
  for index = 1, #KEYS + 1 do
    answers[index] = reply[1]
  end

  for part = 1, parts do
    local policy, cost =
      policies[ARGV[position + 3 + 2 * part] + 0], ARGV[position + 4 + 2 * part] + 0
    finished = finished and note and policy
    if not finished then
      break
    end
    retention, room = ARGV[policy + 5] + 0, math.min(ARGV[policy + 6], LEAST_TEXT)
    -- First each key's units, then what it had in use before its next call.
    local unitsOf = {}
    for index = part, #KEYS, parts do
      local before = unitsOf[KEYS[index]] or 0
      unitsOf[KEYS[index]], answers[index + 1] = before + cost, before
    end
    for each, amount in pairs(unitsOf) do
      key, units, piece = each, amount, try('GETRANGE', each, readFrom, '-1')
      -- #include compact/append.lua
      for earlier = 1, part - 1 do
        used = not earlierParts[earlier][key] and used
      end
      -- An empty string reads as no key.
      finished = used and not (piece == '' and call('GET', key))
      if not finished then
        break
      end
      writes[written + 1], writes[written + 2] = key, bytes
      writes[written + 3], writes[written + 4] = offset or false, expiryText or false
      unitsOf[key], written = used, written + 4
    end
    for index = part, #KEYS, parts do
      answers[index + 1] = answers[index + 1] + unitsOf[KEYS[index]]
    end
    earlierParts[part] = unitsOf
  end

  -- If the first write passes, then so do the others. If not, the whole call fails.
  for index = 1, finished and written or 0, 4 do
    if not writes[index + 2] then
      call('SET', writes[index], writes[index + 1], 'PXAT', writes[index + 3])
    elseif
      call('SETRANGE', writes[index], writes[index + 2], writes[index + 1]) and writes[index + 3]
    then
      call('PEXPIREAT', writes[index], writes[index + 3])
    end
  end
  reply = finished and answers or reply
end
