-- An exact sliding-window log: one sorted set per key, any number of keys per call.
-- docs/script.md has the calling convention and docs/format.md the stored format.
--
-- ARGV: deadline, retention, block duration, number of windows, then a length and a limit for
-- each window, then one step for each key. Times are milliseconds on Redis's clock.
-- Reply: the time, then one answer for each key. Past the deadline, the time alone.
--
-- Arguments go to Redis as strings wherever they repeat: Lua formats numbers slowly.

local call, format, max, KEYS, ARGV = redis.call, string.format, math.max, KEYS, ARGV

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local deadline, retention, windowCount = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[4])
if deadline > 0 and now >= deadline then
  return { now }
end

-- Admissions are scored with their time. A block and the ledger of costs sort above them all.
local BLOCK, LEDGER = 1e15, 2e15
local FROM_BLOCK, BELOW_BLOCK = '1e15', '(1e15'

-- A plain key has no block and no ledger. Its expiry moves in steps, so that it is pruned and
-- renewed once a period and not once a call, and is even, while every other key's is odd. So an
-- expiry equal to this period's stamp proves that a key is plain and needs no upkeep.
local period = math.min(1000, math.ceil(retention / 2))
local stamp = now - now % period + period + retention
stamp = stamp + stamp % 2
local expiryIsExact = redis.REDIS_VERSION_NUM ~= nil -- PEXPIRETIME came with it, in 7.0

local nowText = format('%d', now)
local stampText, staleText

-- Returns the key's expiry (-2 for no key, -1 for none) and whether the key is plain.
local function inspect(key)
  local expiry
  if expiryIsExact then
    expiry = call('PEXPIRETIME', key)
    if expiry == stamp then
      return expiry, true
    end
  else
    expiry = call('PTTL', key)
    expiry = expiry < 0 and expiry or now + expiry
  end
  return expiry, expiry == -2 or call('ZCOUNT', key, FROM_BLOCK, '+inf') == 0
end

-- Follows an admission, never precedes it: once a script has written anything, even a removal,
-- Redis lets it write past maxmemory.
local function tidy(key, expiry)
  if expiry >= now + retention and expiry <= stamp then
    return
  end
  if expiry ~= -2 then
    staleText = staleText or format('%d', now - retention)
    call('ZREMRANGEBYSCORE', key, '0', staleText)
  end
  if expiry < stamp then
    stampText = stampText or format('%d', stamp)
    call('PEXPIREAT', key, stampText)
  end
end

-- Adds the members in ARGV[from..to] and returns how many were new.
local function addMembers(key, score, from, to)
  if from == to then
    return call('ZADD', key, 'NX', score, ARGV[from])
  end
  local entries, size = {}, 0
  for index = from, to do
    entries[size + 1], entries[size + 2], size = score, ARGV[index], size + 2
  end
  return call('ZADD', key, 'NX', unpack(entries))
end

-- The common case: one window, a plain key, and calls of cost 1 that all fit. Returns the units
-- in use before them, or nil to leave the step to the general case.
local firstWindowStart = format('(%d', now - ARGV[5])
local function takePlain(key, limit, from, to)
  local expiry, plain = inspect(key)
  if not plain then
    return nil
  end
  local used = expiry == -2 and 0 or call('ZCOUNT', key, firstWindowStart, '+inf')
  if used + to - from >= limit then
    return nil
  end
  local added = addMembers(key, nowText, from, to)
  if expiry ~= stamp then
    tidy(key, expiry)
  end
  -- A member that was there already means that this step was sent twice.
  return added > to - from and used or nil
end

