-- The most common case by far: the key has no other writer, and nothing is due.
if
  lastWriter == writer
  and tallies % 65536 == NOTE_SIZE
  and counters % 2 ^ 24 < lowestCounter
  and newest <= at
  and oldest > at - retention
  and (expiryAndCount - count) * (1000 / 65536) >= at + retention
  and total - expiredTotal + units <= room
  and total >= expiredTotal
  and total + units < totalsBelow
  and at < timesBelow
  and tallies % 2 ^ 24 < RECORDS_BETWEEN_MERGES * 65536
  and count * recordSize < LONGEST_GROWN - tailSize
then
  used, offset = total - expiredTotal, count * recordSize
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
