-- An exact sliding-window log: one sorted set per key, any number of keys per call.
-- docs/script.md has the calling convention and the stored format.
--
-- ARGV: deadline, retention, block duration, number of windows, then a length and a limit for
-- each window, then one step for each key. If the steps run out, the last one serves the remaining
-- keys too. Times are milliseconds on Redis's clock.
-- Reply: the time, then one answer for each key. Past the deadline, the time alone.
--
-- Two rules shape the code. Numbers go to Redis as strings, since Lua converts them slowly. And a
-- key is pruned only after an admission: once a script has written anything, even a removal, Redis
-- lets it write past maxmemory.

local call, try, format, type, KEYS, ARGV = redis.call, redis.pcall, string.format, type, KEYS, ARGV

local time = call('TIME')
local now = time[1] * 1000 + (time[2] - time[2] % 1000) / 1000
local deadline, retention, windowCount = ARGV[1] + 0, ARGV[2] + 0, ARGV[4] + 0
if deadline > 0 and now >= deadline then
  return { now }
end

-- Admissions are scored with their time. A block and the ledger of costs sort above them all.
local BLOCK, LEDGER = 1e15, 2e15
local FROM_BLOCK, BELOW_BLOCK = '1e15', '(1e15'

-- The expiry of a plain key, one with no block and no ledger, moves once a period and not once a
-- call, and doubles as a note. `tidyStamp` says that the key is plain and was pruned this period.
-- `quietStamp` says too that nothing in it gets too old before the period ends, so its size is its
-- count. Every other expiry that this script sets is odd.
local period = retention < 2000 and (retention + -retention % 8) / 2 or 1000 -- a multiple of 4
local periodEnd = now - now % period + period
local tidyStamp = periodEnd + retention + -retention % 4
local quietStamp = tidyStamp + 2
local hasExpireTime = redis.REDIS_VERSION_NUM ~= nil -- both came in 7.0

-- The members of a step's calls count up from the first. They are too long for Lua's numbers.
local function memberAfter(member, offset)
  if offset == 0 then
    return member
  end
  local low = string.sub(member, -9) + offset
  return format('%d%09d', string.sub(member, 1, -10) + (low - low % 1e9) / 1e9, low % 1e9)
end

----------------------------------------------------------------------------------------------------
-- First pass, for the common case: one window, a plain key, and calls of cost 1 that all fit.
-- It is one block, because Redis builds each function anew for every call of the script.

