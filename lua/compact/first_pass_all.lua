-- A batch that is one `all take` step. If every key has room for all of its calls, their order
-- can't matter, and each key is charged once.

local function takeAll()
  local position, policies = firstStep, {}
  while ARGV[position] == 'policy' do
    local isSimple = ARGV[position + 1] == STORAGE and ARGV[position + 4] == '1'
    if not isSimple or ARGV[position + 2] ~= ARGV[position + 5] then
      return false
    end
    policies[#policies + 1], position = position, position + 7
  end
  if ARGV[position] ~= 'all' or ARGV[position + 1] ~= 'take' then
    return false
  end
  local calls, parts = ARGV[position + 2] + 0, ARGV[position + 4] + 0
  if calls * parts ~= #KEYS then
    return false
  end

  local writer, counter, note = noteFor(ARGV[position + 3], calls)
  local usedNext, partOf, writes, answers = {}, {}, {}, { reply[1] }
  for part = 1, parts do
    local policy, cost =
      policies[ARGV[position + 3 + 2 * part] + 0], ARGV[position + 4 + 2 * part] + 0
    if not policy then
      return false
    end
    local length, limit = ARGV[policy + 5] + 0, ARGV[policy + 6] + 0
    for index = part, #KEYS, parts do
      local key = KEYS[index]
      local used = usedNext[key]
      if not used then
        local value, units = fetched[key], cost * (repeated and repeated[key] or 1)
        local bytes, offset, expiry
        used, bytes, offset, expiry = append(value, length, limit, units, writer, counter, note)
        if not used or not value and try('ZCARD', key) ~= 0 then
          return false
        end
        local last = #writes
        writes[last + 1], writes[last + 2] = key, bytes
        writes[last + 3], writes[last + 4], partOf[key] = offset or false, expiry or false, part
      elseif partOf[key] ~= part then
        return false
      end
      answers[index + 1], usedNext[key] = used, used + cost
    end
  end

  -- If the first write passes, then so do the others. If not, the whole call fails.
  for index = 1, #writes, 4 do
    if writes[index + 2] then
      call('SETRANGE', writes[index], writes[index + 2], writes[index + 1])
    else
      call('SET', writes[index], writes[index + 1], 'PXAT', writes[index + 3])
    end
  end
  reply = answers
  return true
end

finished = takeAll()