-- Everything else. It is built on first use, since Redis runs this file afresh for each call.
local function generalCase()
  local blockDuration, windows, longestWindow = tonumber(ARGV[3]), {}, 0
  for window = 1, windowCount do
    windows[window] = tonumber(ARGV[3 + 2 * window])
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
    return call('ZADD', key, 'XX', '0', '')
  end

  ------------------------------------------------------------------------------------------------
  -- The ledger. An admission's own member stands for one unit; a node holds the rest of its cost.
  -- Nodes are numbered in order and form a Fenwick tree: node n also holds the sum over nodes n to
  -- n + lowbit(n) - 1. A sum up to the newest node reads O(log n) nodes, a change writes as many,
  -- and neither needs the nodes that were pruned.

  local function lowbit(number)
    local bit = 1
    while number % (bit * 2) == 0 do
      bit = bit * 2
    end
    return bit
  end

  local function parseNode(stored, score)
    local number, extra, sum, member = string.match(stored, '^(%x+):(%d+):(%d+):(.*)$')
    return {
      stored = stored,
      number = tonumber(number, 16),
      extra = tonumber(extra),
      sum = tonumber(sum),
      member = member,
      at = score - LEDGER,
    }
  end

  -- Counts back from the top of the set, where the newest node is. Returns nil below the ledger.
  local function readNode(key, back)
    local rank = text(-1 - back)
    local found = call('ZRANGE', key, rank, rank, 'WITHSCORES')
    local score = tonumber(found[2] or 0)
    return score >= LEDGER and parseNode(found[1], score) or nil
  end

  local function nodeAt(log, number)
    log.nodes[number] = log.nodes[number] or readNode(log.key, log.newest - number)
    return log.nodes[number]
  end

  local function extraAfter(log, start)
    local sum = 0
    local number = log.newest + 1 - call('ZCOUNT', log.key, format('(%d', LEDGER + start), '+inf')
    while number <= log.newest do
      sum = sum + nodeAt(log, number).sum
      number = number + lowbit(number)
    end
    return sum
  end

  local function adjust(log, node, change)
    node.extra = node.extra + change
    while node do
      node.sum = node.sum + change
      log.changed[node] = true
      local parent = node.number - lowbit(node.number)
      node = parent > 0 and nodeAt(log, parent)
    end
  end

  local function append(log, number, at, member, extra)
    log.nodes[number] = { number = number, extra = 0, sum = 0, member = member, at = at }
    adjust(log, log.nodes[number], extra)
  end

  local function saveLedger(log)
    for node in pairs(log.changed) do
      if node.stored then
        call('ZREM', log.key, node.stored)
      end
      local stored = format('%012x:%.0f:%.0f:', node.number, node.extra, node.sum) .. node.member
      call('ZADD', log.key, text(LEDGER + node.at), stored)
    end
  end

  -- Refunds leave empty nodes behind. Rebuilding once they are the majority keeps that amortised.
  local function compactLedger(log)
    local key, from = log.key, text(LEDGER)
    if call('ZCOUNT', key, from, '+inf') <= 2 * call('ZCOUNT', key, '0', BELOW_BLOCK) + 16 then
      return
    end
    local found, rebuilt = call('ZRANGEBYSCORE', key, from, '+inf', 'WITHSCORES'), {}
    call('ZREMRANGEBYSCORE', key, from, '+inf')
    log = { key = key, nodes = rebuilt, changed = {} }
    for index = 1, #found, 2 do
      local node = parseNode(found[index], found[index + 1])
      if node.extra > 0 then
        append(log, #rebuilt + 1, node.at, node.member, node.extra)
      end
    end
    saveLedger(log)
  end

  ------------------------------------------------------------------------------------------------
  -- Reading a log.

  local function open(key)
    local log = { key = key, blockedUntil = 0, newest = 0, newestAt = 0, nodes = {}, changed = {} }
    log.expiry, log.plain = inspect(key)
    if not log.plain then
      local blockEnd = (call('ZSCORE', key, 'block') or BLOCK) - BLOCK
      log.blockedUntil = blockEnd > now and blockEnd or 0
      local node = readNode(key, 0)
      if node then
        log.newest, log.newestAt, log.nodes[node.number] = node.number, node.at, node
      end
    end
    return log
  end

  -- Returns the units admitted after a time, and the number of admissions.
  local function usedAfter(log, start)
    local count = call('ZCOUNT', log.key, format('(%d', start), BELOW_BLOCK)
    return log.newest > 0 and count + extraAfter(log, start) or count, count
  end

  -- Of the newest `count` admissions, which hold `used` units: the time of the one that must
  -- leave the window for no more than `room` units to stay.
  local function lastToLeave(log, used, count, room)
    local above = log.plain and 0 or call('ZCOUNT', log.key, FROM_BLOCK, '+inf')
    local function timeOf(nth)
      if nth > count then
        return log.newestAt -- a node can outlive an admission that another program pruned
      end
      local rank = text(nth - 1 - count - above)
      return math.ceil(call('ZRANGE', log.key, rank, rank, 'WITHSCORES')[2])
    end
    if used == count then
      return timeOf(used - room)
    end
    -- Gallop from the oldest, since the answer is usually near it, then bisect.
    local low, high = 1, count + 1
    while low < high do
      local nth = math.min(2 * low - 1, math.floor((low + high) / 2))
      if usedAfter(log, timeOf(nth)) <= room then
        high = nth
      else
        low = nth + 1
      end
    end
    return timeOf(low)
  end

  -- A verdict on `calls` calls: { calls, allowed, time, end of the block, then for each window the
  -- units in use before them and the time from which it has room }. Also returns how many fit.
  local function weigh(log, cost, limits)
    local verdict, fitting = { 1, 1, now, log.blockedUntil }, math.huge
    local possible, opensAt = true, 0
    for window, length in ipairs(windows) do
      local used, count = usedAfter(log, now - length)
      local free, roomAt = limits[window] - used, now
      if cost > limits[window] then
        possible, roomAt = false, now + length
      elseif cost > free then
        roomAt = lastToLeave(log, used, count, limits[window] - cost) + length
      end
      fitting = math.min(fitting, (free - math.fmod(free, cost)) / cost)
      opensAt = max(opensAt, roomAt)
      verdict[3 + 2 * window], verdict[4 + 2 * window] = units(used), roomAt
    end
    if fitting < 1 or log.blockedUntil > 0 then
      verdict[2], fitting = 0, 0
    end
    return verdict, fitting, possible, opensAt
  end

  ------------------------------------------------------------------------------------------------
  -- Changing a log.

  local function keepMarkedUntil(log, moment)
    local expiry = max(moment, log.expiry ~= stamp and log.expiry or 0)
    call('PEXPIREAT', log.key, text(expiry + 1 - expiry % 2))
  end

  local function admit(log, cost, from, to)
    -- Nodes must sort in the order of their numbers, even if the clock steps back.
    local at = cost > 1 and max(now, log.newestAt) or now
    addMembers(log.key, text(at), from, to)
    if cost == 1 and log.plain then
      tidy(log.key, log.expiry)
      return at
    end
    if cost > 1 then
      for index = from, to do
        append(log, log.newest + 1 + index - from, at, ARGV[index], cost - 1)
      end
      saveLedger(log)
    end
    call('ZREMRANGEBYSCORE', log.key, '0', text(now - retention))
    call('ZREMRANGEBYSCORE', log.key, FROM_BLOCK, text(LEDGER + now - retention))
    keepMarkedUntil(log, at + retention)
    return at
  end

  local function deny(log, verdict, possible, opensAt)
    if possible and blockDuration > 0 and log.blockedUntil == 0 then
      verdict[4] = now + blockDuration
      call('ZADD', log.key, text(BLOCK + verdict[4]), 'block')
      keepMarkedUntil(log, max(verdict[4], now + retention))
    elseif log.expiry == -1 or (possible and opensAt > now and log.expiry < opensAt - 1) then
      -- Written with no expiry, or under a shorter window: it must last as long as we say.
      proveWritable(log.key)
      keepMarkedUntil(log, now + retention)
    end
  end

  local steps = {}

  function steps.take(key, cost, limits, from, to)
    local verdicts, sentBefore = {}, call('ZMSCORE', key, unpack(ARGV, from, to))
    local first = from
    while from <= to do
      local log, admittedAt = open(key), sentBefore[from - first + 1]
      local verdict, fitting, possible, opensAt = weigh(log, cost, limits)
      if admittedAt then
        -- Charged when it was first sent: answer for that admission.
        verdict[2], verdict[3], verdict[4] = 1, tonumber(admittedAt), 0
        for field = 5, #verdict, 2 do
          verdict[field] = units(max(0, verdict[field] - cost))
        end
      elseif fitting > 0 then
        verdict[1] = math.min(fitting, to - from + 1)
        verdict[3] = admit(log, cost, from, from + verdict[1] - 1)
      else
        verdict[1] = to - from + 1
        deny(log, verdict, possible, opensAt)
      end
      verdicts[#verdicts + 1], from = verdict, from + verdict[1]
    end
    return verdicts
  end

  function steps.peek(key, cost, limits)
    return { (weigh(open(key), cost, limits)) }
  end

  -- Says what is to stay, not what is to go, so that sending it twice does no harm.
  function steps.refund(key, member, keep)
    local at = tonumber(call('ZSCORE', key, member) or 0)
    if at <= now - longestWindow then
      return 0
    end
    proveWritable(key)
    local log, given = open(key), 0
    if log.newest > 0 then
      for _, stored in ipairs(call('ZRANGEBYSCORE', key, text(LEDGER + at), text(LEDGER + at))) do
        local node = string.sub(stored, -#member) == member and parseNode(stored, LEDGER + at)
        if node and node.member == member then
          given = max(0, node.extra - max(0, keep - 1))
          adjust(log, node, -given)
          saveLedger(log)
          compactLedger(log)
        end
      end
    end
    return units(keep == 0 and given + call('ZREM', key, member) or given)
  end

  function steps.reset(key)
    proveWritable(key)
    return call('DEL', key)
  end

  -- Whether the server takes writes, its eviction policy, and whether it is part of a cluster.
  function steps.probe(key)
    if call('TYPE', key).ok == 'zset' or call('EXISTS', key) == 0 then
      proveWritable(key)
    end
    local function info(section, field)
      local report = redis.pcall('INFO', section)
      return type(report) == 'string' and string.match(report, field .. ':([%w-]+)') or ''
    end
    return { info('memory', 'maxmemory_policy'), info('cluster', 'cluster_enabled') }
  end

  return steps
end

local general
local function runGeneral(name, ...)
  general = general or generalCase()
  return general[name](...)
end

-- The number of arguments of each step that has a name, not counting the members of a take.
local ARITY = { take = 2 + windowCount, peek = 1 + windowCount, refund = 2, reset = 0, probe = 0 }
local firstLimit = tonumber(ARGV[6])

local function readLimits(from, stride)
  local limits = {}
  for window = 1, windowCount do
    limits[window] = tonumber(ARGV[from + (window - 1) * stride])
  end
  return limits
end

-- A bare member is short for a take of one call, at cost 1, under the windows' own limits.
local function runBare(key, at)
  return windowCount == 1 and takePlain(key, firstLimit, at, at)
    or runGeneral('take', key, 1, readLimits(6, 2), at, at)
end

local function runNamed(key, at, last)
  local name = ARGV[at]
  if name == 'take' or name == 'peek' then
    local cost, limits, from = tonumber(ARGV[at + 1]), readLimits(at + 2, 1), at + ARITY.take + 1
    return name == 'take' and cost == 1 and windowCount == 1 and takePlain(key, limits[1], from, last)
      or runGeneral(name, key, cost, limits, from, last)
  end
  return runGeneral(name, key, ARGV[at + 1], name == 'refund' and tonumber(ARGV[last]))
end

-- Nothing is rolled back, so one key's error must not take the others' answers with it.
local reply, pcall, at = { now }, pcall, 5 + 2 * windowCount
for index = 1, #KEYS do
  local arity, last, ok, answer = ARITY[ARGV[at]], at, nil, nil
  if arity then
    last = at + arity + (ARGV[at] == 'take' and ARGV[at + arity] or 0)
    ok, answer = pcall(runNamed, KEYS[index], at, last)
  else
    ok, answer = pcall(runBare, KEYS[index], at)
  end
  reply[index + 1] = ok and answer or { 'error', type(answer) == 'table' and answer.err or answer }
  at = last + 1
end
return reply