local reply, leftOver, keysLeftOver = { now }, nil, nil
do
  local nowText, ownLimit, nextStep = format('%d', now), ARGV[6] + 0, 5 + 2 * windowCount
  local windowIsRetention, windowStart = ARGV[5] == ARGV[2], nil
  local demand = 2 + windowCount
  local lengths = { take = demand + 2, share = demand + 2, peek = demand, refund = 3, reset = 1, probe = 1 }

  local argumentCount, first, member, length, common, limit, calls = #ARGV

  for index = 1, #KEYS do
    if nextStep <= argumentCount then
      first, member = nextStep, ARGV[nextStep]
      length, common, limit, calls = lengths[member], windowCount == 1, ownLimit, 1
      nextStep = first + (length or 1)
      if length then
        common = common and member == 'take' and ARGV[first + 1] == '1'
        if common then
          limit, calls, member = ARGV[first + 2] + 0, ARGV[first + 3] + 0, ARGV[first + 4]
        end
      end
    end

    local key, answer = KEYS[index], false
    if common and not (keysLeftOver and keysLeftOver[key]) then
      local expiry = call(hasExpireTime and 'PEXPIRETIME' or 'PTTL', key)
      local stamped = hasExpireTime and (expiry == quietStamp or expiry == tidyStamp)
      local used
      if expiry == -2 then
        used = 0
      elseif stamped and expiry == quietStamp and windowIsRetention then
        used = try('ZCARD', key)
      elseif stamped or try('ZCOUNT', key, FROM_BLOCK, '+inf') == 0 then
        windowStart = windowStart or format('(%d', now - ARGV[5])
        used = try('ZCOUNT', key, windowStart, '+inf')
      end

      if type(used) == 'number' and used + calls <= limit then
        local added
        if calls == 1 then
          added = try('ZADD', key, 'NX', nowText, member)
        else
          local entries = {}
          for offset = 0, calls - 1 do
            entries[2 * offset + 1], entries[2 * offset + 2] = nowText, memberAfter(member, offset)
          end
          added = try('ZADD', key, 'NX', unpack(entries))
        end
        -- Fewer means that the step was sent before. The second pass sorts that out.
        answer = added == calls and used

        if not stamped and type(added) == 'number' then
          expiry = (hasExpireTime or expiry < 0) and expiry or now + expiry
          if hasExpireTime or expiry < now + retention or expiry > quietStamp then
            -- A key that needed pruning in the last period is pruned again without a look.
            local wasPruned = expiry == tidyStamp - period
            local quiet = (expiry == -2 and period <= retention)
              or (not wasPruned and call('ZCOUNT', key, '0', format('(%d', periodEnd - retention)) == 0)
            if not quiet then
              call('ZREMRANGEBYSCORE', key, '0', format('%d', now - retention))
            end
            -- A later expiry is that of a limiter with a longer window.
            if expiry < tidyStamp then
              call('PEXPIREAT', key, format('%d', quiet and quietStamp or tidyStamp))
            end
          end
        end
      end
    end

    reply[index + 1] = answer
    if not answer then
      leftOver, keysLeftOver = leftOver or {}, keysLeftOver or {}
      leftOver[#leftOver + 1] = { index = index, first = first, isBare = not length }
      keysLeftOver[key] = true
    end
  end
end

if not leftOver then
  return reply
end

----------------------------------------------------------------------------------------------------
-- Second pass, for everything else.

local max, min = math.max, math.min
local blockDuration, windows, ownLimits, longestWindow = ARGV[3] + 0, {}, {}, 0
for window = 1, windowCount do
  windows[window], ownLimits[window] = ARGV[3 + 2 * window] + 0, ARGV[4 + 2 * window] + 0
  longestWindow = max(longestWindow, windows[window])
end

local function text(number)
  return format('%d', number)
end

-- Some clients round integer replies near 2^53.
local function units(number)
  return number < 1e15 and number or format('%.0f', number)
end

-- Changes nothing, but fails like any write on a full server or a replica.
local function proveWritable(key)
  call('ZADD', key, 'XX', '0', '')
end

-- The ledger. An admission's own member stands for one unit, and a node holds the `extra` ones.
-- Nodes are numbered in order and carry a running `total` of what was charged, so two of them give
-- the sum of all between. Refunds leave the totals alone and go into a Fenwick tree: node n holds
-- the `refunds` of nodes n to n + lowbit(n) - 1. That takes O(log n) nodes to read or to change,
-- and never one that was pruned. The newest node says up to which node there are any.

-- Running sums wrap around, which keeps their differences exact.
local WRAP = 2 ^ 53

local function minus(a, b)
  return a >= b and a - b or WRAP - (b - a)
end

local function plus(a, b)
  return minus(a, WRAP - b)
end

local function lowbit(number)
  local bit = 1
  while number % (bit * 2) == 0 do
    bit = bit * 2
  end
  return bit
end

local function parseNode(stored, score)
  local number, extra, total, refunds, lastRefunded, member =
    string.match(stored, '^(%x+):(%d+):(%d+):(%d+):(%x+):(.*)$')
  return {
    stored = stored,
    at = score - LEDGER,
    number = tonumber(number, 16),
    extra = extra + 0,
    total = total + 0,
    refunds = refunds + 0,
    lastRefunded = tonumber(lastRefunded, 16),
    member = member,
  }
end

local function saveNode(key, node)
  if node.stored then
    call('ZREM', key, node.stored)
  end
  local sums = format('%012x:%d:%d:%d', node.number, node.extra, node.total, node.refunds)
  node.stored = sums .. format(':%x:', node.lastRefunded) .. node.member
  call('ZADD', key, text(LEDGER + node.at), node.stored)
end

local NO_NODE = { at = 0, number = 0, total = 0, lastRefunded = 0 }

local function appendNode(key, newest, at, member, extra)
  local node = { at = at, number = newest.number + 1, extra = extra, member = member, refunds = 0 }
  node.total, node.lastRefunded = plus(newest.total, extra), newest.lastRefunded
  saveNode(key, node)
  return node
end

-- Counts back from the top of the set, where the newest node is. Returns nil below the ledger.
local function readNode(key, back)
  local rank = text(-1 - back)
  local found = call('ZRANGE', key, rank, rank, 'WITHSCORES')
  local score = tonumber(found[2] or 0)
  return score >= LEDGER and parseNode(found[1], score) or nil
end

local function nodeAt(log, number)
  log.nodes[number] = log.nodes[number] or readNode(log.key, log.newest.number - number)
  return log.nodes[number]
end

local function nodeOf(log, member, at)
  local score, ending = text(LEDGER + at), ':' .. member
  for _, stored in ipairs(log.marks > 0 and call('ZRANGEBYSCORE', log.key, score, score) or {}) do
    if string.sub(stored, -#ending) == ending then
      return nodeAt(log, parseNode(stored, score).number)
    end
  end
end

local function extraAfter(log, start)
  local count = call('ZCOUNT', log.key, format('(%d', LEDGER + start), '+inf')
  if count == 0 then
    return 0
  end
  local oldest = nodeAt(log, log.newest.number + 1 - count)
  local later, number = minus(log.newest.total, oldest.total), oldest.number + 1
  while number <= log.newest.lastRefunded do
    later = minus(later, nodeAt(log, number).refunds)
    number = number + lowbit(number)
  end
  return oldest.extra + later
end

local function refundNode(log, node, amount)
  local changed = { [log.newest] = true }
  node.extra, log.newest.lastRefunded = node.extra - amount, max(log.newest.lastRefunded, node.number)
  while node do
    node.refunds, changed[node] = plus(node.refunds, amount), true
    local parent = node.number - lowbit(node.number)
    node = parent > 0 and nodeAt(log, parent)
  end
  for each in pairs(changed) do
    saveNode(log.key, each)
  end
end

-- Refunds leave empty nodes behind. Rebuilding once they are the majority keeps that amortised.
local function compactLedger(log)
  if log.marks <= 2 * call('ZCOUNT', log.key, '0', BELOW_BLOCK) + 16 then
    return
  end
  local found, newest = call('ZRANGEBYSCORE', log.key, text(LEDGER), '+inf', 'WITHSCORES'), NO_NODE
  call('ZREMRANGEBYSCORE', log.key, text(LEDGER), '+inf')
  for index = 1, #found, 2 do
    local node = parseNode(found[index], found[index + 1])
    if node.extra > 0 then
      newest = appendNode(log.key, newest, node.at, node.member, node.extra)
    end
  end
end

-- Reading a log.

local function open(key)
  local log = { key = key, blockedUntil = 0, newest = NO_NODE, nodes = {} }
  log.marks = call('ZCOUNT', key, FROM_BLOCK, '+inf')
  if log.marks > 0 then
    local blockEnd = (call('ZSCORE', key, 'block') or BLOCK) - BLOCK
    log.blockedUntil = blockEnd > now and blockEnd or 0
    log.newest = readNode(key, 0) or NO_NODE
    log.nodes[log.newest.number] = log.newest
  end
  return log
end

-- Returns the units admitted after a time, and the number of admissions.
local function usedAfter(log, start)
  local count = call('ZCOUNT', log.key, format('(%d', start), BELOW_BLOCK)
  return log.newest ~= NO_NODE and count + extraAfter(log, start) or count, count
end

-- Of the newest `count` admissions, which hold `used` units: the time of the one that must leave
-- the window for no more than `room` units to stay.
local function lastToLeave(log, used, count, room)
  local function timeOf(nth)
    if nth > count then
      return log.newest.at -- a node can outlive an admission that another program pruned
    end
    local rank = text(nth - 1 - count - log.marks)
    return math.ceil(call('ZRANGE', log.key, rank, rank, 'WITHSCORES')[2])
  end
  if used == count then
    return timeOf(used - room)
  end
  -- Gallop from the oldest, since the answer is usually near it, then bisect.
  local low, high = 1, count + 1
  while low < high do
    local nth = min(2 * low - 1, math.floor((low + high) / 2))
    if usedAfter(log, timeOf(nth)) <= room then
      high = nth
    else
      low = nth + 1
    end
  end
  return timeOf(low)
end

-- A verdict is a list of these four, then for each window the units in use before the verdict's
-- calls and the time from which the window has room.
local CALLS, ALLOWED, AT, BLOCKED_UNTIL = 1, 2, 3, 4

-- Returns the verdict on one call, how many such calls fit, and when one will (never: nil).
local function weigh(log, cost, limits)
  local verdict, fitting, opensAt = { 1, 1, now, log.blockedUntil }, math.huge, now
  for window, length in ipairs(windows) do
    local used, count = usedAfter(log, now - length)
    local free, roomAt = limits[window] - used, now
    if cost > limits[window] then
      opensAt, roomAt = nil, now + length
    elseif cost > free then
      roomAt = lastToLeave(log, used, count, limits[window] - cost) + length
    end
    fitting = min(fitting, (free - math.fmod(free, cost)) / cost)
    opensAt = opensAt and max(opensAt, roomAt)
    verdict[3 + 2 * window], verdict[4 + 2 * window] = units(used), roomAt
  end
  if fitting < 1 or log.blockedUntil > 0 then
    verdict[ALLOWED], fitting = 0, 0
  end
  return verdict, fitting, opensAt
end

-- Changing a log.

local function expiryOf(key)
  local expiry = call(hasExpireTime and 'PEXPIRETIME' or 'PTTL', key)
  return (hasExpireTime or expiry < 0) and expiry or now + expiry
end

-- Takes the stamp off, and never shortens what a limiter with a longer window has set.
local function keepUntil(key, moment)
  local expiry = expiryOf(key)
  expiry = max(moment, (expiry == tidyStamp or expiry == quietStamp) and 0 or expiry)
  call('PEXPIREAT', key, text(expiry + 1 - expiry % 2))
end

local function admit(log, cost, member, count)
  -- Nodes must sort in the order of their numbers, even if the clock steps back.
  local at, newest = cost > 1 and max(now, log.newest.at) or now, log.newest
  for offset = 0, count - 1 do
    local own = memberAfter(member, offset)
    call('ZADD', log.key, text(at), own)
    newest = cost > 1 and appendNode(log.key, newest, at, own, cost - 1)
  end
  call('ZREMRANGEBYSCORE', log.key, '0', text(now - retention))
  if log.marks > 0 then
    call('ZREMRANGEBYSCORE', log.key, FROM_BLOCK, text(LEDGER + now - retention))
  end
  keepUntil(log.key, at + retention)
  return at
end

local function deny(log, verdict, opensAt)
  if not opensAt or log.blockedUntil > 0 then
    return
  end
  if blockDuration > 0 then
    verdict[BLOCKED_UNTIL] = now + blockDuration
    call('ZADD', log.key, text(BLOCK + now + blockDuration), 'block')
    keepUntil(log.key, now + max(blockDuration, retention))
  elseif expiryOf(log.key) < opensAt then
    -- Written with no expiry, or under a shorter window: it must last as long as we say.
    proveWritable(log.key)
    keepUntil(log.key, now + retention)
  end
end

-- Decides `calls` calls in order. If `shared`, those that are admitted together are stored as one
-- admission, under the first one's member.
local function decide(key, cost, limits, calls, firstMember, shared)
  local verdicts, decided = {}, 0
  while decided < calls do
    local member, left = memberAfter(firstMember, decided), calls - decided
    local log, sentBefore = open(key), call('ZSCORE', key, member)
    local verdict, fitting, opensAt = weigh(log, cost, limits)
    if sentBefore then
      -- It was charged then, so answer for that admission.
      local node = shared and nodeOf(log, member, sentBefore)
      verdict[CALLS] = node and min(left, (node.extra + 1) / cost) or 1
      verdict[ALLOWED], verdict[AT], verdict[BLOCKED_UNTIL] = 1, tonumber(sentBefore), 0
      for field = 5, #verdict, 2 do
        verdict[field] = units(max(0, verdict[field] - cost * verdict[CALLS]))
      end
    elseif fitting == 0 then
      verdict[CALLS] = left
      deny(log, verdict, opensAt)
    elseif shared then
      verdict[CALLS] = min(fitting, left)
      verdict[AT] = admit(log, cost * verdict[CALLS], member, 1)
    else
      verdict[CALLS] = min(fitting, left)
      verdict[AT] = admit(log, cost, member, verdict[CALLS])
    end
    verdicts[#verdicts + 1], decided = verdict, decided + verdict[CALLS]
  end
  return verdicts
end

-- Is told what is to stay, not what is to go, so that sending it twice does no harm. Returns 1 if
-- the admission was still in a window.
local function refund(key, member, keep)
  local at = tonumber(call('ZSCORE', key, member) or 0)
  if at <= now - longestWindow then
    return 0
  end
  proveWritable(key)
  local log = open(key)
  local node = nodeOf(log, member, at)
  if node and node.extra > max(0, keep - 1) then
    refundNode(log, node, node.extra - max(0, keep - 1))
    compactLedger(log)
  end
  if keep == 0 then
    call('ZREM', key, member)
  end
  return 1
end

-- Fails unless the server takes writes. Returns its eviction policy, and '1' on a cluster.
local function probe(key)
  if type(try('ZCARD', key)) == 'number' then
    proveWritable(key)
  end
  local function info(section, field)
    local report = try('INFO', section)
    return type(report) == 'string' and string.match(report, field .. ':([%w-]+)') or ''
  end
  return { info('memory', 'maxmemory_policy'), info('cluster', 'cluster_enabled') }
end

local function run(step)
  local key, first, name = KEYS[step.index], step.first, ARGV[step.first]
  if name == 'refund' then
    return refund(key, ARGV[first + 1], ARGV[first + 2] + 0)
  elseif name == 'reset' then
    proveWritable(key)
    return call('DEL', key)
  elseif name == 'probe' then
    return probe(key)
  elseif step.isBare then
    -- A bare member is short for one call of cost 1, under the windows' own limits.
    return decide(key, 1, ownLimits, 1, name, false)
  end
  local cost, limits = ARGV[first + 1] + 0, {}
  for window = 1, windowCount do
    limits[window] = ARGV[first + 1 + window] + 0
  end
  if name == 'peek' then
    return { (weigh(open(key), cost, limits)) }
  end
  local calls = ARGV[first + windowCount + 2] + 0
  return decide(key, cost, limits, calls, ARGV[first + windowCount + 3], name == 'share')
end

-- Nothing is rolled back, so one key's error must not take the others' answers with it.
for _, step in ipairs(leftOver) do
  local ok, answer = pcall(run, step)
  reply[step.index + 1] = ok and answer or { 'error', type(answer) == 'table' and answer.err or answer }
end
return reply
