-- Where the value has other writers' notes: sets `earlierNotes` and `laterNotes` to those that stay,
-- and `first` and `last` to our own last note's counters. The newest record is then further from the
-- end than was guessed.
newest, total = read(record, piece, recordsEnd - recordSize + 1)
local notesEnd = recordsEnd + notesSize
local own = string.find(piece, sub(note, 1, 6), recordsEnd + 1, true)
local noteAt = own or recordsEnd + 1
if noteAt + NOTE_SIZE > notesEnd + 1 then
  break
end
local ownFirst, ownLast, madeAt, life, ranges = read('>I3I3IBH', piece, noteAt + 6)
-- The new note takes the place of the writer's last, or else of one that has run out.
local isOver = (now - madeAt + 2 ^ 22) % 2 ^ 32 >= 2 ^ life * 1000 + 2 ^ 22
if ranges > 0 or isOver and notesSize > 8 * NOTE_SIZE then
  break
end
first, last = ownFirst, own and ownLast or -1
earlierNotes = own and own > recordsEnd + 1 and sub(piece, recordsEnd + 1, own - 1) or ''
laterNotes = sub(piece, (own or isOver) and noteAt + NOTE_SIZE or noteAt, notesEnd)
