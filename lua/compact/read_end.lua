-- Reads the end of `key`'s value, or makes up that of a new key. Each field read costs time, so some
-- are read as one. Most keys are of the kind that the one before was.
local piece = try('GETRANGE', key, reach, '-1')
local size = #piece
local newest, total, lastWriter, counters, _, oldest, expiredTotal
local born, expiryAndCount, tallies, kind
if record and size >= tailSize then
  newest, total, lastWriter, counters, _, oldest, expiredTotal, born, expiryAndCount, tallies, kind =
    read(readLayout, piece, size - tailSize + 1)
end

if kind ~= shapeKind then
  if piece == '' then
    -- Room for the total of some 200 such calls.
    local width = units < 2 and 1
      or units < 300 and 2
      or units < 8e4 and 3
      or units < 2e7 and 4
      or 7
    kind = SIGNATURE + (3 * 16 + width) * 2 ^ 32
  elseif size >= TRAILER_SIZE then
    kind = read('>I5', piece, size - 4)
  else
    break
  end
  if kind ~= shapeKind then
    -- #include compact/shape.lua
    shapeKind, tailSize = record and kind or 0, 2 * recordSize + NOTE_SIZE + TRAILER_SIZE
    readLayout = record and record .. 'I6I6I7' .. record .. 'I7I6II5'
    writeLayout = record and record .. 'c0' .. record .. 'I7I6II5'
  end
  if record and size == 0 then
    newest, total, lastWriter, counters, oldest, expiredTotal = 0, 0, writer, 0, 0, 0
    born, expiryAndCount, tallies = nowMicros, 0, NOTE_SIZE
  elseif record and size >= tailSize then
    newest, total, lastWriter, counters, _, oldest, expiredTotal, born, expiryAndCount, tallies =
      read(readLayout, piece, size - tailSize + 1)
  else
    break
  end
end
