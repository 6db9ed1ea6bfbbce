-- The arguments before the steps, the clock and the deadline.
--
-- Three rules shape all of the Lua. Redis builds each function anew for every call of a script, so
-- the first pass has none, and a format's log is loaded only when a key needs it. Numbers go to Redis
-- as strings, since Lua converts them slowly. And nothing is removed before something was added:
-- once a script has written anything, Redis lets it write past maxmemory.

local call, try, KEYS, ARGV = redis.call, redis.pcall, KEYS, ARGV
local format, sub, type = string.format, string.sub, type

local time = call('TIME')
local nowMicros = time[1] * 1e6 + time[2]
local now = (nowMicros - nowMicros % 1000) / 1000
local deadline, windowCount = ARGV[1] + 0, ARGV[4] == '1' and 1 or ARGV[4] + 0

local reply, firstStep = { now, nil }, 5 + 2 * windowCount
if ARGV[firstStep] == 'precise' then
  reply[1], firstStep = nowMicros, firstStep + 1
end
local onCluster = ARGV[firstStep] == 'cluster'
if onCluster then
  firstStep = firstStep + 1
end
if deadline > 0 and now >= deadline then
  return reply
end

-- Some clients round integer replies near 2^53, so units from this many on are sent as text.
local LEAST_TEXT = 1e15

-- How many entries of sorted sets this call may still remove.
local MOST_REMOVALS = 1000
local removalsLeft, stepLengths = MOST_REMOVALS, nil
