-- What both passes need to know of a sorted set: its scores, its expiry, and how to prune it.

-- Admissions are scored with their time. Everything else is a mark, and sorts above them all.
local FROM_MARKS = '1e15'

local hasExpireTime = redis.REDIS_VERSION_NUM ~= nil -- both came in 7.0

-- The expiry moves once a period and not once a call, and doubles as a note. The stamp says that
-- the key has no marks and was pruned this period. So does the stamp + 2, which is only read.
local function stampFor(retention)
  local period = retention < 2000 and (retention + -retention % 8) / 2 or 1000 -- a multiple of 4
  return now - now % period + period + retention + -retention % 4
end

-- The members of a step's calls count up from the first. They are too long for Lua's numbers.
local function memberAfter(member, offset)
  if offset == 0 then
    return member
  end
  local low = sub(member, -9) + offset
  return format('%d%09d', sub(member, 1, -10) + (low - low % 1e9) / 1e9, low % 1e9)
end

local removalsLeft = 1000

-- Removes the entries between two scores, as far as this call's allowance goes, and says whether
-- that was all. Each entry `added` raises the allowance, so that pruning outruns adding.
local function prune(key, from, to, added)
  local count, allowed = call('ZCOUNT', key, from, to), math.min(removalsLeft + 2 * added, 1000)
  if count > allowed and allowed > 0 then
    call('ZREM', key, unpack(call('ZRANGEBYSCORE', key, from, to, 'LIMIT', '0', allowed)))
  elseif count > 0 and count <= allowed then
    call('ZREMRANGEBYSCORE', key, from, to)
  end
  removalsLeft = count < removalsLeft and removalsLeft - count or 0
  return count <= allowed
end
