-- The first pass's one change to a value: a record more.

-- Returns the writer, the first counter and the note of calls that are all admitted now.
local function noteFor(member, calls)
  local writer, counter = tonumber(sub(member, 1, 13)), tonumber(sub(member, 14))
  if #member == 19 and writer and counter then
    return writer, counter, pack(NOTE, writer, counter, counter + calls - 1, now, noteLife, 0)
  end
end

local shapes, offsets, lastExpiry, lastExpiryText = {}, {}, nil, nil

-- Returns the units in use and the bytes to write, then either where they go or the expiry of the
-- value that they replace. Returns nothing where the second pass must decide.
local function append(value, length, limit, units, writer, counter, note)
  local size, born, expiry, widths, count, unmerged, receipts, signature
  if not note then
    return
  elseif value then
    size = #value
    if size < TRAILER_SIZE then
      return
    end
    born, expiry, widths, count, unmerged, receipts, signature =
      read(TRAILER, value, size - TRAILER_SIZE + 1)
    if signature ~= SIGNATURE or receipts > 0 or count == 0 then
      return
    end
  else
    born, expiry, widths, count, unmerged = nowMicros, 0, 48 + widthOf(200 * units), 0, 0
  end

  local shape = shapes[widths]
  if not shape then
    shape = shapeOf(widths)
    if not shape then
      return
    end
    shape.withNote = shape.record .. 'I6I3I3'
    shape.tail = shape.record .. 'c0' .. sub(TRAILER, 2)
    shapes[widths] = shape
  end

  local at, recordsEnd = now - (born - born % 1000) / 1000, count * shape.size
  local total, expired, expiredTotal, notes = 0, 0, 0, note
  if value then
    local notesSize = size - TRAILER_SIZE - recordsEnd
    if notesSize < 0 then
      return
    end
    local newest, lastWriter, _, lastCounter
    newest, total, lastWriter, _, lastCounter =
      read(shape.withNote, value, recordsEnd - shape.size + 1)
    if newest > at or at >= shape.timesBelow then
      return
    elseif lastWriter ~= writer or notesSize ~= NOTE_SIZE then
      local own, others = splitNotes(sub(value, recordsEnd + 1, size - TRAILER_SIZE), writer)
      lastCounter, notes = own and read('>I3', own, 10) or -1, others .. note
    end
    if lastCounter >= counter then
      return -- the step was sent before
    end
    local position = 1
    while at >= length and expired < count do
      local recordAt, recordTotal
      recordAt, recordTotal, position = read(shape.record, value, position)
      if recordAt > at - length then
        break
      end
      expired, expiredTotal = expired + 1, recordTotal
    end
  end

  local used = total - expiredTotal
  if used + units > limit or total + units >= shape.totalsBelow then
    return
  elseif unmerged < RECORDS_BETWEEN_MERGES then
    unmerged = unmerged + 1
  elseif count - expired >= EXACT_RECORDS + RECORDS_BETWEEN_MERGES then
    return
  end

  -- One expired record stays, for its total.
  local dropped, renews = expired > 1 and expired - 1 or 0, expiry * 1000 < now + length
  if renews then
    expiry = math.ceil((now + length) / 1000)
  end
  count = count + 1 - dropped
  local bytes =
    pack(shape.tail, at, total + units, notes, born, expiry, widths, count, unmerged, 0, SIGNATURE)
  if not renews and dropped == 0 and size <= LONGEST_GROWN and recordsEnd + #bytes >= size then
    offsets[recordsEnd] = offsets[recordsEnd] or format('%d', recordsEnd)
    return used, bytes, offsets[recordsEnd]
  elseif dropped > 0 then
    local kept = sub(value, expired * shape.size + 1, recordsEnd)
    bytes = pack(shape.record, 0, expiredTotal) .. kept .. bytes
  elseif value then
    bytes = sub(value, 1, recordsEnd) .. bytes
  end
  if expiry ~= lastExpiry then
    lastExpiry, lastExpiryText = expiry, format('%d000', expiry)
  end
  return used, bytes, nil, lastExpiryText
end
