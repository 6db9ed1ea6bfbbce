-- Works out how to add `units` to `key`, if its one window has room and nothing else is in the way.
-- It sets `used`, the `bytes` to write, their `offset` unless they are the whole value, and the new
-- `expiryText` if that moves. It is pasted in, since building a function costs every call time.
used, offset, expiryText = nil, nil, nil
repeat
  -- #include compact/read_end.lua
  -- #include compact/append_quickly.lua

  local first, last = (counters - counters % 2 ^ 24) / 2 ^ 24, size > 0 and counters % 2 ^ 24 or -1
  local expiry, notesSize = (expiryAndCount - count) / 65536, tallies % 65536
  local expired, unmerged =
    (tallies - tallies % 2 ^ 24) / 2 ^ 24, (tallies % 2 ^ 24 - notesSize) / 65536
  local origin, recordsSize, notes = now - at, count * recordSize, note
  local wholeSize = recordsSize + notesSize + recordSize + TRAILER_SIZE
  local hasOthers = lastWriter ~= writer or notesSize ~= NOTE_SIZE
  local isCut = size > 0 and size < wholeSize
  if size > 0 and (count == 0 or size > wholeSize or notesSize > LONGEST_GROWN) then
    break
  elseif isCut and size < -reach then
    break -- it is shorter than it says
  elseif
    isCut
    and (
      wholeSize > LONGEST_GROWN
      or oldest <= at - length
      or size < tailSize + notesSize - NOTE_SIZE
    )
  then
    piece, size = call('GET', key), wholeSize
    if #piece ~= size then
      break
    end
    reach = size <= 400 and '-400' or reach
  end
  local recordsEnd = size - wholeSize + recordsSize

  if hasOthers then
    -- #include compact/other_notes.lua
  end
  if last >= counter or newest > at or at >= timesBelow or total + units >= totalsBelow then
    break -- the first means that the step was sent before
  elseif newest == at and last >= 0 then
    -- The last note may be of an earlier step of this very call.
    local longer = pack('>I6I3c0', writer, first, sub(note, 10))
    notes = hasOthers and notes .. longer or longer
  elseif hasOthers then
    notes = notes .. note
  end

  if oldest <= at - length then
    local from = recordsEnd - (count - expired) * recordSize + 1
    while expired < count do
      local recordTotal
      oldest, recordTotal, from = read(record, piece, from)
      if oldest > at - length then
        break
      end
      expired, expiredTotal = expired + 1, recordTotal
    end
    oldest = expired < count and oldest or at
  end
  if total - expiredTotal + units > limit or total < expiredTotal then
    break
  elseif unmerged < RECORDS_BETWEEN_MERGES then
    unmerged = unmerged + 1
  elseif count - expired < EXACT_RECORDS + RECORDS_BETWEEN_MERGES then
    unmerged = count - expired < EXACT_RECORDS and 0 or count - expired - EXACT_RECORDS + 1
  else
    break
  end

  local before = ''
  if size == wholeSize and (expired > MOST_EXPIRED_RECORDS or size > LONGEST_GROWN) then
    before = sub(piece, expired * recordSize + 1, recordsSize)
    if expired > 0 then
      -- One expired record stays, for its total.
      before, count, expired = pack(record, 0, expiredTotal) .. before, count - expired + 1, 1
    end
  elseif size > 0 then
    offset = offsets[recordsSize] or format('%d', recordsSize)
    offsets[recordsSize] = offset
  end
  if expiry * 1000 < at + length or not offset then
    if expiry * 1000 < at + length then
      expiry = at + length + (length - length % EXPIRY_SLACK) / EXPIRY_SLACK
      expiry = (expiry - expiry % 1000) / 1000 + 1
    end
    if expiry >= 2 ^ 32 then
      break
    elseif origin + expiry * 1000 ~= lastExpiry then
      lastExpiry = origin + expiry * 1000
      lastExpiryText = format('%d', lastExpiry)
    end
    expiryText = lastExpiryText
  end
  bytes = pack(
    writeLayout,
    at,
    total + units,
    notes,
    oldest,
    expiredTotal,
    born,
    expiry * 65536 + count + 1,
    (expired * 256 + unmerged) * 65536 + #notes,
    kind
  )
  used, isNew = total - expiredTotal, size == 0
  if not offset then
    bytes = before .. bytes
  end
until true
