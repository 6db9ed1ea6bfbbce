-- Format 2, as docs/script.md lays it out: records, extras, notes, a cursor and a trailer. The end
-- of the value is all that most calls read or write.

local pack, read = struct.pack, struct.unpack

-- born (µs), expiry (s after born), records, expired records, records since the last merge, bytes of
-- notes, and the kind: a byte of widths, then the signature
local TRAILER, TRAILER_SIZE, SIGNATURE = 'I7I4I2BBI2I5', 22, 0xff524c02
-- writer, first and last counter, time (modulo 2^32), log2 of the seconds it lasts, refused ranges
local NOTE, NOTE_SIZE, RANGE_SIZE = '>I6I3I3I4BI2', 19, 6

-- The newest records are never merged. The others are, each time that some more have come.
local EXACT_RECORDS, RECORDS_BETWEEN_MERGES, MOST_EXPIRED_RECORDS = 100, 64, 32
-- Redis doubles the room of a string that grows, so a longer value is always written whole.
local LONGEST_GROWN = 1700
-- A key outlasts its last admission by this part of the retention, so that it is seldom renewed.
local EXPIRY_SLACK = 32

-- A note outlives its step's deadline by 5 s.
local noteLife = 3
while deadline > now + 3000 and 2 ^ noteLife * 1000 < deadline - now + 5000 do
  noteLife = noteLife + 1
end
