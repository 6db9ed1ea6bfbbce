-- The common case: a key with no block or receipts, and calls that all fit.

local finished = true
do
  -- Reading this many bytes takes as long as one more command.
  local MOST_READ_AT_FIRST = 400
  -- Up to about this size, a whole value from MGET costs less than its end from GETRANGE.
  local SHORT_RECORDS_SIZE, KEYS_READ_AHEAD = 160, 63

  -- What compact/append.lua takes, gives, and keeps from one key to the next.
  local key, piece, retention, room, units, note, writer, counter, firstWriter, lowestCounter
  local used, bytes, offset, expiryText, at, count, total, firstCounter
  local shapeKind, record, recordSize, timesBelow, totalsBelow =
    SIGNATURE + 49 * 2 ^ 32, '>I3I1', 4, 2 ^ 24, 256
  local readLayout, writeLayout, tailSize = '>I3BI6I6I7I3BI7I6II5', '>I3Bc0I3BI7I6II5', 49
  -- How much of a value's end is read at first. Each byte costs time, and so does a second read.
  local readFrom = KEYS[2] and -55 or -MOST_READ_AT_FIRST

  if ARGV[firstStep] == 'policy' then
    -- #include compact/first_pass_all.lua
  else
    local nextStep, isTake, cost, calls, member, limit, ownLimit, limitsAt, limitsStep = firstStep
    local isOneWindow, readUpTo, readAhead, readAfter, keysLeftOver =
      windowCount == 1 and ARGV[5] == ARGV[2], 0
    local notedMember, notedCalls
    retention, readFrom = ARGV[2] + 0, isOneWindow and readFrom or 0
    for index = 1, #KEYS do
      -- #include common/next_step.lua
      if name and isTake then
        units, room = cost * calls, isOneWindow and limit < LEAST_TEXT and limit or LEAST_TEXT
        if member ~= notedMember or calls ~= notedCalls then
          notedMember, notedCalls = member, calls
          -- #include compact/note.lua
        end
      end
      key, used = KEYS[index], nil
      if isTake and note and not (keysLeftOver and keysLeftOver[key]) then
        -- #include compact/read_ahead.lua
        -- #include compact/append.lua
        if not isOneWindow and used then
          -- #include compact/each_window.lua
        end
      end

      -- If a write fails, then the second pass meets that error and reports it.
      if used and offset then
        local size = try('SETRANGE', key, offset, bytes)
        if size ~= offset + #bytes and type(size) ~= 'number' then
          used = nil
        elseif expiryText then
          call('PEXPIREAT', key, expiryText)
        end
      elseif used then
        local outcome = try('SET', key, bytes, 'PXAT', expiryText, piece == '' and 'NX' or 'XX')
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
