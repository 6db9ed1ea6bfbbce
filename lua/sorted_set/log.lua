-- Format 1 behind the log operations, which common/rules.lua lists.

-- #include sorted_set/ledger.lua

-- Between the admissions and the ledger: the block, a waiter's claim, and the open receipts.
local BLOCK, CLAIM, RECEIPTS = 1e15, 1.25e15, 1.5e15
local BELOW_MARKS, BELOW_RECEIPTS, BELOW_LEDGER = '(1e15', '(1.5e15', '(2e15'

local Log = { storage = 'sorted-set' }

-- Returns nothing if the key is of another type.
function Log.open(key)
  local lowest = try('ZRANGEBYSCORE', key, FROM_MARKS, '+inf', 'WITHSCORES', 'LIMIT', '0', '1')
  if lowest.err then
    return not string.find(lowest.err, 'WRONGTYPE', 1, true) and error(lowest) or nil
  end
  local log = {
    format = Log,
    key = key,
    sums = {},
    blockedUntil = 0,
    marks = 0,
    oldest = false,
    oldestAt = 0,
    newest = NO_NODE,
    nodes = {},
    refunds = {},
    added = 0,
    policy = false,
    changed = false,
    keepUntil = false,
  }
  if not lowest[1] then
    return log
  end
  log.newest = readNodes(log, 0, 1)[1] or NO_NODE
  local score = tonumber(lowest[2])
  if score >= LEDGER then
    log.oldest, log.oldestAt = lowest[1], score - LEDGER
    log.marks = log.newest.number - numberOf(log.oldest) + 1
  else
    log.marks = call('ZCOUNT', key, FROM_MARKS, '+inf')
    local blockEnd = (call('ZSCORE', key, 'block') or BLOCK) - BLOCK
    log.blockedUntil = blockEnd > now and blockEnd or 0
  end
  return log
end

-- Changes nothing, but fails like any write on a full server or a replica.
local function proveWritable(log)
  call('ZADD', log.key, 'XX', '0', '')
end

local function countAfter(log, start)
  return call('ZCOUNT', log.key, format('(%d', start), BELOW_MARKS)
end

function Log.usedAfter(log, start)
  return countAfter(log, start) + (log.newest ~= NO_NODE and extraAfter(log, start) or 0)
end

function Log.lastToLeave(log, start, used, room)
  local count = log.newest == NO_NODE and used or countAfter(log, start)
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
    if Log.usedAfter(log, timeOf(nth)) <= room then
      high = nth
    else
      low = nth + 1
    end
  end
  return timeOf(low)
end

function Log.recall(log, step, _, calls)
  local member = memberAfter(step.member, step.offset)
  local at = call('ZSCORE', log.key, member)
    or step.verb == 'reserve' and call('ZSCORE', log.key, 'r' .. member)
  if at then
    local node = step.verb == 'share' and nodeOf(log, member, at)
    return min(calls, tonumber(node and string.match(node.member, '^(%d+)x:') or 1)), tonumber(at)
  end
end

local function addMark(log, score, member)
  log.marks = log.marks + call('ZADD', log.key, text(score), member)
end

local function removeMark(log, member)
  log.marks = log.marks - call('ZREM', log.key, member)
end

function Log.add(log, step, cost, calls)
  local reserves, sharers = step.verb == 'reserve', ''
  if step.verb == 'share' then
    -- Its node says how many calls it is for, which its units can't after a refund or a conversion.
    cost, calls, sharers = cost * calls, 1, format('%dx:', calls)
  end
  -- Nodes must sort in the order of their numbers, even if the clock steps back.
  local hasNode = cost > 1 or reserves
  local at = hasNode and max(now, log.newest.at) or now
  local atText = text(at)
  for offset = step.offset, step.offset + calls - 1 do
    local member = (reserves and 'r' or '') .. memberAfter(step.member, offset)
    if hasNode and offset == step.offset then
      call('ZADD', log.key, atText, member, appendNode(log, at, sharers .. member, cost - 1))
    elseif call('ZADD', log.key, 'NX', atText, member) == 0 then
      -- An earlier copy charged it, though the step's first call has since been refunded or pruned.
      log.added = log.added + offset - step.offset
      return at, offset - step.offset
    elseif hasNode then
      call('ZADD', log.key, appendNode(log, at, member, cost - 1))
    end
    if reserves then
      addMark(log, RECEIPTS + at, 'open:' .. member)
    end
  end
  log.added = log.added + calls
  return at
end

function Log.openReceipts(log, start)
  return call('ZCOUNT', log.key, format('(%d', RECEIPTS + start), BELOW_LEDGER)
end

function Log.find(log, member)
  local at = tonumber(call('ZSCORE', log.key, member))
  local node = at and nodeOf(log, member, at)
  return at, node and node.extra + 1 or 1, node
