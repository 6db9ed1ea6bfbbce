-- The common case: one window, a key with no block or receipts, and calls that all fit.

-- `fetched[key]` is the key's value, or false if it holds no string.
local fetched, repeated, finished = {}, nil, true
do
  local keys, distinct = KEYS, 0
  for index = 1, #KEYS do
    local key = KEYS[index]
    if fetched[key] == nil then
      fetched[key], distinct = false, distinct + 1
      if repeated then
        keys[distinct] = key
      end
    else
      if not repeated then
        repeated, keys = {}, {}
        for earlier = 1, distinct do
          keys[earlier] = KEYS[earlier]
        end
      end
      repeated[key] = (repeated[key] or 1) + 1
    end
  end
  for from = 1, distinct, 1000 do
    local values =
      call('MGET', unpack(keys, from, distinct < from + 999 and distinct or from + 999))
    for index = 1, #values do
      fetched[keys[from + index - 1]] = values[index]
    end
  end
end

-- #include compact/append.lua

if ARGV[firstStep] == 'policy' then
  -- #include compact/first_pass_all.lua
else
  local length, ownLimit, nextStep = ARGV[5] + 0, ARGV[6] + 0, firstStep
  local isTake, cost, limit, calls, member, noted, notedCalls, writer, counter, note
  local isRetention = ARGV[5] == ARGV[2]

  for index = 1, #KEYS do
    -- #include common/next_step.lua
    local key, answer = KEYS[index], false
    if isTake and isRetention and not (repeated and repeated[key]) then
      if member ~= noted or calls ~= notedCalls then
        noted, notedCalls = member, calls
        writer, counter, note = noteFor(member, calls)
      end
      local value = fetched[key]
      local used, bytes, offset, expiry =
        append(value, length, limit, cost * calls, writer, counter, note)
      if offset then
        answer = type(try('SETRANGE', key, offset, bytes)) == 'number' and used
      elseif used then
        -- MGET shows a sorted set as nothing, so a new key is made only if it is new.
        local outcome = try('SET', key, bytes, 'PXAT', expiry, value and 'XX' or 'NX')
        answer = outcome and outcome.ok and used or false
      end
    end
    reply[index + 1], finished = answer, finished and answer
  end
end

if finished then
  return reply
end
