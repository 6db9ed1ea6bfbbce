-- How a step that is sent again is recognised. A writer has a key in one batch at a time, so one
-- note for each writer is enough: the range of its last batch's counters, and which were refused.

local function noteOf(log, writer)
  local note = log.notes[writer]
  if not note then
    local own
    own, log.otherNotes = splitNotes(log.otherNotes, writer)
    note = { first = 0, last = -1, at = 0, life = 0, refused = {}, isNew = false }
    if own then
      local _, ranges
      _, note.first, note.last, note.at, note.life, ranges = read(NOTE, own)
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
      local ranges = {}
      for index, counter in ipairs(note.refused) do
        ranges[index] = pack('>I3', counter)
      end
      local head = pack(NOTE, writer, note.first, note.last, note.at, note.life, #ranges / 2)
      packed = packed .. head .. table.concat(ranges)
    end
  end
  return packed
end
