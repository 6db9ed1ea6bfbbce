-- Reads the fields at the end of `piece`. Each field read costs time, so some are read as one. Most
-- keys are of the kind that the one before was. It leaves `born` unset if there are no fields.
local size = #piece
local newest, lastWriter, counters, _, oldest, expiredTotal, born, expiryAndCount, tallies, kind
if size >= tailSize then
  newest, total, lastWriter, counters, _, oldest, expiredTotal, born, expiryAndCount, tallies, kind =
    read(readLayout, piece, size - tailSize + 1)
elseif piece == '' then
  -- Room for the total of some 200 such calls.
  local width = units < 2 and 1 or units < 300 and 2 or units < 8e4 and 3 or units < 2e7 and 4 or 7
  kind = SIGNATURE + (3 * 16 + width) * 2 ^ 32
elseif size >= TRAILER_SIZE then
  kind = read('>I5', piece, size - 4)
else
  break
end

if kind ~= shapeKind then
  local widths = (kind - SIGNATURE) / 2 ^ 32
  -- #include compact/shape.lua
  if not isShaped then
    break
  end
  shapeKind, tailSize = kind, 2 * recordSize + NOTE_SIZE + TRAILER_SIZE
  readLayout = record .. 'I6I6I7' .. record .. 'I7I6II5'
  writeLayout, born = record .. 'c0' .. record .. 'I7I6II5', nil
  if size >= tailSize then
    newest, total, lastWriter, counters, _, oldest, expiredTotal, born, expiryAndCount, tallies =
      read(readLayout, piece, size - tailSize + 1)
  end
end
