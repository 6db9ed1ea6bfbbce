-- Format 2 behind the log operations, which common/rules.lua lists. Changes are made to a copy in
-- Lua, and written once at the end of the call.

-- the block's end, the claim's end, the claimant, and the number of receipts, which follow
local EXTRAS, EXTRAS_SIZE, HAS_EXTRAS = '>I6I6I6I2', 20, 128
-- Stands for the writer in the note that says when the key was converted.
local CONVERSION = 0x636f6e766572
local LONGEST_DOUBT_MS = 600000
-- The trailer says no more than this, however many bytes of notes there are.
local MOST_NOTES_SIZE = 65535

local Log = { storage = 'compact' }

-- #include compact/records.lua
-- #include compact/notes.lua
-- #include compact/receipts.lua

local function newLog(key, born, widths)
  local origin = (born - born % 1000) / 1000
  return {
    format = Log,
    key = key,
    policy = false,
    sums = {},
    keepUntil = false,
    changed = false,
    blockedUntil = 0,
    claimedUntil = 0,
    claimant = 0,
    born = born,
    origin = origin,
    expiry = 0,
    widths = widths,
    shape = shapeOf(widths),
    records = '',
    count = 0,
    unmerged = 0,
    newest = origin,
    total = 0,
    pending = 0, -- units admitted in this call and not yet in a record
    receipts = '',
    edits = false,
    notes = {},
    otherNotes = '',
    storedSize = 0,
    untouched = 0, -- how many bytes at the start are as Redis has them
  }
end

function Log.create(key, born)
  return newLog(key, born or nowMicros, 49)
end