end

-- A reservation keeps its node however little it holds, so that it can be raised in place.
local function isEmpty(node)
  return node.extra == 0 and sub(node.member, 1, 1) ~= 'r'
end

function Log.setCost(log, member, cost, closes)
  local at, held, node = Log.find(log, member)
  local name, extra = member, max(0, cost - 1)
  proveWritable(log)
  if sub(member, 1, 1) == 'r' and (closes or cost == 0) then
    name = sub(member, 2)
    removeMark(log, 'open:' .. member)
  end
  if node and (extra ~= node.extra or name ~= member) then
    node.member = name ~= member and name or node.member
    setExtra(log, node, extra)
  elseif not node and cost > held then
    -- An older release dropped its node, and a new one can only go at the end.
    at = max(at, log.newest.at)
    call('ZADD', log.key, appendNode(log, at, name, extra))
    log.keepUntil = max(log.keepUntil or 0, at + log.policy.retention)
  end
  if cost > 0 and name ~= member then
    call('ZADD', log.key, text(at), name)
  end
  if cost == 0 or name ~= member then
    call('ZREM', log.key, member)
  end
  log.emptied = log.emptied or node and extra == 0
end

-- Is told what is to stay, so sending it twice does no harm.
function Log.giveBack(log, refund, start)
  local at, held = Log.find(log, refund.admission)
  if at and at > start then
    Log.setCost(log, refund.admission, min(held, refund.keep))
    return true
  end
end

function Log.setBlock(log, moment)
  if moment > 0 then
    addMark(log, BLOCK + moment, 'block')
  else
    proveWritable(log)
    removeMark(log, 'block')
  end
end

function Log.claimOf(log)
  local from = format('(%d', CLAIM + now)
  local found = log.marks > 0
      and call('ZRANGEBYSCORE', log.key, from, BELOW_RECEIPTS, 'WITHSCORES', 'LIMIT', '0', '1')
    or {}
  return found[1] and tonumber(sub(found[1], #'claim:' + 1)), found[2] and found[2] - CLAIM
end

function Log.setClaim(log, writer, moment)
  if moment > 0 then
    addMark(log, CLAIM + moment, 'claim:' .. text(writer))
  else
    removeMark(log, 'claim:' .. text(writer))
  end
end

local function expiryOf(log)
  local expiry = call(hasExpireTime and 'PEXPIRETIME' or 'PTTL', log.key)
  return (hasExpireTime or expiry < 0) and expiry or now + expiry
end

function Log.lastsUntil(log, moment)
  return expiryOf(log) >= moment
end

-- Returns whether nothing is left to prune.
local function pruneAll(log)
  local start, added = now - log.policy.retention, log.added
  local pruned = prune(log.key, '0', text(start), added)
  if log.marks > 0 then
    pruned = prune(log.key, text(LEDGER), text(LEDGER + start), added) and pruned
    if call('ZCOUNT', log.key, FROM_MARKS, BELOW_LEDGER) > 0 then
      prune(log.key, FROM_MARKS, text(BLOCK + now), 1)
      prune(log.key, text(CLAIM), text(CLAIM + now), 1)
      pruned = prune(log.key, text(RECEIPTS), text(RECEIPTS + start), added) and pruned
    end
  end
  return pruned
end

function Log.save(log)
  if log.emptied and log.marks > 2 * countAfter(log, -1) + 16 then
    dropEmptyNodes(log, isEmpty)
  end
  if not log.keepUntil then
    return
  end
  local policy, expiry = log.policy, expiryOf(log)
  if not policy.stamp then
    policy.stamp, policy.oddStamp = stampFor(policy.retention)
  end
  -- The odd stamp says that the key was pruned this period.
  local stamp, oddStamp = policy.stamp, policy.oddStamp
  if expiry == oddStamp and log.keepUntil <= expiry then
    return
  end
  if log.added == 0 then
    proveWritable(log)
  end
  local wanted = log.added > 0 and pruneAll(log) and oddStamp or oddStamp + 2
  wanted = max(wanted, log.keepUntil, (expiry == stamp or expiry == stamp + 2) and 0 or expiry)
  call('PEXPIREAT', log.key, text(wanted + 1 - wanted % 2))
end

-- Frees a long log in Redis's background. Without the permission for that, it removes one slice
-- of it if it may, and returns 2.
function Log.delete(log, inSlices)
  proveWritable(log)
  if call('ZCARD', log.key) <= removalsLeft then
    removalsLeft = removalsLeft - call('ZCARD', log.key)
  elseif try('UNLINK', log.key) == 1 then
    return 1
  elseif inSlices then
    prune(log.key, '-inf', '+inf', 8)
    return 2
  end
  return call('DEL', log.key)
end

-- #include sorted_set/export.lua

return Log
