-- Where the value has other writers' notes: sets `notes` to those that stay, and `first` and `last`
-- to our own last note's counters. The newest record is then further from the end than was guessed.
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
