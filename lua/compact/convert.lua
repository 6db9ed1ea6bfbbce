-- Turns a sorted set into a compact log. Redis is changed only when that is saved.

-- Makes each recent writer's note from the members of its last batch.
local function convertNotes(log, admissions, shares)
  local batches = {}
  for index = #admissions - 1, 1, -2 do
    local writer, counter =
      string.match(admissions[index], '^r?(%d%d%d%d%d%d%d%d%d%d%d%d%d)(%d%d%d%d%d%d)$')
    if writer then
      local batch = batches[writer] or { at = admissions[index + 1] }
      batches[writer], batch[#batch + 1] =
        batch, batch.at == admissions[index + 1] and counter + 0 or nil
    end
  end
  for writer, batch in pairs(batches) do
    local note = noteOf(log, writer + 0)
    table.sort(batch)
    for _, counter in ipairs(batch) do
      -- Steps that left no member were refused, and the batch may have begun with some.
      if counter > note.last + 1 then
        addToNote(note, note.last + 1, counter - note.last - 1, false)
      end
      addToNote(note, counter, shares[format('%s%06d', writer, counter)] or 1, tonumber(batch.at))
    end
    note.isNew, note.life = false, max(noteLife, 5)
  end
  addToNote(noteOf(log, CONVERSION), 0, 1, now)
  noteOf(log, CONVERSION).life = REFUND_NOTE_LIFE
end

function Log.convert(source)
  local from, start = source.format, now - source.policy.retention
  local byTime, times, units = from.unitsByTime(source, start, cellsOf(source.policy)), {}, {}
  for at in pairs(byTime) do
    times[#times + 1] = at
  end
  table.sort(times)
  for index, at in ipairs(times) do
    -- The original package scores by each app's clock, which may be ahead.
    times[index], units[index] = min(at, now), byTime[at]
  end

  -- Refunds are only for admissions since its birth, and the first record may be later than some.
  local born = times[1] and min(times[1], from.oldestAfter(source, start)) * 1000
  local log = Log.create(source.key, born)
  log.policy, log.replaces, log.blockedUntil = source.policy, true, source.blockedUntil
  log.keepUntil = max(now + source.policy.retention, source.blockedUntil, source.keepUntil or 0)
  packRecords(log, times, units, 0, 0)
  local claimant, claimedUntil = from.claimOf(source)
  if claimant then
    Log.setClaim(log, claimant, claimedUntil)
  end
  local receipts = {}
  for index, receipt in ipairs(from.receiptsAfter(source, start)) do
    receipts[index] = receiptId(receipt.member) .. pack(RECEIPT, min(receipt.at, now), receipt.cost)
  end
  log.receipts = table.concat(receipts)
  convertNotes(log, from.recentAdmissions(source), from.recentShares(source))
  return log
end
