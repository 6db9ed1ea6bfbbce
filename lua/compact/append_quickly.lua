-- The most common case by far: the key has no other writer, and nothing is due.
local at, count = now - (born - born % 1000) / 1000, expiryAndCount % 65536
if
  size > 0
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
    writeLayout,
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