-- Returns nothing if the value isn't a log.
function Log.open(key, value)
  if #value < TRAILER_SIZE then
    return
  end
  local born, expiry, count, _, unmerged, notesSize, kind =
    read('>' .. TRAILER, value, #value - TRAILER_SIZE + 1)
  local signature = kind % 2 ^ 32
  local widths = (kind - signature) / 2 ^ 32
  if signature > SIGNATURE and signature < SIGNATURE + 254 then
    error(format('LATERFORMAT The key is in stored format %d', signature % 256), 0)
  end
  local log = newLog(key, born, widths % HAS_EXTRAS)
  if signature ~= SIGNATURE or not log.shape then
    return
  end
  local recordsEnd, notesEnd = count * log.shape.size, #value - TRAILER_SIZE - log.shape.size
  local extrasEnd = recordsEnd
  if widths >= HAS_EXTRAS and recordsEnd + EXTRAS_SIZE <= notesEnd then
    local blockEnd, receipts
    blockEnd, log.claimedUntil, log.claimant, receipts = read(EXTRAS, value, recordsEnd + 1)
    log.blockedUntil = blockEnd > now and blockEnd or 0
    extrasEnd = recordsEnd + EXTRAS_SIZE + receipts * RECEIPT_SIZE
    log.receipts = sub(value, recordsEnd + EXTRAS_SIZE + 1, extrasEnd)
  end
  if min(notesEnd - extrasEnd, MOST_NOTES_SIZE) ~= notesSize then
    return
  end
  log.expiry, log.count, log.unmerged = expiry, count, unmerged
  log.records, log.storedSize, log.untouched = sub(value, 1, recordsEnd), #value, recordsEnd
  log.otherNotes = sub(value, extrasEnd + 1, notesEnd)
  if count > 0 then
    log.newest, log.total = recordAt(log, count)
  end
  return log
end

local function flush(log)
  if log.pending > 0 then
    appendRecord(log, max(now, log.newest), log.pending)
    log.pending = 0
  end
end

function Log.usedAfter(log, start)
  local _, expiredTotal = recordsThrough(log, start)
  return log.total - expiredTotal + log.pending
end

function Log.lastToLeave(log, _, _, room)
  flush(log)
  return (recordAt(log, firstRecord(log, 1, 0, log.total - room)))
end

-- Merging makes units leave later. So it comes before an admission, and never after a denial,
-- whose reset time it would make untrue.
local function mergeIfDue(log)
  if log.unmerged >= RECORDS_BETWEEN_MERGES then
    local expired, total = recordsThrough(log, now - log.policy.retention)
    if log.count - expired >= EXACT_RECORDS + RECORDS_BETWEEN_MERGES then
      dropExpiredRecords(log, expired, total)
      mergeRecords(log)
      log.sums = {}
    end
  end
end

function Log.add(log, step, cost, calls)
  mergeIfDue(log)
  local at = max(now, log.newest)
  log.pending = log.pending + cost * calls
  if step.verb == 'reserve' then
    editReceipt(log, pack('>I6I3', step.writer, step.counter + step.offset), at, cost)
  end
  return at
end

function Log.setCost(log, member, cost, closes)
  local at, held = Log.find(log, member)
  editReceipt(log, receiptId(member), at, not closes and cost or 0)
  if cost ~= held then
    flush(log)
    adjustRecords(log, at, cost - held)
  end
end

-- An admission has no name here, so it is told what is to go, and the note keeps that to once.
function Log.giveBack(log, refund, start)
  if sub(refund.admission, 1, 1) == 'r' then
    local at, held = Log.find(log, refund.admission)
    if at and at > start then
      Log.setCost(log, refund.admission, min(held, refund.keep))
      return true
    end
    return false
  elseif not refund.writer then
    return false
  end
  local repeats, madeAt = Log.recall(log, refund, 0, 1)
  if repeats then
    return madeAt
  end
  -- An earlier copy may have run and left no note: too long ago, or on the sorted set.
  local mayHaveRun = refund.firstSent > 0
    and refund.firstSent <= max(now - LONGEST_DOUBT_MS, noteOf(log, CONVERSION).at)
  local made = refund.at > start and refund.seen >= log.born and not mayHaveRun
  Log.remember(log, refund, 1, made and max(now, log.newest))
  if made then
    noteOf(log, refund.writer).life = max(noteLife, REFUND_NOTE_LIFE)
    flush(log)
    adjustRecords(log, refund.at, -refund.units)
  end
  return made
end

-- The rules have set `blockedUntil`, which is all that there is to save.
function Log.setBlock() end

function Log.claimOf(log)
  if log.claimedUntil > now then
    return log.claimant, log.claimedUntil
  end
end

function Log.setClaim(log, writer, moment)
  log.claimant, log.claimedUntil = writer, moment
end

function Log.lastsUntil(log, moment)
  return log.origin + log.expiry * 1000 >= moment
end

-- Returns the cursor, which spares the first pass a search, and the number of expired records.
local function tidy(log)
  local start = now - log.policy.retention
  local expired, total = recordsThrough(log, start)
  if expired > MOST_EXPIRED_RECORDS or log.storedSize > LONGEST_GROWN then
    dropExpiredRecords(log, expired, total)
    expired = min(expired, 1)
  end
  local oldest = expired < log.count and recordAt(log, expired + 1) - log.origin or 0
  return pack(log.shape.record, oldest, total), expired
end

function Log.save(log)
  flush(log)
  local cursor, expired = tidy(log)
  local receipts, extras, notes = packReceipts(log), '', packNotes(log)
  if #receipts > 0 or log.blockedUntil > 0 or log.claimedUntil > now then
    extras = pack(
      EXTRAS,
      log.blockedUntil,
      log.claimedUntil,
      log.claimant,
      #receipts / RECEIPT_SIZE
    ) .. receipts
  end
  local kind = SIGNATURE + (log.widths + (#extras > 0 and HAS_EXTRAS or 0)) * 2 ^ 32
  local expiry, needed = log.expiry, (log.keepUntil or now + 1) - log.origin
  if expiry * 1000 < needed then
    expiry = math.ceil((needed + log.policy.retention / EXPIRY_SLACK) / 1000)
  end
  local rest = extras
    .. notes
    .. cursor
    .. pack(
      '>' .. TRAILER,
      log.born,
      min(expiry, 2 ^ 32 - 1),
      log.count,
      expired,
      log.unmerged,
      min(#notes, MOST_NOTES_SIZE),
      kind
    )

  local size = #log.records + #rest
  if
    log.untouched > 0
    and expiry == log.expiry
    and size >= log.storedSize
    and size <= LONGEST_GROWN
  then
    return call(
      'SETRANGE',
      log.key,
      text(log.untouched),
      sub(log.records, log.untouched + 1) .. rest
    )
  elseif log.replaces then
    -- The history goes only once it is sure that SET will pass.
    call('SET', log.key, '', 'NX', 'PX', '1')
    try('UNLINK', log.key)
  end
  call('SET', log.key, log.records .. rest, 'PXAT', text(log.origin + expiry * 1000))
end

function Log.delete(log)
  call('SET', log.key, '', 'NX', 'PX', '1') -- fails like any write on a full server
  call('DEL', log.key)
  return log.storedSize > 0 and 1 or 0
end

-- #include compact/convert.lua

return Log
