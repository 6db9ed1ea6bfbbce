-- A sorted set's members, its expiry, and how it is pruned.

-- Admissions are scored with their time. Everything else is a mark, and sorts above them all.
local FROM_MARKS = '1e15'

local hasExpireTime = redis.REDIS_VERSION_NUM ~= nil -- both came in 7.0

-- Also returns the odd expiry of a key that may have marks. It is far from any stamp, since copying a
-- key to another server shifts its expiry a little.
local function stampFor(retention)
  -- #include sorted_set/stamp.lua
  return stamp, stamp + period / 2 - 1
end

-- The members of a step's calls count up from the first. They are too long for Lua's numbers.
local function memberAfter(member, offset)
  if offset == 0 then
    return member
  end
  local low = sub(member, -9) + offset
  return format('%d%09d', sub(member, 1, -10) + (low - low % 1e9) / 1e9, low % 1e9)
end

-- Removes the entries between two scores, as far as this call's allowance goes, and says whether
-- that was all. Each entry `added` raises the allowance, so that pruning outruns adding.
local function prune(key, from, to, added)
  local count, allowed =
    call('ZCOUNT', key, from, to), math.min(removalsLeft + 2 * added, MOST_REMOVALS)
  if count > allowed and allowed > 0 then
    local firstKept = call('ZRANGEBYSCORE', key, from, to, 'WITHSCORES', 'LIMIT', allowed, '1')[2]
    local left = allowed - call('ZREMRANGEBYSCORE', key, from, '(' .. firstKept)
    -- Entries of one score can only be removed by name, which is several times slower.
    if 2 * left > allowed then
      local most = math.min(left, math.max(math.ceil(left / 3), 2 * added))
      call('ZREM', key, unpack(call('ZRANGEBYSCORE', key, from, to, 'LIMIT', '0', most)))
    end
  elseif count > 0 and count <= allowed then
    call('ZREMRANGEBYSCORE', key, from, to)
  end
  removalsLeft = count < removalsLeft and removalsLeft - count or 0
  return count <= allowed
end
