-- Format 2, as docs/script.md lays it out: records, the block, receipts, notes, and a trailer.

local pack, read = struct.pack, struct.unpack

-- born (µs), expiry (s), widths, records, records since the last merge, receipts, signature
local TRAILER, TRAILER_SIZE, SIGNATURE = '>I7I5BI2BI2I4', 22, 0xff524c02
-- writer, first and last counter, time, log2 of the seconds it lasts, number of refused ranges
local NOTE, NOTE_SIZE, RANGE_SIZE = '>I6I3I3I6BI2', 21, 6

-- The newest records are never merged. The others are, each time that some more have come.
local EXACT_RECORDS, RECORDS_BETWEEN_MERGES = 100, 48
-- Redis doubles the room of a string that grows, so a longer value is always written whole.
local LONGEST_GROWN = 1700

-- A note outlives its step's deadline by 5 s, and one for a refund lasts 17 minutes.
local noteLife, REFUND_NOTE_LIFE = 3, 10
while 2 ^ noteLife * 1000 < deadline - now + 5000 do
  noteLife = noteLife + 1
end

-- The fewest bytes that hold a number.
local function widthOf(number)
  local width = 1
  while width < 7 and number >= 256 ^ width do
    width = width + 1
  end
  return width
end

-- A record is a time, as milliseconds after `born`, and the running total of units.
local function shapeOf(widths)
  local unitWidth = widths % 16
  local timeWidth = (widths - unitWidth) / 16
  if timeWidth >= 1 and timeWidth <= 6 and unitWidth >= 1 and unitWidth <= 7 then
    return {
      record = '>I'
        .. sub('123456', timeWidth, timeWidth)
        .. 'I'
        .. sub('1234567', unitWidth, unitWidth),
      size = timeWidth + unitWidth,
      timesBelow = 256 ^ timeWidth,
      totalsBelow = unitWidth == 7 and 2 ^ 53 or 256 ^ unitWidth,
    }
  end
end

-- Returns a writer's note, or nothing, and the others' notes less some that have run out.
local function splitNotes(notes, writer)
  local own, position = nil, string.find(notes, pack('>I6', writer), 1, true)
  if position and position + NOTE_SIZE <= #notes + 1 then
    local after = position + NOTE_SIZE + RANGE_SIZE * read('>I2', notes, position + NOTE_SIZE - 2)
    own, notes = sub(notes, position, after - 1), sub(notes, 1, position - 1) .. sub(notes, after)
  end
  position = 1
  while position + NOTE_SIZE <= #notes + 1 do
    local _, _, _, at, life, ranges, after = read(NOTE, notes, position)
    after = after + RANGE_SIZE * ranges
    if at + 2 ^ life * 1000 > now then
      -- A lasting note goes to the back, or it would keep those behind it.
      local lasts = life > noteLife
      return own,
        lasts and sub(notes, after) .. sub(notes, position, after - 1) or sub(notes, position)
    end
    position = after
  end
  return own, ''
end
