-- A compact log's records. They are read in place, and unpacked only to be edited.

local RECORDS_PER_CHUNK = 400

-- The fewest bytes that hold a number.
local function widthOf(number)
  local width = 1
  while width < 7 and number >= 256 ^ width do
    width = width + 1
  end
  return width
end

local shapes = {}

-- Returns nothing for widths that no log has.
local function shapeOf(widths)
  if not shapes[widths] then
    local record, recordSize, timesBelow, totalsBelow
    -- #include compact/shape.lua
    shapes[widths] = record
      and { record = record, size = recordSize, timesBelow = timesBelow, totalsBelow = totalsBelow }
  end
  return shapes[widths]
end

-- Returns the time and the running total of the nth record.
local function recordAt(log, nth)
  local at, total = read(log.shape.record, log.records, (nth - 1) * log.shape.size + 1)
  return log.origin + at, total
end

-- The first record from `low` on that is later than `moment` and has a total of at least `least`.
local function firstRecord(log, low, moment, least)
  local high, step, record, size = log.count + 1, 1, log.shape.record, log.shape.size
  while low < high do
    -- Gallop from the oldest, since the answer is usually near it, then bisect.
    local nth = (low + high - (low + high) % 2) / 2
    nth = low + step - 1 < nth and low + step - 1 or nth
    local at, total = read(record, log.records, (nth - 1) * size + 1)
    if log.origin + at > moment and total >= least then
      high = nth
    else
      low, step = nth + 1, step * 4
    end
  end
  return low
end

-- Returns how many records there are up to a time, and their units.
local function recordsThrough(log, moment)
  local count = firstRecord(log, 1, moment, 0) - 1
  return count, count > 0 and select(2, recordAt(log, count)) or 0
end

-- Returns the times and the units of the records after `start`. Also what comes before them: the
-- number of records and their units.
local function unpackRecords(log, start)
  local skipped, skippedTotal = recordsThrough(log, start)
  local times, units, count, before = {}, {}, 0, skippedTotal
  for from = skipped, log.count - 1, RECORDS_PER_CHUNK do
    local layout = string.rep(log.shape.record, min(RECORDS_PER_CHUNK, log.count - from))
    local numbers = { read(layout, log.records, from * log.shape.size + 1) }
    for index = 2, #numbers, 2 do
      count = count + 1
      times[count], units[count] = log.origin + numbers[index - 1], numbers[index] - before
      before = numbers[index]
    end
  end
  return times, units, skipped, skippedTotal
end

