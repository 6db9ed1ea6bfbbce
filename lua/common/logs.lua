-- Opens each key once a call, in whichever format it has. A policy's storage says only what a new
-- key gets, and whether a sorted set is converted.

local logs, loaded = {}, {}

-- Converting a long log takes milliseconds. Further keys wait for their next write.
local conversionsLeft = 8
-- Each takes a few commands, so a key with more waits until they are settled.
local MOST_RECEIPTS_CONVERTED = 200

local function compact()
  loaded.compact = loaded.compact or loadCompact()
  return loaded.compact
end

local function sortedSet()
  loaded.sortedSet = loaded.sortedSet or loadSortedSet()
  return loaded.sortedSet
end

local function find(key, policy)
  local log = policy.storage ~= 'compact' and sortedSet().open(key)
  if log then
    return log
  end
  local value = try('GET', key)
  if type(value) == 'string' then
    log = compact().open(key, value)
  elseif not value then
    log = compact().create(key)
  elseif policy.storage == 'compact' then
    if not string.find(value.err, 'WRONGTYPE', 1, true) then
      error(value)
    end
    log = sortedSet().open(key)
  end
  -- That includes a string under an ACL for sorted sets alone.
  return log or error('WRONGTYPE The key holds something other than a log', 0)
end

local function open(key, policy)
  local log = logs[key] or find(key, policy)
  -- Where policies share a key, the one that keeps the most decides what is dropped.
  if not log.policy or policy.retention > log.policy.retention then
    log.policy = policy
  end
  logs[key] = log
  return log
end

-- Returns the log to change in place of this one. `keepUntil` is how long it must last.
local function change(log, keepUntil)
  local converts = log.policy.storage == 'compact' and log.format.storage ~= 'compact'
  -- It is converted before this call has decided anything on it, or its note would have gaps.
  if
    converts
    and not log.changed
    and not log.hasDecided
    and conversionsLeft > 0
    and log.format.openReceipts(log, now - log.policy.retention) <= MOST_RECEIPTS_CONVERTED
  then
    log = compact().convert(log)
    logs[log.key], conversionsLeft = log, conversionsLeft - (log.count > 16 and 1 or 1 / 16)
  end
  log.changed, log.keepUntil =
    true, keepUntil and max(keepUntil, log.keepUntil or 0) or log.keepUntil
  return log
end

local function remember(log, step, calls, at)
  if log.format.remember then
    log.format.remember(log, step, calls, at)
  elseif log.policy.storage == 'compact' then
    log.hasDecided = true
  end
end

local function delete(key, policy, inSlices)
  -- It must work on a set that can't be opened, too.
  local log = logs[key]
    or type(try('ZCARD', key)) == 'number' and { key = key, format = sortedSet() }
    or find(key, policy)
  logs[key] = nil
  return log.format.delete(log, inSlices)
end
