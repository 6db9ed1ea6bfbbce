-- How a step that is sent again is recognised. A writer has a key in one batch at a time, so one
-- note for each writer is enough: the range of its last batch's counters, and which were refused.

local REFUND_NOTE_LIFE = 10 -- 17 minutes

-- A note's time wraps around, and is taken to be at most 70 minutes ahead of now.
local function timeOfNote(wrapped)
  return now - (now - wrapped + 2 ^ 22) % 2 ^ 32 + 2 ^ 22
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
    if timeOfNote(at) + 2 ^ life * 1000 <= now then
      position = after
    elseif life > noteLife then
      -- A lasting note goes to the back, or it would keep those behind it.
      return own, sub(notes, after) .. sub(notes, position, after - 1)
    else
      return own, sub(notes, position)
    end
  end
  return own, ''
end

local function noteOf(log, writer)
  local note = log.notes[writer]
  if not note then
    local own
    own, log.otherNotes = splitNotes(log.otherNotes, writer)
    note = { first = 0, last = -1, at = 0, life = 0, refused = {}, isNew = false }
    if own then
      local _, ranges
      _, note.first, note.last, note.at, note.life, ranges = read(NOTE, own)
      note.at = timeOfNote(note.at)
      -- The first pass may have made it, in this very call.
      note.isNew = note.at == now and ranges == 0 and note.life == noteLife
      for index = 1, 2 * ranges do
        note.refused[index] = read('>I3', own, NOTE_SIZE + 3 * index - 2)
      end
    end
    log.notes[writer] = note
  end
  return note
end

function Log.recall(log, step, _, calls)
  local note, counter = noteOf(log, step.writer), step.counter + step.offset
  if counter > note.last then
    return
  elseif counter < note.first then
    error('A later step of the same writer has been run', 0)
  end
  -- The note is of this batch, so any steps that it lacks are added to it.
  note.isNew = true
  local refused, last = note.refused, note.last
  for index = 1, #refused, 2 do
    if counter < refused[index] then
      last = refused[index] - 1
      break
    elseif counter <= refused[index + 1] then
      return min(calls, refused[index + 1] - counter + 1), false
    end
  end
  return min(calls, last - counter + 1), note.at
end

local function addToNote(note, counter, calls, at)
  if not note.isNew then
    note.isNew, note.first, note.last, note.at = true, counter, -1, now
    note.life, note.refused = noteLife, {}
  end
  local refused = note.refused
  if at then
    note.at = at
  elseif refused[#refused] == note.last then
    refused[#refused] = counter + calls - 1
  else
    refused[#refused + 1], refused[#refused + 2] = counter, counter + calls - 1
  end
  note.last = counter + calls - 1
end

function Log.remember(log, step, calls, at)
  local note, counter = noteOf(log, step.writer), step.counter + step.offset
  if counter > note.last then
    addToNote(note, counter, calls, at)
  end
end

local function packNotes(log)
  local packed = log.otherNotes
  for writer, note in pairs(log.notes) do
    if note.last >= 0 then
      local refused = note.refused
      packed = packed
        .. pack(NOTE, writer, note.first, note.last, note.at % 2 ^ 32, note.life, #refused / 2)
      for index = 1, #refused do
        refused[index] = pack('>I3', refused[index])
      end
      packed = refused[1] and packed .. table.concat(refused) or packed
    end
  end
  return packed
end
