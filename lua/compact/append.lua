-- Works out how to add `units` to `key`, of whose value `piece` is the end, if they fit in `room` and
-- nothing else is in the way. It sets `used`, the `bytes` to write, their `offset` unless they are
-- the whole value, and the new `expiryText` if that moves. It is pasted in, since building a function
-- costs every call time.
used, offset, expiryText = nil, nil, nil
repeat
  -- #include compact/read_end.lua
  if not born then
    -- #include compact/new_value.lua
    break
  end
  at, count = now - (born - born % 1000) / 1000, expiryAndCount % 65536
  -- #include compact/append_quickly.lua

  local first, last = (counters - counters % 2 ^ 24) / 2 ^ 24, counters % 2 ^ 24
  local expiry, notesSize = (expiryAndCount - count) / 65536, tallies % 65536
  local expired, unmerged =
    (tallies - tallies % 2 ^ 24) / 2 ^ 24, (tallies % 2 ^ 24 - notesSize) / 65536
  local recordsSize, endSize = count * recordSize, tailSize + notesSize - NOTE_SIZE
  local wholeSize = recordsSize - recordSize + endSize
  if count == 0 or size > wholeSize or notesSize > LONGEST_GROWN then
    break
  elseif size < wholeSize then
    local needsAll = wholeSize > LONGEST_GROWN or oldest <= at - retention
    if size ~= -readFrom then
      break -- it is shorter than it says
    elseif needsAll or size < endSize then
      -- The next keys may well need as much, or a little more.
      size = needsAll and wholeSize or endSize
      readFrom = size <= MOST_READ_AT_FIRST and -size - 2 * NOTE_SIZE or readFrom
      piece = call('GETRANGE', key, needsAll and '0' or -size, '-1')
      if #piece ~= size then
        break
      end
    end
  end
  local recordsEnd, earlierNotes, laterNotes = size - wholeSize + recordsSize, '', ''

  if lastWriter ~= writer or notesSize ~= NOTE_SIZE then
    -- #include compact/other_notes.lua
  end
  if last >= counter or newest > at or at >= timesBelow or total + units >= totalsBelow then
    break -- the first means that the step was sent before
  elseif expiry * 1000 < newest + retention then
    break -- the cursor is that of a shorter retention
  end
  -- The last note may be of an earlier step of this very call.
  local notes = newest == at and last >= 0 and pack('>I6I3c0', writer, first, sub(note, 10)) or note
  notes = earlierNotes .. laterNotes .. notes

  if oldest <= at - retention then
    local from = recordsEnd - (count - expired) * recordSize + 1
    while expired < count do
      local recordTotal
      oldest, recordTotal, from = read(record, piece, from)
      if oldest > at - retention then
        break
      end
      expired, expiredTotal = expired + 1, recordTotal
    end
    oldest = expired < count and oldest or at
  end
  if total - expiredTotal + units > room or total < expiredTotal then
    break
  elseif unmerged < RECORDS_BETWEEN_MERGES then
    unmerged = unmerged + 1
  elseif count - expired < EXACT_RECORDS + RECORDS_BETWEEN_MERGES then
    unmerged = count - expired < EXACT_RECORDS and 0 or count - expired - EXACT_RECORDS + 1
  else
    break
  end

  local before, kept = '', count
  if size == wholeSize and (expired > MOST_EXPIRED_RECORDS or size > LONGEST_GROWN) then
    before = sub(piece, expired * recordSize + 1, recordsSize)
    if expired > 0 then
      -- One expired record stays, for its total.
      before, kept, expired = pack(record, 0, expiredTotal) .. before, count - expired + 1, 1
    end
  else
    offset = recordsSize
  end
  if expiry * 1000 < at + retention or not offset then
    if expiry * 1000 < at + retention then
      -- #include compact/next_expiry.lua
    end
    if expiry >= 2 ^ 32 then
      break
    end
    expiryText = format('%d', now - at + expiry * 1000)
  end
  used = total - expiredTotal
  bytes = pack(
    writeLayout,
    at,
    total + units,
    notes,
    oldest,
    expiredTotal,
    born,
    expiry * 65536 + kept + 1,
    (expired * 256 + unmerged) * 65536 + #notes,
    kind
  )
  if not offset then
    bytes = before .. bytes
  end
until true
