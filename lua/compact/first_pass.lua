-- The common case: one window, a key with no block or receipts, and calls that all fit.

local finished = true
do
  -- What compact/append.lua takes, gives, and keeps from one key to the next.
  local key, length, limit, units, writer, counter, note, firstWriter, firstCounter, lowestCounter
  local used, bytes, offset, expiryText, isNew
  local offsets, lastExpiry, lastExpiryText = {}
  local shapeKind, record, recordSize, timesBelow, totalsBelow =
    SIGNATURE + 49 * 2 ^ 32, '>I3I1', 4, 2 ^ 24, 256
  local readLayout, writeLayout, tailSize = '>I3BI6I6I7I3BI7I6II5', '>I3Bc0I3BI7I6II5', 49
  -- How much of a value's end is read at first. Each byte costs time, and so does a second read.
  local reach = KEYS[2] and '-55' or '-400'

  if ARGV[firstStep] == 'policy' then
    -- #include compact/first_pass_all.lua
  elseif ARGV[5] ~= ARGV[2] then
    finished = false
  else
    local ownLimit, nextStep, isTake, cost, calls, member, noted, keysLeftOver =
      ARGV[6] + 0, firstStep
    length = ARGV[5] + 0
    for index = 1, #KEYS do
      -- #include common/next_step.lua
      if isTake and noted ~= nextStep then
        noted, units = nextStep, cost * calls
        -- #include compact/note.lua
      end
      key, used = KEYS[index], nil
      if isTake and note and not (keysLeftOver and keysLeftOver[key]) then
        -- #include compact/append.lua
      end

      -- If a write fails, then the second pass meets that error and reports it.
      if used and offset then
        if type(try('SETRANGE', key, offset, bytes)) ~= 'number' then
          used = nil
        elseif expiryText then
          call('PEXPIREAT', key, expiryText)
        end
      elseif used then
        local outcome = try('SET', key, bytes, 'PXAT', expiryText, isNew and 'NX' or 'XX')
        used = outcome and outcome.ok and used
      end
      reply[index + 1] = used or false
      if not used then
        finished, keysLeftOver = false, keysLeftOver or {}
        keysLeftOver[key] = true
      end
    end
  end
end

if finished then
  return reply
end
