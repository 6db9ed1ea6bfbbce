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
    local kind = SIGNATURE + widths * 2 ^ 32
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

-- The first record from `low` on for which `holds(time, total)`, which then holds for the rest.
local function firstRecord(log, low, holds)
  local high, step = log.count + 1, 1
  while low < high do
    -- Gallop from the oldest, since the answer is usually near it, then bisect.
    local nth = min(low + step - 1, math.floor((low + high) / 2))
    if holds(recordAt(log, nth)) then
      high = nth
    else
      low, step = nth + 1, step * 4
    end
  end
  return low
end

-- Returns how many records there are up to a time, their units, and the time of the next.
local function recordsThrough(log, moment)
  local low, high, step, total, nextAt = 1, log.count + 1, 1, 0, nil
  local record, size, records = log.shape.record, log.shape.size, log.records
  moment = moment - log.origin
  while low < high do
    local nth = (low + high - (low + high) % 2) / 2
    nth = low + step - 1 < nth and low + step - 1 or nth
    local at, through = read(record, records, (nth - 1) * size + 1)
    if at > moment then
      high, nextAt = nth, at
    else
      low, step, total = nth + 1, step * 4, through
    end
  end
  return low - 1, total, nextAt
end

-- Returns the times and the units of the records after `start`.
local function unpackRecords(log, start)
  local expired, before = recordsThrough(log, start)
  local times, units, count = {}, {}, 0
  for from = expired, log.count - 1, RECORDS_PER_CHUNK do
    local layout = string.rep(log.shape.record, min(RECORDS_PER_CHUNK, log.count - from))
    local numbers = { read(layout, log.records, from * log.shape.size + 1) }
    for index = 2, #numbers, 2 do
      count = count + 1
      times[count], units[count] = log.origin + numbers[index - 1], numbers[index] - before
      before = numbers[index]
    end
  end
  return times, units
end

-- Replaces the records, leaving out empty ones, with room in their fields for more to come.
local function packRecords(log, times, units)
  local numbers, total, count = {}, 0, 0
  for index = 1, #times do
    if units[index] > 0 then
      total, count = total + units[index], count + 1
      numbers[2 * count - 1], numbers[2 * count] = times[index] - log.origin, total
    end
  end
  log.newest = count > 0 and log.origin + numbers[2 * count - 1] or log.origin
  local timeWidth = max(3, widthOf(max(now, log.newest) - log.origin))
  log.widths = 16 * timeWidth + widthOf(total * max(4, 200 / max(count, 1)))
  log.shape = shapeOf(log.widths)
  local chunks = {}
  for from = 0, count - 1, RECORDS_PER_CHUNK do
    local length = min(RECORDS_PER_CHUNK, count - from)
    local layout = string.rep(log.shape.record, length)
    chunks[#chunks + 1] = pack(layout, unpack(numbers, 2 * from + 1, 2 * (from + length)))
  end
  log.records, log.count, log.total, log.untouched = table.concat(chunks), count, total, 0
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
  local firstLive, cell = recordAt(log, 1) <= now - log.policy.retention and 2 or 1, nil
  local function isInCell(at)
    return at >= cell
  end
  -- With one window, cells never grow, so what the last merge left is final.
  local isFinal = #log.policy.windows == 1 and log.policy.longest == log.policy.retention
  local final = isFinal and nth - RECORDS_BETWEEN_MERGES - 2 or 0
  while nth > max(final, 0) do
    kept[#kept + 1] = sub(log.records, (nth - 1) * size + 1, nth * size)
    cell = cellOf(recordAt(log, nth))
    if nth > 1 and recordAt(log, nth - 1) >= cell then
      nth = firstRecord(log, firstLive, isInCell)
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
    return packRecords(log, times, amounts)
  end
  log.records = log.records .. pack(shape.record, at - log.origin, log.total + units)
  log.count, log.total, log.newest = log.count + 1, log.total + units, at
  log.unmerged = min(log.unmerged + 1, RECORDS_BETWEEN_MERGES)
end

-- Changes the units of an admission. They are in the first records that aren't older than it.
local function adjustRecords(log, at, change)
  local times, units = unpackRecords(log, now - log.policy.retention)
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
  packRecords(log, times, units)
end

-- One expired record stays, for its total. Its time says no more than "since the key was made".
local function dropExpiredRecords(log, expired, total)
  if expired > 1 then
    log.records = pack(log.shape.record, 0, total) .. sub(log.records, expired * log.shape.size + 1)
    log.count, log.untouched = log.count - expired + 1, 0
  end
end
