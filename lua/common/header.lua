-- The arguments before the steps, the clock and the deadline.
--
-- Three rules shape all of the Lua. Redis builds each function anew for every call of a script, so
-- the first pass has few, and a format's log is loaded only when a key needs it. Numbers go to Redis
-- as strings, since Lua converts them slowly. And nothing is removed before something was added:
-- once a script has written anything, Redis lets it write past maxmemory.

local call, try, KEYS, ARGV = redis.call, redis.pcall, KEYS, ARGV
local format, sub, type = string.format, string.sub, type

local time = call('TIME')
local nowMicros = time[1] * 1e6 + time[2]
local now = (nowMicros - nowMicros % 1000) / 1000
local deadline, windowCount = ARGV[1] + 0, ARGV[4] + 0

local reply, firstStep = { now }, 5 + 2 * windowCount
if ARGV[firstStep] == 'precise' then
  reply[1], firstStep = nowMicros, firstStep + 1
end
if deadline > 0 and now >= deadline then
  return reply
end

-- How many arguments a step takes, its name included. Anything else is a bare member, but for
-- `policy` and `all`, which give their own lengths.
local function lengthOf(name)
  return (name == 'take' or name == 'share') and 4 + windowCount
    or name == 'peek' and 2 + windowCount
    or (name == 'reset' or name == 'clear' or name == 'probe') and 1
    or name == 'unblock' and 2
    or name == 'refund' and 3
    or (name == 'settle' or name == 'block') and 4
    or name == 'giveback' and 9
end
