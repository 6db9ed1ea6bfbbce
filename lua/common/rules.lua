-- The rules, for every format. A log has `blockedUntil`, and a `format` with these operations:
--
--   usedAfter(log, start)                 the units admitted after a time
--   lastToLeave(log, start, used, room)   the time of the admission that must leave for `room` to stay
--   add(log, step, cost, calls)           charges calls, and returns their time, and how many if fewer
--   recall(log, step, cost, calls)        how many calls were decided before, and when if admitted
--   remember(log, step, calls, at)        optional: for a format that can't tell that otherwise
--   find(log, member)                     an admission's time and cost
--   setCost(log, member, cost, closes)    changes it, and may close its receipt
--   giveBack(log, refund, start)          refunds an admission made after `start`, once
--   openReceipts(log, start)              how many were made after a time
--   setBlock, claimOf, setClaim, lastsUntil, save, delete
--
-- A part is one key of a call: its `log`, `policy`, `cost` and `limits`.

local MOST_OPEN_RECEIPTS, MOST_UNITS = 10000, 2 ^ 53 - 1
-- A claim lasts until its call fits, or it is renewed, and a little longer.
local CLAIM_LEASE_MS, CLAIM_GRACE_MS = 5000, 100

local function usedIn(log, length)
  local used = log.sums[length]
  if not used then
    used = log.format.usedAfter(log, now - length)
    log.sums[length] = used
  end
  return used
end

-- How many of the part's calls fit now.
local function fitting(part)
  local log, cost, calls = part.log, part.cost, math.huge
  for window, length in ipairs(part.policy.windows) do
    local free = part.limits[window] - usedIn(log, length)
    calls = min(calls, (free - math.fmod(free, cost)) / cost)
  end
  return log.blockedUntil > 0 and 0 or max(calls, 0)
end

-- A verdict is a list of these four, then for each window the units in use before the verdict's
-- calls and the time from which the window has room.
local AT, BLOCKED_UNTIL = 3, 4

-- Also returns when the call will fit, or nothing if it never will. `charged` is what these calls
-- are in the log with already.
local function verdictOf(part, calls, allowed, charged)
  local log, cost, opensAt = part.log, part.cost, now
  local verdict = { calls, allowed and 1 or 0, now, allowed and 0 or log.blockedUntil, 0, 0 }
  for window, length in ipairs(part.policy.windows) do
    local limit, used, roomAt = part.limits[window], usedIn(log, length), now
    if cost > limit then
      opensAt, roomAt = nil, now + length
    elseif not allowed and cost > limit - used then
      roomAt = log.format.lastToLeave(log, now - length, used, limit - cost) + length
    end
    opensAt, used = opensAt and max(opensAt, roomAt), max(0, used - charged)
    verdict[3 + 2 * window] = used < LEAST_TEXT and used or format('%.0f', used)
    verdict[4 + 2 * window] = roomAt
  end
  return verdict, opensAt
end

local function peek(part)
  return (verdictOf(part, 1, fitting(part) > 0, 0))
end

local function setBlock(log, moment)
  log = change(log, moment > 0 and max(moment, now + log.policy.retention) or nil)
  log.format.setBlock(log, moment)
  log.blockedUntil = moment
  return log
end

-- A waiter whose cost needs many units at once would starve among those that need few. So it may
-- claim the key, and other writers' waiters then stand back. Returns the end of another's claim.
local function claimAgainst(log, step)
  if step.verb == 'wait' or step.verb == 'claim' then
    local claimant, claimedUntil = log.format.claimOf(log)
    log.hasOwnClaim = claimant == step.writer
    return claimant ~= step.writer and claimedUntil
  end
end

local function admit(part, step, calls)
  local endsClaim = part.log.hasOwnClaim and (step.verb == 'wait' or step.verb == 'claim')
  local log = change(logs[part.log.key])
  part.log, part.verdict = log, verdictOf(part, calls, true, 0)
  local at, fewer = log.format.add(log, step, part.cost, calls)
  calls, part.verdict[1] = fewer or calls, fewer or calls
  part.verdict[AT], log.keepUntil = at, max(log.keepUntil or 0, at + log.policy.retention)
  for length, used in pairs(log.sums) do
    log.sums[length] = used + part.cost * calls
  end
  if endsClaim then
    log.format.setClaim(log, step.writer, 0)
  end
  return at