-- Replaces the records, leaving out empty ones. It keeps the first `kept`, which have `keptTotal`
-- units. If it keeps none, it chooses fields with room for more to come.
local function packRecords(log, times, units, kept, keptTotal)
  local numbers, total, count = {}, keptTotal, 0
  for index = 1, #times do
    if units[index] > 0 then
      total, count = total + units[index], count + 1
      numbers[2 * count - 1], numbers[2 * count] = times[index] - log.origin, total
    end
  end
  if kept == 0 then
    local timeWidth = max(3, widthOf(max(now - log.origin, numbers[2 * count - 1] or 0)))
    log.widths = 16 * timeWidth + widthOf(total * max(4, 200 / max(count, 1)))
    log.shape = shapeOf(log.widths)
  end
  local chunks = { sub(log.records, 1, kept * log.shape.size) }
  for from = 0, count - 1, RECORDS_PER_CHUNK do
    local length = min(RECORDS_PER_CHUNK, count - from)
    local layout = string.rep(log.shape.record, length)
    chunks[#chunks + 1] = pack(layout, unpack(numbers, 2 * from + 1, 2 * (from + length)))
  end
  log.records, log.count, log.total = table.concat(chunks), kept + count, total
  log.newest = log.count > 0 and recordAt(log, log.count) or log.origin
  log.untouched = min(log.untouched, #chunks[1])
end

-- Returns a function from a time to the start of its cell. A cell is at most 1% of the shortest
-- window that holds the time. Longer cells are made of whole shorter ones, so errors don't add up.
local function cellsOf(policy)
  local lengths, grains = { policy.retention, unpack(policy.windows) }, { [0] = 1 }
  table.sort(lengths)
  for index, length in ipairs(lengths) do
    local longest = math.floor(length / 100) + 1
    grains[index] = longest - longest % grains[index - 1]
  end
  return function(at)
    local index = 1
    while index < #lengths and at <= now - lengths[index] do
      index = index + 1
    end
    return at - at % grains[index]
  end
end

-- Moves the units of all but the newest records to the last of them in their cell. Since totals
-- run, that only takes leaving records out.
local function mergeRecords(log)
  local cellOf, size = cellsOf(log.policy), log.shape.size
  local nth, kept = log.count - EXACT_RECORDS, { sub(log.records, -EXACT_RECORDS * size) }
  -- An expired first record stays, since it may stand for all that were dropped.
  local firstLive = recordAt(log, 1) <= now - log.policy.retention and 2 or 1
  -- With one window, cells never grow, so what the last merge left is final.
  local isFinal = #log.policy.windows == 1 and log.policy.longest == log.policy.retention
  local final = isFinal and nth - RECORDS_BETWEEN_MERGES - 2 or 0
  while nth > max(final, 0) do
    kept[#kept + 1] = sub(log.records, (nth - 1) * size + 1, nth * size)
    local cell = cellOf(recordAt(log, nth))
    if nth > 1 and recordAt(log, nth - 1) >= cell then
      nth = firstRecord(log, firstLive, cell - 1, 0)
    end
    nth = nth - 1
  end
  kept[#kept + 1] = sub(log.records, 1, nth * size)
  for index = 1, #kept / 2 do
    kept[index], kept[#kept + 1 - index] = kept[#kept + 1 - index], kept[index]
  end
  log.records = table.concat(kept)
  log.count, log.unmerged, log.untouched = #log.records / size, 0, 0
end

local function appendRecord(log, at, units)
  local shape = log.shape
  if at - log.origin >= shape.timesBelow or log.total + units >= shape.totalsBelow then
    local times, amounts = unpackRecords(log, now - log.policy.retention)
    times[#times + 1], amounts[#amounts + 1] = at, units
    return packRecords(log, times, amounts, 0, 0)
  end
  log.records = log.records .. pack(shape.record, at - log.origin, log.total + units)
  log.count, log.total, log.newest = log.count + 1, log.total + units, at
  log.unmerged = min(log.unmerged + 1, RECORDS_BETWEEN_MERGES)
end

-- Changes the units of an admission. They are in the first records that aren't older than it.
local function adjustRecords(log, at, change)
  -- Only the later records change, unless their fields become too narrow.
  local fits = log.total + change < log.shape.totalsBelow and at - log.origin < log.shape.timesBelow
  local times, units, kept, keptTotal =
    unpackRecords(log, fits and at - 1 or now - log.policy.retention)
  local nth = #times + 1
  while nth > 1 and times[nth - 1] >= at do
    nth = nth - 1
  end
  if change > 0 and not times[nth] then
    times[nth], units[nth] = at, 0
  end
  local recordTime = times[nth]
  while change ~= 0 and recordTime and times[nth] == recordTime do
    local part = max(change, -units[nth])
    units[nth], change, nth = units[nth] + part, change - part, nth + 1
  end
  packRecords(log, times, units, fits and kept or 0, fits and keptTotal or 0)
end

-- One expired record stays, for its total. Its time says no more than "since the key was made".
local function dropExpiredRecords(log, expired, total)
  if expired > 1 then
    log.records = pack(log.shape.record, 0, total) .. sub(log.records, expired * log.shape.size + 1)
    log.count, log.untouched = log.count - expired + 1, 0
  end
end
