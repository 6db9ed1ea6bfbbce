-- Works out how to add `units` to `key`, if its one window has room and nothing else is in the way.
-- It sets `used`, the `bytes` to write, their `offset` unless they are the whole value, and the new
-- `expiryText` if that moves. It is pasted in, since a function would cost each call a microsecond.
used, offset, expiryText = nil, nil, nil
repeat
  local piece = try('GETRANGE', key, reach, '-1')
  local size = #piece

  -- The most common case by far: the key is of the kind that the one before was, has no other
  -- writer, and has nothing due. Each field read costs time, so some are read as one.
  if size >= tailSize then
    local newest, total, lastWriter, counters, _, oldest, expiredTotal, born, expiryAndCount, tallies, kind =
      read(quickRead, piece, size - tailSize + 1)
    local at, count = now - (born - born % 1000) / 1000, expiryAndCount % 65536
    if
      kind == shapeKind
      and lastWriter == writer
      and tallies % 65536 == NOTE_SIZE
      and counters % 2 ^ 24 < lowestCounter
      and newest <= at
      and oldest > at - length
      and (expiryAndCount - count) * (1000 / 65536) >= at + length
      and total - expiredTotal + units <= limit
      and total >= expiredTotal
      and total + units < totalsBelow
      and at < timesBelow
      and tallies % 2 ^ 24 < RECORDS_BETWEEN_MERGES * 65536
      and count * recordSize < LONGEST_GROWN - tailSize
    then
      offset = offsets[count * recordSize]
      if not offset then
        offset = format('%d', count * recordSize)
        offsets[count * recordSize] = offset
      end
      used, isNew = total - expiredTotal, false
      bytes = pack(
        quickWrite,
        at,
        total + units,
        note,
        oldest,
        expiredTotal,
        born,
        expiryAndCount + 1,
        tallies + 65536,
        kind
      )
      break
    end
  end

  local newest, total, lastWriter, first, last, _, oldest, expiredTotal
  local born, expiry, count, expired, unmerged, notesSize, kind
  if piece == '' then
    kind = SIGNATURE
      + (
          48 + (units < 2 and 1 or units < 300 and 2 or units < 8e4 and 3 or units < 2e7 and 4 or 7)
        )
        * 2 ^ 32
  elseif size >= TRAILER_SIZE then
    kind = read('>I5', piece, size - 4)
  else
    break
  end
  if kind ~= shapeKind then
    -- #include compact/shape.lua
    shapeKind, tailSize = record and kind or 0, 2 * recordSize + NOTE_SIZE + TRAILER_SIZE
    if not record then
      break
    end
    quickRead = record .. 'I6I6I7' .. record .. 'I7I6II5'
    quickWrite = record .. 'c0' .. record .. 'I7I6II5'
  end
  if not record or size > 0 and size < tailSize then
    break
  elseif size == 0 then
    newest, total, lastWriter, last, oldest, expiredTotal = 0, 0, writer, -1, 0, 0
    born, expiry, count, expired, unmerged, notesSize = nowMicros, 0, 0, 0, 0, NOTE_SIZE
  else
    newest, total, lastWriter, first, _, oldest, expiredTotal, born, expiry, notesSize =
      read(quickRead, piece, size - tailSize + 1)
    first, last = (first - first % 2 ^ 24) / 2 ^ 24, first % 2 ^ 24
    expiry, count = (expiry - expiry % 65536) / 65536, expiry % 65536
    expired, unmerged =
      (notesSize - notesSize % 2 ^ 24) / 2 ^ 24, (notesSize % 2 ^ 24 - notesSize % 65536) / 65536
    notesSize = notesSize % 65536
  end

  local origin = (born - born % 1000) / 1000
  local at, recordsSize, notes = now - origin, count * recordSize, note
  local wholeSize = recordsSize + notesSize + recordSize + TRAILER_SIZE
  local hasOthers = lastWriter ~= writer or notesSize ~= NOTE_SIZE
  if size > 0 and (count == 0 or size > wholeSize or notesSize > LONGEST_GROWN) then
    break
  elseif size > 0 and size < wholeSize and size < -reach then
    break
  elseif
    size > 0
    and size < wholeSize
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
    newest, total = read(record, piece, recordsEnd - recordSize + 1)
    notes, last = sub(piece, recordsEnd + 1, recordsEnd + notesSize), -1
    local own = string.find(notes, sub(note, 1, 6), 1, true)
    if notesSize > 0 then
      if (own or 1) + NOTE_SIZE > notesSize + 1 then
        break
      end
      local _, ownFirst, ownLast, madeAt, life, ranges = read(NOTE, notes, own or 1)
      -- The new note takes the place of the writer's last, or else of one that has run out.
      local isOver = (now - madeAt + 2 ^ 22) % 2 ^ 32 >= 2 ^ life * 1000 + 2 ^ 22
      if ranges > 0 or isOver and notesSize > 8 * NOTE_SIZE then
        break
      elseif own then
        first, last = ownFirst, ownLast
        notes = sub(notes, 1, own - 1) .. sub(notes, own + NOTE_SIZE)
      elseif isOver then
        notes = sub(notes, NOTE_SIZE + 1)
      end
    end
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
    quickWrite,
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