end

local function deny(part, step, calls)
  local log, policy, verb = logs[part.log.key], part.policy, step.verb
  local verdict, opensAt = verdictOf(part, calls, false, 0)
  local claimedUntil = claimAgainst(log, step)
  -- Converting the log now could make the verdict's times untrue.
  part.verdict, log.hasDecided = verdict, true
  if claimedUntil then
    verdict[6] = max(verdict[6], claimedUntil)
  end
  -- Nothing more for a part that had room itself, never will have, or is blocked already.
  if not opensAt or opensAt == now or log.blockedUntil > 0 then
    return
  elseif verb == 'claim' and not claimedUntil then
    local claimEnd = min(opensAt, now + CLAIM_LEASE_MS) + CLAIM_GRACE_MS
    log = change(log, max(claimEnd, opensAt))
    log.format.setClaim(log, step.writer, claimEnd)
  elseif policy.blockDuration > 0 and verb ~= 'wait' and verb ~= 'claim' then
    verdict[BLOCKED_UNTIL] = setBlock(log, now + policy.blockDuration).blockedUntil
  elseif not log.format.lastsUntil(log, opensAt) and not log.keepUntil then
    -- Written with no expiry, or under a shorter window: it must last as long as we say.
    change(log, now + policy.retention)
  end
end

-- Decides the next of `calls` equal calls over all their parts, and as many more as have the same
-- verdict. Returns how many, and leaves each part's `verdict`. Every part is charged, or none.
local function decide(parts, step, calls)
  local fit, repeats, repeatAt = calls, nil, nil
  for _, part in ipairs(parts) do
    local log = part.log
    if not repeatAt then
      local count, at = log.format.recall(log, step, part.cost, calls)
      repeats, repeatAt = count or repeats, at
    end
    fit = claimAgainst(log, step) and 0 or min(fit, fitting(part))
  end
  if step.verb == 'reserve' and fit > 0 and not repeats then
    for _, part in ipairs(parts) do
      if
        part.log.format.openReceipts(part.log, now - part.policy.longest) >= MOST_OPEN_RECEIPTS
      then
        error(format('RECEIPTSFULL The key has %d open receipts', MOST_OPEN_RECEIPTS), 0)
      end
    end
  end

  local decided = repeats or fit > 0 and fit or calls
  for _, part in ipairs(parts) do
    local at = repeatAt
    if repeatAt then
      -- It was charged then, so answer for that admission.
      part.verdict = verdictOf(part, decided, true, part.cost * decided)
      part.verdict[AT] = repeatAt
    elseif repeats or fit == 0 then
      deny(part, step, decided)
    else
      at = admit(part, step, decided)
      decided = part.verdict[1]
    end
    part.log = logs[part.log.key]
    remember(part.log, step, decided, at)
  end
  return decided
end

-- Each of these returns 1 if there was something to change.

local function giveBack(log, refund)
  local made = log.format.giveBack(log, refund, now - log.policy.longest)
  log.changed, log.hasDecided, log.sums = log.changed or made, true, {}
  return made and 1 or 0
end

-- With no cost, it only closes the receipt.
local function settle(log, member, cost)
  local at, held = log.format.find(log, member)
  if not at or at <= now - log.policy.longest then
    return 0
  end
  local most = held + max(0, MOST_UNITS - usedIn(log, log.policy.retention))
  log.format.setCost(log, member, min(cost or held, most), true)
  log.changed, log.sums = true, {}
  return 1
end

-- A copy that is sent again finds the block that the first one made, and leaves it.
local function block(log, duration, firstSent)
  if log.blockedUntil >= (firstSent > 0 and min(firstSent, now) or now) + duration then
    return 0
  end
  setBlock(log, now + duration)
  return 1
end

local function unblock(log)
  if log.blockedUntil == 0 then
    return 0
  end
  setBlock(log, 0)
  return 1
end
