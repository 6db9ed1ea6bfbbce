-- The script that makes every decision. docs/script.md has its arguments and its reply.
--
-- An identifier's log is one sorted set, which holds two kinds of thing.
--
-- An entry stands for units. Its score is their date in epoch ms, and its member is a name, which
-- is followed by `:units` unless it is one unit. Names come from the caller, so a call that is sent
-- twice finds its own entry and is charged once.
--
--   603815162342108151        an admission
--   r4815162342108151623:40   a reservation that is not settled, or a hold
--   r4815162342108151623:0    points to the date of a reservation that no longer holds its estimate
--   -4815162342108151624:-3   a refund, which has the date of its admission
--   -4815162342108151624:0    a sign that the refund was made, where nothing else would show it
--   c1798761600000:250        a cell: older entries that were joined, the first of them at that date
--
-- A mark says something about the whole log. Its score is -1 less its value, so the marks sort
-- first, and one read gives them together with the entries that have left the window.
--
--   total:<window>:<from>     the units that are dated after `from`
--   receipts                  how many reservations are open
--   joined:<window>:<began>   the date up to which entries have been joined into cells
--   block                     these four have the time at which they end
--   override:<limit>:<name>
--   claim:<caller>
--   lease:<caller>
--
-- A log with no totals has only entries of one unit, so Redis can count it. If it has no marks at
-- all it is plain, and the original package can share it.
--
-- While a cluster moves a slot, it refuses writes to keys that don't exist. So a step always adds
-- before it removes, and never empties a key that it will write again.

local call, KEYS, ARGV = redis.call, KEYS, ARGV
local byte, format, match, sub = string.byte, string.format, string.match, string.sub

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local reply = { now }

-- The caller has given up by its deadline, so nothing may be charged after it.
if ARGV[1] ~= '0' and now >= ARGV[1] + 0 then
  return reply
end

-- Plain keys ------------------------------------------------------------------------------------

-- Redis builds a script's functions anew for each call, and each outer name that they use adds to the
-- cost. So the usual call is answered here, by a few functions that take most of theirs as arguments.

-- A key outlives its window by a quarter, so that most calls neither prune it nor move its expiry.
local SLACK = 0.25

-- Redis serves nobody else while a script runs. One walk reads at most a slice of entries, and
-- Redis's Lua can't unpack many more values either. Once this call has used up its budget of entries,
-- upkeep waits, and a step that needs another walk is answered with AGAIN.
local SLICE = 1000
local budget = SLICE

-- This and PEXPIRETIME, which the short cuts need, both came with Redis 7.
local hasExpireTime = redis.REDIS_VERSION_NUM ~= nil
local hasShortCuts = hasExpireTime

-- The last three digits of a key's expiry are its stamp, which spares reading the key. A plain key
-- has its window's, and any other log has this one. Another value, such as the original package
-- leaves, only means that the key must be read.
local OTHER_STAMP = 49

-- The first date from this one on that has the stamp.
local function stamped(date, stamp)
  return date + (stamp - date) % 1000
end

-- A plain key has no totals to say whose it is. So an admission's name starts with a tag: its writer's
-- window in ms, rounded up to two digits and a count of zeros. 603 is a minute. Windows also differ in
-- their stamps, so a key is read, and gets totals, as soon as a second window writes to it. Stamps are
-- even, since format 1 gave odd expiries to keys that are not plain. Returns the tag, the stamp and
-- the rounded window.
local function tagOf(length)
  local zeros, scale = 0, 1
  while length > 99 * scale and zeros < 9 do
    zeros, scale = zeros + 1, scale * 10
  end
  local digits = math.ceil(length / scale)
  digits = digits < 10 and 10 or digits > 99 and 99 or digits
  local tag = string.format('%d', 10 * digits + zeros)
  return tag, 80 + 2 * digits + 180 * (zeros % 5), digits * scale
end

-- The units in a plain key, and if it is new or its upkeep is due, the entries that have left. Nothing
-- if the key is not plain, or may be in use under another window. `renewed` is the expiry that this
-- window would give it. A cluster shifts an expiry when it moves a key, so there a stamp is no proof.
local function countPlain(key, length, tag, rounded, renewed, mayBeCluster)
  local expiry = call('PEXPIRETIME', key)
  if expiry == -2 then
    return 0, {}
  elseif expiry > renewed or (renewed - expiry) % 1000 ~= 0 then
    return nil
  elseif mayBeCluster and call('ZCARD', key) ~= call('ZCOUNT', key, '0', '(1e15') then
    return nil
  end
  local left = false
  if expiry < now + length then
    local most = budget < 1 and 1 or budget > SLICE and SLICE or budget
    left = call('ZRANGEBYSCORE', key, '-inf', now - rounded, 'LIMIT', '0', most)
    budget = budget - #left
    for index = 1, #left do
      if index == most or #left[index] ~= 18 or left[index]:sub(1, 3) ~= tag then
        return nil
      end
    end
  end
  return call('ZCOUNT', key, now - length + 1, '+inf'), left
end

local function renewKey(key, expiry, left)
  call('PEXPIREAT', key, expiry)
  if left[1] then
    call('ZREM', key, unpack(left))
  end
end

-- The plain call is one unit on each key. It ends here if it has one window, and each key is plain
-- and has room.
local isPlainCall = tonumber(ARGV[2]) ~= nil
local mayBeCluster = ARGV[isPlainCall and 6 + 2 * ARGV[4] or 2] ~= 'server'
if isPlainCall then
  local length, id = ARGV[5] + 0, ARGV[5 + 2 * ARGV[4]]
  if not id or #id < 15 or not match(id, '^%d+$') then
    return redis.error_reply('ERR The id must be a random number of 19 digits')
  elseif length < 1 or length % 1 ~= 0 then
    return redis.error_reply('ERR A window must be a whole number of ms, and at least 1 ms')
  elseif hasShortCuts and ARGV[4] == '1' and ARGV[2] == ARGV[5] then
    local limit, longest, tag, stamp, rounded = ARGV[6] + 0, 2 * (ARGV[10] or 1000), tagOf(length)
    local name, isAnswered = tag .. sub(id, -15), true
    local renewed = stamped(math.ceil(now + (1 + SLACK) * length), stamp)
    for index = 1, #KEYS do
      local key = KEYS[index]
      local isRead, used, left = pcall(countPlain, key, length, tag, rounded, renewed, mayBeCluster)
      local isAdmitted = isRead
        and used
        and used + 1 <= limit
        and used < longest
        and redis.pcall('ZADD', key, 'NX', now, name) == 1
        and (not left or pcall(renewKey, key, renewed, left))
      reply[index + 1], isAnswered = isAdmitted and used or false, isAnswered and isAdmitted
    end
    if isAnswered then
      return reply
    end
  end
end

local ceil, floor, max, min = math.ceil, math.floor, math.max, math.min

local NONE = {}

-- Bounds ----------------------------------------------------------------------------------------

-- An entry keeps its own name for at least this long, so that a call which is sent again finds it.
local RESEND_MS = 3000
-- How many marks and entries the first read of a key asks for.
local FRONT, FRONT_TEXT = 32, '32'
-- Upkeep is due once this many entries have left a window.
local MOST_LEFT = 8
local MOST_TOTALS = 48
local MOST_RECEIPTS = 100000
local MOST_UNITS = 2 ^ 53 - 1
local LONGEST_LEASE_MS = 11000
-- A claim lasts until its call fits, and a little longer. A hold may be released at any moment, so
-- whoever claims one keeps asking, or else has gone.
local LONGEST_CLAIM_MS, LONGEST_CLAIM_OF_HOLDS_MS, CLAIM_GRACE_MS = 5000, 200, 100

local DENIED, ALLOWED, ALLOWED_AS_ONE = 0, 1, 2

local function fail(message)
  error(message, 0)
end

local function text(number)
  return format('%d', number)
end

-- Windows ---------------------------------------------------------------------------------------

-- A window counts the units that are dated after its `start`. It is written as one of these:
--
--   60000                         the last minute
--   1798761600000-1801440000000   a calendar period, whose bounds the caller has worked out
--   h30000                        holds, which are dated `ahead` at the time when they would lapse
local function parseWindow(label)
  local length = tonumber(label)
  if length then
    return { label = label, length = length, start = max(0, now - length), ahead = 0 }
  end
  local first, ends = match(label, '^(%d+)%-(%d+)$')
  if first then
    return { label = label, length = ends - first, start = first - 1, ahead = 0, ends = ends + 0 }
  end
  local timeout = tonumber(match(label, '^h(%d+)$')) or fail('DAMAGED A window is unreadable')
  return { label = label, length = timeout, start = now, ahead = timeout }
end

local windowsByLabel = {}

local function windowOf(label)
  windowsByLabel[label] = windowsByLabel[label] or parseWindow(label)
  return windowsByLabel[label]
end

-- Members ---------------------------------------------------------------------------------------

local RESERVED, CELL = byte('rc', 1, 2)

local function unitsOf(member)
  local units = match(member, ':(.*)', 14)
  return units and tonumber(units) or 1
end

-- A batch has few amounts, and formatting one is dear.
local suffixes = {}

local function withUnits(name, units)
  suffixes[units] = suffixes[units] or format(':%d', units)
  return name .. suffixes[units]
end

local function memberFor(name, units)
  return units == 1 and byte(name) ~= RESERVED and name or withUnits(name, units)
end

-- The name of the entry for a step's call. A run of calls counts up from the step's id.
local function nameOf(part, step, offset)
  if step.reserves or part.policy.ahead > 0 then
    return 'r' .. sub(step.id, -19)
  end
  local digits = sub(step.id, -15)
  return part.policy.tag .. (offset == 0 and digits or format('%015d', digits + offset))
end

-- The entry that takes the place of a step's reservation.
local function settledMember(part, step, cost)
  return withUnits(part.policy.tag .. sub(step.id, -15), cost)
end

-- The arguments ---------------------------------------------------------------------------------

local position = 1

local function nextArgument()
  position = position + 1
  return ARGV[position]
end

local function addWindow(policy, window)
  policy.windows[#policy.windows + 1], policy.has[window] = window, true
  policy.start, policy.ahead = min(policy.start, window.start), window.ahead
  policy.expiry =
    max(policy.expiry, window.ends and window.ends + RESEND_MS or now + (1 + SLACK) * window.length)
  policy.ends = min(policy.ends, window.ends or math.huge)
  policy.mayBePlain = policy.mayBePlain and not window.ends and window.ahead == 0
  if window.length > policy.length then
    policy.length, policy.longest = window.length, #policy.windows
  end
end

local function readPolicy()
  local policy = {
    windows = {},
    limits = {},
    names = {},
    has = {},
    start = math.huge,
    slidingStart = math.huge,
    ends = math.huge,
    length = 0,
    expiry = 0,
    mayBePlain = true,
  }
  local retention, slidingLength = nextArgument() + 0, 0
  policy.blockMs = nextArgument() + 0
  for index = 1, nextArgument() + 0 do
    local window = windowOf(nextArgument())
    addWindow(policy, window)
    policy.limits[index] = nextArgument() + 0
    policy.names[index] = not isPlainCall and nextArgument() or nil
    if not window.ends then
      slidingLength, policy.slidingStart =
        max(slidingLength, window.length), min(policy.slidingStart, window.start)
    end
  end
  policy.tag, policy.stamp, policy.rounded = tagOf(slidingLength)
  -- Another limiter's longer window gets a total too, which keeps what it will count.
  if retention > policy.length and policy.ahead == 0 then
    addWindow(policy, windowOf(text(retention)))
    policy.mayBePlain = false
  end
  policy.expiry, policy.totalPrefix =
    ceil(policy.expiry), 'total:' .. policy.windows[1].label .. ':'
  return policy
end

-- The step that is being run. One table serves them all, since tables are dear.
local current, policies = { steps = 0, parts = {}, extra = {} }, {}

-- Steps that differ only in their keys, ids, amounts and extras share a heading.
local function readHeading()
  local verb, parts = nextArgument(), current.parts
  current.verb, current.waits = verb, verb == 'wait' or verb == 'claim' or verb == 'spare'
  current.steps, current.calls, current.since =
    nextArgument() + 0, nextArgument() + 0, nextArgument() + 0
  local partCount = nextArgument() + 0
  for index = 1, max(partCount, #parts) do
    parts[index] = index <= partCount and { policy = policies[nextArgument() + 0] } or nil
  end
  current.extra, current.extraCount = {}, nextArgument() + 0
end

-- A proxy may rewrite the name of the first key alone, so a caller can say that all are that one.
local isOneKey = ARGV[2] == 'onekey'

local keysDone = 0

local function readStep()
  local parts, at = current.parts, position + 1
  local reserves = byte(ARGV[at]) == RESERVED
  current.id, current.reserves = ARGV[at], reserves
  for index = 1, #parts do
    local part, amount = parts[index], ARGV[at + index] + 0
    part.key, part.amount = KEYS[isOneKey and 1 or keysDone + index], amount
    part.mayBePlain = amount == 1 and part.policy.mayBePlain and not reserves
  end
  at = at + #parts
  for index = 1, current.extraCount do
    current.extra[index] = ARGV[at + index]
  end
  position = at + current.extraCount
end

if isPlainCall then
  local policy = readPolicy()
  current.verb, current.calls, current.id = 'take', 1, nextArgument()
  -- A caller that leaves out the optional arguments may not know to ask again.
  budget = nextArgument() and budget or math.huge
  current.since, policy.cells = tonumber(nextArgument()) or 0, tonumber(nextArgument()) or 1000
  policy.caller, policy.names[1] = nextArgument(), nextArgument()
  -- If the keys were tried as plain ones above, that isn't done again.
  current.parts[1] =
    { policy = policy, amount = 1, mayBePlain = reply[2] == nil and policy.mayBePlain }
else
  -- The hosting was read above.
  position = position + 1
  for index = 1, nextArgument() + 0 do
    local policy = readPolicy()
    policy.cells, policy.caller = nextArgument() + 0, nextArgument()
    -- The caller misjudged this clock, and will work out the period again from the reply.
    for _, window in ipairs(policy.windows) do
      if window.ends and (now <= window.start or now >= window.ends) then
        return reply
      end
    end
    policies[index] = policy
  end
end

-- Short cuts ------------------------------------------------------------------------------------

-- Most steps admit calls that fit, or settle one, on keys that have no block, override, claim or
-- lease. This section does for them what the rules after it would, in a fraction of the time. At
-- anything else it gives up before it writes, so the rules can be read without it.
-- Redis 6 goes without it, so the model tests hold both ways to the same answers.

-- A glance at a key tells its part the units that are `used`. Unless the key is plain, the part gets
-- the `total`'s member and its `units`, and the count of `receipts`. If the key is new or its upkeep is
-- due, it gets the members to remove as `left`. All this holds for the next step too while `glanced` is
-- that step's key, as with a global one. So a step that takes no short cut must clear `glanced`.

-- Reads the marks and the entries up to `upTo`, if no other window has a total. Returns what it read,
-- the position of the first entry, and the total's `from`.
local function glanceAtTotal(part, upTo)
  local prefix = part.policy.totalPrefix
  local front =
    call('ZRANGEBYSCORE', part.key, '-inf', upTo, 'WITHSCORES', 'LIMIT', '0', FRONT_TEXT)
  local total, from, units, receipts, gone, first = false, 0, 0, 0, 0, 1
  for at = 1, #front, 2 do
    local member, score = front[at], front[at + 1] + 0
    if score >= 0 then
      gone = score > from and gone + unitsOf(member) or gone
    elseif member == 'receipts' then
      receipts, first = -1 - score, at + 2
    else
      local ending = sub(member, #prefix + 1)
      if member == prefix .. ending then
        total, from, units = member, ending + 0, -1 - score
      elseif sub(member, 1, 7) ~= 'joined:' then
        return nil
      end
      first = at + 2
    end
  end
  part.total, part.units, part.receipts, part.used = total, units, receipts, units - gone
  local isWhole = #front < 2 * FRONT and from <= part.policy.start and gone <= units
  return isWhole and front, first, from
end

-- The total and the entries that upkeep would remove. Nothing if it takes more than that.
local function leftOf(part, front, first)
  local policy, left = part.policy, { part.total }
  for at = first, #front, 2 do
    local member = front[at]
    if sub(member, 1, 3) ~= policy.tag and byte(member) ~= CELL then
      return nil
    end
    left[#left + 1] = member
  end
  local expiry = call('PEXPIRETIME', part.key)
  return expiry % 1000 == OTHER_STAMP and expiry <= stamped(policy.expiry, OTHER_STAMP) and left
end

local function glanceAt(part, key, policy)
  if part.mayBePlain then
    local renewed = stamped(policy.expiry, policy.stamp)
    part.total, part.used, part.left =
      false, countPlain(key, policy.length, policy.tag, policy.rounded, renewed, mayBeCluster)
    if part.used then
      return true
    end
  end
  if policy.windows[2] then
    return false
  end
  local front, first, from = glanceAtTotal(part, policy.start)
  if not front then
    return false
  elseif not part.total then
    part.left = not front[1] and call('PEXPIRETIME', key) == -2 and NONE
  elseif from < policy.start - SLACK * policy.length or #front - first > 2 * MOST_LEFT then
    part.left = from < policy.start and not policy.windows[1].ends and leftOf(part, front, first)
  else
    part.left = false
    return true
  end
  policy.freshTotal = policy.freshTotal or policy.totalPrefix .. text(policy.start)
  part.total, part.units = policy.freshTotal, part.used
  return part.left
end

-- The keys whose entries are to be joined into cells when the steps are done, with their policies.
local longLogs = {}

-- Joining is cheaper for many entries at once, so about one write in sixteen does it.
local writes = time[2] + 0

local function isTurnToJoin()
  writes = writes + 1
  return writes % 16 == 0
end

-- On a plain key with several windows: the verdict, if the shorter ones have room too.
local function verdictAtGlance(part)
  local policy, verdict = part.policy, { 1, ALLOWED, now, 0 }
  for index, window in ipairs(policy.windows) do
    local used = index == policy.longest and part.used
      or call('ZCOUNT', part.key, window.start + 1, '+inf')
    if used + 1 > policy.limits[index] then
      return false
    end
    verdict[3 + 2 * index], verdict[4 + 2 * index] = used, now
  end
  return { verdict }
end

-- Works out the part's `member` and its `answer`, if its calls fit.
local function fitsAtGlance(part, calls)
  local key, policy = part.key, part.policy
  if part.glanced ~= key and not glanceAt(part, key, policy) then
    return false
  end
  local used, units, name = part.used, calls * part.amount, nameOf(part, current, 0)
  if used + units > policy.limits[1] and not policy.windows[2] then
    return false
  end
  part.glanced, part.member = key, memberFor(name, units)
  if not part.total then
    local staysPlain = calls == 1 and part.mayBePlain and used < 2 * policy.cells
    part.answer = staysPlain and (not policy.windows[2] and used or verdictAtGlance(part))
    return part.answer
  end
  part.answer = calls == 1 and used or { { calls, ALLOWED_AS_ONE, now, 0, used, now } }
  -- An earlier copy of a run may have given each call its own entry.
  return part.units + units < 1e15
    and part.receipts < MOST_RECEIPTS
    and (calls == 1 or not call('ZSCORE', key, memberFor(name, part.amount)))
end

-- The rules answer for a step that was sent before. On a plain key, the step's first write shows that.
local function canTakeAtGlance(parts)
  for index = 1, #parts do
    local part = parts[index]
    if
      not fitsAtGlance(part, current.calls)
      or (index > 1 or part.total) and call('ZSCORE', part.key, part.member)
    then
      return false
    end
  end
  return true
end

local function addWithTotal(part, units)
  local key, policy = part.key, part.policy
  part.units = part.units + units
  if policy.ahead > 0 or current.reserves then
    part.receipts = part.receipts + 1
    local date, receipts = now + policy.ahead, -1 - part.receipts
    call('ZADD', key, date, part.member, -1 - part.units, part.total, receipts, 'receipts')
  else
    call('ZADD', key, now, part.member, -1 - part.units, part.total)
  end
  if part.used > policy.cells and isTurnToJoin() then
    longLogs[key] = policy
  end
end

local function takeAtGlance(parts)
  for index = 1, #parts do
    local part = parts[index]
    local units = current.calls * part.amount
    part.used = part.used + units
    if part.total then
      addWithTotal(part, units)
    elseif call('ZADD', part.key, 'NX', now, part.member) == 0 then
      return false
    end
    if part.left then
      local stamp = part.total and OTHER_STAMP or part.policy.stamp
      renewKey(part.key, stamped(part.policy.expiry, stamp), part.left)
      part.left = false
    end
  end
  return true
end

local function canSettleAtGlance(parts)
  local part, reserved = parts[1], current.extra[1] + 0
  if reserved == 0 or part.amount < 0 or not (glanceAtTotal(part, '(0') and part.total) then
    return false
  end
  part.member = memberFor(current.id, reserved)
  part.date, part.units = call('ZSCORE', part.key, part.member), part.units - reserved
  return part.date
    and part.date + 0 > part.policy.start
    and part.units >= 0
    and part.units + part.amount < 1e15
    and part.receipts > 0
end

local function settleAtGlance(parts)
  local part = parts[1]
  local key, total, receipts = part.key, -1 - (part.units + part.amount), -1 - (part.receipts - 1)
  if part.amount == 0 then
    call('ZADD', key, total, part.total, receipts, 'receipts')
  else
    call(
      'ZADD',
      key,
      total,
      part.total,
      receipts,
      'receipts',
      part.date,
      settledMember(part, current, part.amount)
    )
  end
  call('ZREM', key, part.member)
  if part.units > part.policy.cells and isTurnToJoin() then
    longLogs[key] = part.policy
  end
  part.answer = 1
  return true
end

-- For the steps under this heading, the short cut's check and its writes.
local function findShortCut()
  local verb, since = current.verb, current.since
  local isTake = verb == 'take' or verb == 'wait' or verb == 'try'
  if not hasShortCuts then
    return nil
  elseif verb == 'settle' then
    return canSettleAtGlance, settleAtGlance
  elseif isTake and (since == 0 or since > now - RESEND_MS) then
    return canTakeAtGlance, takeAtGlance
  end
end

-- Running the steps -----------------------------------------------------------------------------

-- Keys whose steps must be sent again. The steps after those wait too, which keeps their order.
local postponed = NONE

local function isPostponed(parts)
  for index = 1, #parts do
    if postponed[parts[index].key] then
      return true
    end
  end
  return false
end

-- Moves on to the next keys. A failure is the answer for this step's keys alone.
local function finishStep(parts, failure)
  failure = failure and (type(failure) == 'table' and failure.err or tostring(failure))
  for index = 1, #parts do
    reply[keysDone + index + 1] = failure and { 'error', failure } or parts[index].answer
    if failure then
      parts[index].glanced = false
      if failure == 'AGAIN' or match(failure, '^OLDFORMAT') then
        postponed = postponed == NONE and {} or postponed
        postponed[parts[index].key] = true
      end
    end
  end
  current.steps, keysDone = current.steps - 1, keysDone + #parts
end

local check, write = findShortCut()

local function nextStep()
  if isPlainCall then
    current.parts[1].key = KEYS[keysDone + 1]
    return
  elseif current.steps == 0 then
    readHeading()
    check, write = findShortCut()
  end
  readStep()
end

-- Runs steps until one needs the rules. Returns whether one does.
local function takeShortCuts()
  local parts = current.parts
  while keysDone < #KEYS do
    nextStep()
    if reply[keysDone + 2] then
      -- This key of a plain call has its answer already.
      keysDone = keysDone + 1
    elseif postponed ~= NONE and isPostponed(parts) then
      finishStep(parts, 'AGAIN')
    elseif not check or select(2, pcall(check, parts)) ~= true then
      return true
    else
      local succeeded, outcome = pcall(write, parts)
      if outcome == false then
        return true
      end
      finishStep(parts, not succeeded and outcome)
    end
  end
  return false
end

-- The rules are built only if they are needed. The steps go on at the end of the script.
local needsRules = takeShortCuts()
if not needsRules and not next(longLogs) then
  return reply
end

-- Entries ---------------------------------------------------------------------------------------

local function failAsForeign()
  fail('WRONGTYPE The key holds something that no limiter wrote')
end

-- Some clients round integer replies near 2^53.
local function exact(units)
  return units < 1e15 and units or text(units)
end

-- When units of this date stop counting.
local function leavesAt(window, date)
  return window.ends or date + window.length - window.ahead
end

local function isReceipt(member)
  return member and match(member, '^r%d+:[1-9]') ~= nil
end

-- The date of a cell's first entry. Nothing for any other member.
local function cellStart(member)
  return tonumber(match(member, '^c(%d+):'))
end

-- The window of the limiter that wrote an admission of one unit.
local function taggedLength(member)
  local digits, zeros = match(#member == 18 and member or '', '^(%d%d)(%d)')
  return digits and digits * 10 ^ zeros
end

local function dateOf(key, member)
  return tonumber(call('ZSCORE', key, member))
end

local function newestEntry(key)
  local newest = call('ZRANGE', key, '-1', '-1', 'WITHSCORES')
  return newest[1], tonumber(newest[2])
end

-- Members and dates in turn, of the entries that are dated after `after` and up to `upTo`.
local function entriesBetween(key, after, upTo, skipped, most)
  local from, to = format('(%d', after), upTo and text(upTo) or '+inf'
  local entries = call('ZRANGEBYSCORE', key, from, to, 'WITHSCORES', 'LIMIT', skipped, most)
  budget = budget - #entries / 2
  return entries
end

-- The oldest SLICE or so of those entries, and the date up to which none is left out.
local function slice(key, after, upTo)
  local entries = entriesBetween(key, after, upTo, '0', text(SLICE))
  if #entries < 2 * SLICE then
    return entries, upTo
  end
  local reached = ceil(entries[#entries])
  while entries[#entries] and entries[#entries] + 0 > reached - 1 do
    entries[#entries] = nil
    entries[#entries] = nil
  end
  for _, value in ipairs(entriesBetween(key, reached - 1, reached, '0', '-1')) do
    entries[#entries + 1] = value
  end
  return entries, reached
end

-- Shows `visitor` each of those entries until it returns true, for walks that are usually short.
-- Returns false if it gave up after `most` of them, which is a SLICE by default.
local function visit(key, after, upTo, visitor, most)
  local seen, size = 0, 4
  most = most or SLICE
  while seen < most do
    local entries = entriesBetween(key, after, upTo, text(seen), text(size))
    for at = 1, #entries, 2 do
      if visitor(entries[at], entries[at + 1] + 0) then
        return true
      end
    end
    if #entries < 2 * size then
      return true
    end
    seen, size = seen + size, min(4 * size, most - seen - size)
  end
  return false
end

-- Sums the entries from position `first` on that are dated after `after`.
local function sum(entries, first, after)
  local units = 0
  for at = first, #entries, 2 do
    units = entries[at + 1] + 0 > after and units + unitsOf(entries[at]) or units
  end
  return units
end

local function removeAll(key, members)
  for first = 1, #members, SLICE do
    call('ZREM', key, unpack(members, first, min(#members, first + SLICE - 1)))
  end
end

-- Opening a log ---------------------------------------------------------------------------------

local function with(list, item)
  list = list == NONE and {} or list
  list[#list + 1] = item
  return list
end

local function newLog(key)
  return {
    key = key,
    totals = NONE,
    cursors = NONE,
    overrides = NONE,
    -- The members of marks that have ended, for upkeep to remove.
    ended = NONE,
    -- The first read. Its entries start at `firstEntry`, and it lacks none up to `frontEnd`.
    front = NONE,
    firstEntry = 1,
    frontEnd = -1,
    receipts = 0,
    isMarked = false,
    isDue = false,
    -- For each of the policy's windows, the units in use.
    used = { 0 },
    -- Others come when they apply: `block`, `claim`, `lease`, `expiry` and `otherWindow`.
  }
end

local TIMED_MARKS = { block = true, claim = true, lease = true, override = true }

local function readMark(log, member, value)
  local kind, first, second = match(member, '^(%l+):?([^:]*):?(.*)$')
  if TIMED_MARKS[kind] and value <= now then
    log.ended = with(log.ended, member)
    return
  elseif kind == 'total' then
    local from = tonumber(second) or failAsForeign()
    log.totals =
      with(log.totals, { member = member, window = windowOf(first), from = from, units = value })
  elseif kind == 'joined' then
    local began = tonumber(second) or failAsForeign()
    log.cursors = with(log.cursors, { member = member, label = first, began = began, at = value })
  elseif kind == 'receipts' then
    log.receipts = value
  elseif kind == 'override' then
    local limit = tonumber(first) or failAsForeign()
    log.overrides =
      with(log.overrides, { member = member, name = second, limit = limit, ends = value })
  elseif TIMED_MARKS[kind] then
    log[kind] = { member = member, caller = first, ends = value }
  elseif kind == 'format' then
    fail('LATERFORMAT The key is in format ' .. first)
  else
    failAsForeign()
  end
  log.isMarked = true
end

local function expiryOf(key)
  local expiry = call(hasExpireTime and 'PEXPIRETIME' or 'PTTL', key)
  return (hasExpireTime or expiry < 0) and expiry or now + expiry
end

-- A sorted set without totals may be an app's own, or have the marks of format 1 above its entries.
-- A log names its entries with digits, and has an expiry. The original package uses the 13 digits of
-- the date, and sets no expiry if its window is not whole seconds.
local function checkEntries(log)
  local member, date = newestEntry(log.key)
  log.expiry = member and expiryOf(log.key) or -2
  if not member or date < 0 then
    return
  elseif date >= 1e15 then
    fail('OLDFORMAT The key may be in format 1')
  end
  local digits = #(match(member, '^r?(%d+)$') or '')
  if
    log.expiry == -1 and member ~= text(date) or digits ~= 13 and digits ~= 18 and digits ~= 19
  then
    failAsForeign()
  end
  log.newestLength = taggedLength(member)
end

-- Reads a key's marks, and the first of its entries that are dated up to `upTo`.
local function open(key, upTo)
  local log = newLog(key)
  local front =
    redis.pcall('ZRANGEBYSCORE', key, '-inf', text(upTo), 'WITHSCORES', 'LIMIT', '0', FRONT_TEXT)
  if front.err then
    fail(match(front.err, 'WRONGTYPE') and 'OLDFORMAT The key may be in format 2' or front.err)
  elseif #front < 2 * FRONT then
    log.frontEnd = upTo
  elseif front[#front] + 0 < 0 then
    front = call('ZRANGEBYSCORE', key, '-inf', '(0', 'WITHSCORES', 'LIMIT', '0', text(SLICE))
  end
  local at = 1
  while front[at] and front[at + 1] + 0 < 0 do
    readMark(log, front[at], -1 - front[at + 1])
    at = at + 2
  end
  log.front, log.firstEntry = front, at
  if log.totals == NONE then
    checkEntries(log)
  end
  return log
end

-- Changing a log --------------------------------------------------------------------------------

local function markScore(value)
  return text(-1 - max(0, min(value, MOST_UNITS)))
end

-- Never brings the expiry forward, since a longer window or a block may need it.
local function keepUntil(log, date, plainStamp)
  local expiry = log.expiry or expiryOf(log.key)
  local stamp = not log.isMarked and plainStamp or OTHER_STAMP
  if expiry < date or expiry % 1000 ~= stamp then
    log.expiry = stamped(max(ceil(date), expiry), stamp)
    call('PEXPIREAT', log.key, text(log.expiry))
  end
end

-- `old` is the mark that this one replaces, if any.
local function setMark(log, member, value, old)
  call('ZADD', log.key, markScore(value), member)
  if old and old.member ~= member then
    call('ZREM', log.key, old.member)
  end
  for index = #log.ended, 1, -1 do
    if log.ended[index] == member then
      table.remove(log.ended, index)
    end
  end
  log.isMarked = true
end

local function setTimedMark(log, member, ends, old)
  setMark(log, member, ends, old)
  keepUntil(log, ends)
  return { member = member, ends = ends }
end

local function totalFor(log, window)
  for _, total in ipairs(log.totals) do
    if total.window == window then
      return total
    end
  end
end

local function setTotal(log, window, from, units)
  local total, member = totalFor(log, window), format('total:%s:%d', window.label, from)
  setMark(log, member, units, total)
  if not total then
    total = { window = window }
    log.totals = with(log.totals, total)
  end
  total.member, total.from, total.units = member, from, units
end

-- The one way in which units change: the entry `old` gives way to `new`, and either may be nil.
-- Every total that covers their date follows, whichever limiter's it is.
local function replace(log, date, old, new)
  local added = new and { text(date), new } or {}
  local units = (new and unitsOf(new) or 0) - (old and unitsOf(old) or 0)
  for _, total in ipairs(log.totals) do
    if date > total.from and units ~= 0 then
      total.units = total.units + units
      added[#added + 1] = markScore(total.units)
      added[#added + 1] = total.member
    end
  end
  local receipts = (isReceipt(new) and 1 or 0) - (isReceipt(old) and 1 or 0)
  if receipts ~= 0 then
    log.receipts = log.receipts + receipts
    added[#added + 1] = markScore(log.receipts)
    added[#added + 1] = 'receipts'
  end
  if added[1] then
    call('ZADD', log.key, unpack(added))
  end
  if old and old ~= new then
    call('ZREM', log.key, old)
  end
end

-- Counting --------------------------------------------------------------------------------------

local function nearestTotal(log, start)
  local nearest = log.totals[1]
  for _, total in ipairs(log.totals) do
    nearest = math.abs(total.from - start) < math.abs(nearest.from - start) and total or nearest
  end
  return nearest
end

-- Moves a total by up to a SLICE of entries towards `start`. Returns its new `from` and units.
local function moveTotal(log, from, units, start)
  if from < start then
    local entries, reached = slice(log.key, from, start)
    log.isDue = log.isDue or #entries > 2 * MOST_LEFT
    return reached, units - sum(entries, 1, from)
  end
  local rank = max(0, call('ZCOUNT', log.key, '-inf', text(from)) - SLICE)
  local oldest = call('ZRANGE', log.key, text(rank), text(rank), 'WITHSCORES')[2]
  local reached = max(start, min(from, ceil(oldest)) - 1)
  return reached, units + sum(entriesBetween(log.key, reached, from, '0', '-1'), 1, reached)
end

-- The units in a window: its total, less the entries that have left since that was written. A
-- window that is new to the key starts from another's total.
local function count(log, window)
  local start = window.start
  if log.totals == NONE then
    return log.expiry == -2 and 0 or call('ZCOUNT', log.key, format('(%d', start), '+inf')
  end
  local own = totalFor(log, window)
  local total = own or nearestTotal(log, start)
  local from, units = total.from, total.units
  log.isDue = log.isDue or not own or from > start or from < start - SLACK * window.length
  if from <= start and start == log.frontEnd then
    return max(0, units - sum(log.front, log.firstEntry, from))
  end
  while from ~= start do
    if budget <= 0 then
      setTotal(log, window, from, units)
      keepUntil(log, window.ends or now + (1 + SLACK) * window.length)
      fail('AGAIN')
    end
    from, units = moveTotal(log, from, units, start)
  end
  return max(0, units)
end

-- The date up to which no window needs the entries.
local function neededAfter(log, policy)
  local date = policy.start
  for _, total in ipairs(log.totals) do
    local window = total.window
    date = min(date, total.from, window.start, window.ends and now - RESEND_MS or date)
  end
  return date
end

-- Opens a part's key, and counts its policy's windows.
local function read(part, key)
  local policy = part.policy
  local log = open(key, policy.start)
  for index, window in ipairs(policy.windows) do
    log.used[index] = count(log, window)
  end
  local manyLeft = log.front[log.firstEntry + 2 * MOST_LEFT + 1]
  log.isDue = log.isDue
    or log.ended ~= NONE
    or manyLeft and manyLeft + 0 <= neededAfter(log, policy)
  if log.totals == NONE then
    local isMisstamped = hasExpireTime and not log.isMarked and log.expiry % 1000 ~= policy.stamp
    log.isDue = log.isDue or log.expiry < now + policy.length or isMisstamped
    if log.newestLength and log.newestLength ~= policy.rounded then
      log.otherWindow = windowOf(text(log.newestLength))
    end
  end
  return log
end

-- Upkeep ----------------------------------------------------------------------------------------

-- A limiter that still uses a key moves its total on. One that hasn't for this long has no units
-- left in its window.
local function isAbandoned(total)
  local window = total.window
  return now >= (window.ends and window.ends + RESEND_MS or total.from + 2.5 * window.length)
end

-- Writes the totals of the policy's windows as they stand now, and drops those that nobody uses.
local function saveTotals(log, policy)
  local other = log.otherWindow
  local otherUnits = other and count(log, other)
  -- Only a program that knows no totals, such as the original package, sets another expiry. So the
  -- totals are in doubt, and start afresh at the newest entry.
  log.expiry = log.expiry or expiryOf(log.key)
  local isInDoubt = log.totals ~= NONE and math.abs(log.expiry % 1000 - OTHER_STAMP) > 50
  local afresh = isInDoubt and max(now, ceil(select(2, newestEntry(log.key))))
  for index, window in ipairs(policy.windows) do
    setTotal(log, window, afresh or window.start, afresh and 0 or log.used[index])
  end
  if other and not totalFor(log, other) then
    setTotal(log, other, other.start, otherUnits)
    -- Its limiter will take a fresh total to mean that the expiry is fresh too.
    keepUntil(log, now + (1 + SLACK) * other.length)
  end
  for index = #log.totals, 1, -1 do
    local total = log.totals[index]
    if not policy.has[total.window] and (isAbandoned(total) or #log.totals > MOST_TOTALS) then
      log.ended = with(log.ended, table.remove(log.totals, index).member)
    end
  end
end

-- Removes the marks that have ended and the entries that no window needs, and moves the expiry.
local function prune(log, policy)
  local upTo, gone, receipts = neededAfter(log, policy), { unpack(log.ended) }, log.receipts
  local isDone = budget > 0
    and visit(log.key, 0, upTo, function(member, date)
      local hasTotal = log.totals ~= NONE and sub(member, 1, 3) == policy.tag
      if not hasTotal and date + (taggedLength(member) or 0) > now then
        return true
      end
      gone[#gone + 1], receipts = member, receipts - (isReceipt(member) and 1 or 0)
    end)
  for index = #log.cursors, 1, -1 do
    if log.cursors[index].at < upTo and isDone then
      gone[#gone + 1] = table.remove(log.cursors, index).member
    end
  end
  if receipts ~= log.receipts then
    log.receipts = receipts
    setMark(log, 'receipts', receipts)
  end
  keepUntil(log, policy.expiry, isDone and policy.stamp)
  removeAll(log.key, gone)
  log.ended, log.isDue = NONE, false
end

local function upkeep(log, policy)
  if log.totals ~= NONE or log.otherWindow then
    saveTotals(log, policy)
  end
  prune(log, policy)
end

-- What has left a window must not take its total past the numbers that Lua holds exactly.
local function wouldOverflow(log, units)
  for _, total in ipairs(log.totals) do
    if units > MOST_UNITS - total.units then
      return true
    end
  end
  return false
end

-- Cells -----------------------------------------------------------------------------------------

-- Joins neighbouring entries into cells that span at most `width` ms. A cell has the date of its
-- last entry, so units may leave late but never early. Returns the date of the last cell.
local function joinEntries(log, entries, width)
  local cells, cell = {}, nil
  for at = 1, #entries, 2 do
    local member, date = entries[at], ceil(entries[at + 1])
    local kind = byte(member)
    if kind ~= RESERVED or not match(member, ':') then
      if not cell or date > cell.date and date - cell.first > width then
        cell = { first = date, date = date, units = 0, members = {} }
        cells[#cells + 1] = cell
      end
      if kind == CELL then
        cell.first = min(cell.first, cellStart(member) or date)
      end
      cell.date, cell.units = date, cell.units + unitsOf(member)
      cell.members[#cell.members + 1] = member
    end
  end
  local gone = {}
  for _, each in ipairs(cells) do
    local name = format('c%013d:%d', each.first, each.units)
    if each.members[2] or each.members[1] ~= name then
      call('ZADD', log.key, text(each.date), name)
    end
    for _, member in ipairs(each.members) do
      gone[#gone + 1] = member ~= name and member or nil
    end
  end
  removeAll(log.key, gone)
  return cell and cell.date
end

-- Joins a SLICE of the entries that are dated after `total.from` and up to `upTo`.
local function joinStretch(log, total, upTo, width, cells)
  local key, after, cursor = log.key, format('(%d', total.from), nil
  for _, each in ipairs(log.cursors) do
    cursor = each.label == total.window.label and each or cursor
  end
  -- A refund is an entry too, so twice as many are allowed before the first cell is made.
  if call('ZCOUNT', key, after, text(now + LONGEST_LEASE_MS)) <= (cursor and 1 or 2) * cells then
    return
  end
  -- Reservations that were settled late lie behind the cursor. Once there are many, it starts over.
  local goesOn = cursor
    and cursor.at <= upTo
    and call('ZCOUNT', key, after, text(cursor.at)) <= 1.25 * (cells + log.receipts)
  local entries, reached = slice(key, max(total.from, goesOn and cursor.at - 1 or 0), upTo)
  if entries[1] then
    local lastCell = joinEntries(log, entries, width)
    -- The last cell may take in more, so the next join starts at it.
    local at = reached == upTo and lastCell or min(upTo, reached + 1)
    setMark(log, cursor and cursor.member or format('joined:%s:%d', total.window.label, now), at)
  end
end

-- The totals cut a log into stretches, and no cell spans two of them. A stretch has cells as fine as
-- the shortest window that counts it needs.
local function joinIntoCells(log, cells)
  local totals, shortest = log.totals, math.huge
  table.sort(totals, function(a, b)
    return a.from < b.from
  end)
  for index, total in ipairs(totals) do
    local upTo = min(now - RESEND_MS, totals[index + 1] and totals[index + 1].from or now)
    shortest = min(shortest, total.window.length)
    if upTo > total.from and budget > 0 then
      joinStretch(log, total, upTo, floor(shortest / cells), cells)
    end
  end
end

local function boundLength(log, cells)
  if isTurnToJoin() and log.totals ~= NONE and call('ZCARD', log.key) > cells then
    joinIntoCells(log, cells)
  end
end

-- Whether a copy of the step, sent at its `since`, may have left an entry that has lost its name.
local function mayHaveForgotten(log, step)
  if step.since == 0 or step.since > now - RESEND_MS then
    return false
  end
  local hasForgotten = false
  for _, total in ipairs(log.totals) do
    local start = total.window.ends and total.window.start
    hasForgotten = hasForgotten or start and step.since <= start and start <= now - RESEND_MS
  end
  return hasForgotten
    or log.cursors[1]
      and not (visit(log.key, step.since - 1, now - RESEND_MS, function(member)
        hasForgotten = cellStart(member) ~= nil
        return hasForgotten
      end) and not hasForgotten)
end

-- Deciding --------------------------------------------------------------------------------------

-- An override without a name is for a policy that has only one limit.
local function limitOf(part, index)
  local policy = part.policy
  for _, override in ipairs(part.log.overrides) do
    if override.name == policy.names[index] or override.name == '' and not policy.limits[2] then
      return override.limit
    end
  end
  return policy.limits[index]
end

local function claimAgainst(part, step)
  local claim = step.waits and part.log.claim
  return claim and claim.caller ~= part.policy.caller and claim
end

-- How many calls of this cost fit now.
local function fitting(part, step, cost)
  if part.log.block or claimAgainst(part, step) then
    return 0
  end
  local calls = math.huge
  for index = 1, #part.policy.limits do
    local limit = limitOf(part, index)
    local free = limit - (step.verb == 'spare' and ceil(limit / 4) or 0) - part.log.used[index]
    calls = min(calls, (free - math.fmod(free, cost)) / cost)
  end
  return max(0, calls)
end

-- When so many of a window's units will have left. Past a SLICE of admissions, each of which may
-- have a refund, it is when all have.
local function whenFreed(log, window, units)
  if window.ends then
    return window.ends
  end
  local last = now
  -- A refund sorts before the other entries of its date, so the walk never stops too early.
  local isExact = visit(log.key, window.start, nil, function(member, date)
    units, last = units - unitsOf(member), date
    return units <= 0
  end, 2 * SLICE)
  return leavesAt(window, ceil(isExact and last or select(2, newestEntry(log.key))))
end

-- A verdict has its calls, their outcome, their date and the block's end. Then come each window's
-- units in use and when it has room, and under an override, its end and each window's limit.
-- `charged` is how many of the calls' units are in the log already.
local function verdictOf(part, calls, outcome, date, charged)
  local log, windows = part.log, #part.policy.limits
  local verdict = { calls, outcome, date, outcome == DENIED and log.block and log.block.ends or 0 }
  for index = 1, windows do
    verdict[3 + 2 * index], verdict[4 + 2 * index] = exact(max(0, log.used[index] - charged)), now
  end
  if log.overrides[1] and part.policy.names[1] then
    verdict[#verdict + 1] = log.overrides[1].ends
    for index = 1, windows do
      verdict[#verdict + 1] = exact(limitOf(part, index))
    end
  end
  return verdict
end

-- The verdict on calls that are not charged, and when their cost will fit, unless it never will.
local function weigh(part, calls, outcome, cost)
  local log, verdict, opensAt = part.log, verdictOf(part, calls, outcome, now, 0), now
  for index = 1, outcome == DENIED and #part.policy.limits or 0 do
    local window, limit, roomAt = part.policy.windows[index], limitOf(part, index), now
    if cost > limit then
      opensAt, roomAt = nil, window.ends or now + window.length
    elseif cost > limit - log.used[index] then
      roomAt = whenFreed(log, window, log.used[index] - (limit - cost))
    end
    -- From the override's end, the usual limit decides.
    local override, usual = log.overrides[1], part.policy.limits[index]
    if override and (cost > limit or roomAt >= override.ends) and cost <= usual then
      local excess = log.used[index] - (usual - cost)
      roomAt = max(override.ends, excess > 0 and whenFreed(log, window, excess) or now)
    end
    opensAt, verdict[4 + 2 * index] = opensAt and max(opensAt, roomAt), roomAt
  end
  return verdict, opensAt
end

-- Only a lease is dated ahead. After the clock has stepped back, later dates would keep the key
-- shut until it had caught up. Returns whether it moved any.
local function correctDates(log, policy)
  local longest = policy.length
  for _, total in ipairs(log.totals) do
    longest = max(longest, total.window.length)
  end
  local latest = now + min(floor(longest / 10), LONGEST_LEASE_MS) + 2
  local entries = entriesBetween(log.key, latest, nil, '0', text(SLICE / 4))
  for at = 1, #entries, 2 do
    call('ZADD', log.key, text(latest), entries[at])
  end
  -- A total that no longer covers them is from before the step too, and is counted afresh.
  for _, total in ipairs(entries[1] and log.totals or NONE) do
    if total.from >= latest then
      setTotal(log, total.window, max(total.from, select(2, newestEntry(log.key))), 0)
    end
  end
  return entries[1] ~= nil
end

local function deny(part, step, calls)
  local log, policy = part.log, part.policy
  local verdict, opensAt = weigh(part, calls, DENIED, part.amount)
  local isFull = opensAt and opensAt > now
  if isFull and log.isDue then
    upkeep(log, policy)
  end
  if isFull and policy.ahead == 0 and correctDates(log, policy) then
    verdict = weigh(part, calls, DENIED, part.amount)
  end
  local claim = claimAgainst(part, step)
  if claim then
    verdict[6] = max(verdict[6], claim.ends)
  elseif isFull and not log.block and step.verb == 'claim' then
    -- A waiter that needs many units at once would starve among those that need few.
    local longest = policy.ahead > 0 and LONGEST_CLAIM_OF_HOLDS_MS or LONGEST_CLAIM_MS
    local ends = min(opensAt, now + longest) + CLAIM_GRACE_MS
    setTimedMark(log, 'claim:' .. policy.caller, ends, log.claim)
  elseif isFull and not log.block and step.verb == 'take' and policy.blockMs > 0 then
    -- Another caller's lease may hold units that nobody will use, which is no fault of this one.
    if not log.lease or log.lease.caller == policy.caller then
      log.block = setTimedMark(log, 'block', now + policy.blockMs)
      verdict[4] = log.block.ends
    end
  end
  return verdict
end

-- Admitting -------------------------------------------------------------------------------------

-- A lease is dated at its end, so that each unit counts for a whole window after it was spent. It
-- ends with its period or its override at the latest.
local function dateFor(part, step)
  local date = now + part.policy.ahead
  if step.verb == 'lease' then
    local override = part.log.overrides[1]
    date = min(now + step.extra[1], part.policy.ends - 1, override and override.ends or math.huge)
  end
  return date
end

-- Adds `calls` entries of so many units, with the upkeep that is due.
local function add(part, step, offset, calls, units, date)
  local log, policy, name = part.log, part.policy, nameOf(part, step, offset)
  local member = memberFor(name, units)
  local isSimple = member == name and date == now and policy.mayBePlain and not log.otherWindow
  local needsTotals = log.totals ~= NONE
    or not isSimple
    or log.used[policy.longest] >= 2 * policy.cells
  local isDue = log.isDue or needsTotals and log.totals == NONE or wouldOverflow(log, calls * units)
  if isDue and needsTotals then
    saveTotals(log, policy)
  end
  replace(log, date, nil, member)
  for nth = 1, calls - 1 do
    replace(log, date, nil, memberFor(nameOf(part, step, offset + nth), units))
  end
  for index = 1, #policy.windows do
    log.used[index] = log.used[index] + calls * units
  end
  if isDue then
    prune(log, policy)
  end
  boundLength(log, policy.cells)
end

-- Calls that are admitted together can share an entry, but that makes a plain key need totals.
local function mayShareEntry(part, calls)
  local isWorthIt = calls >= 32 and part.policy.limits[part.policy.longest] > 1000
  return calls > 1 and (part.log.totals ~= NONE or not part.mayBePlain or isWorthIt)
end

local function admit(part, step, offset, calls)
  local log, policy, date = part.log, part.policy, dateFor(part, step)
  local isShared = calls == step.calls and mayShareEntry(part, calls)
  local outcome = isShared and ALLOWED_AS_ONE or ALLOWED
  local verdict = verdictOf(part, calls, outcome, date - policy.ahead, 0)
  add(part, step, offset, isShared and 1 or calls, part.amount * (isShared and calls or 1), date)
  if step.verb == 'lease' then
    local old = log.lease
    local caller = old and old.caller ~= policy.caller and 'several' or policy.caller
    -- The mark outlasts the lease by as long again, until its unused units are back.
    setMark(log, 'lease:' .. caller, max(old and old.ends or 0, date + step.extra[1]), old)
    keepUntil(log, date + policy.length)
  elseif step.waits and log.claim then
    call('ZREM', log.key, log.claim.member)
  end
  return verdict
end

-- What an earlier copy of the step admitted: how many calls, when, and with which outcome.
local function recall(part, step)
  local function find(offset, units)
    return dateOf(part.log.key, memberFor(nameOf(part, step, offset), units))
  end
  if part.log.expiry == -2 then
    return nil
  end
  local date = find(0, part.amount)
  if not date then
    date = step.calls > 1 and find(0, step.calls * part.amount)
    return date and step.calls, date, ALLOWED_AS_ONE
  end
  local calls = 1
  while calls < step.calls and find(calls, part.amount) do
    calls = calls + 1
  end
  return calls, date, ALLOWED
end

-- Verbs -----------------------------------------------------------------------------------------

-- Each takes a step whose parts have their keys, and sets every part's `answer`.
local verbs = {}

local function readAll(step)
  for _, part in ipairs(step.parts) do
    part.log = read(part, part.key)
  end
end

-- Charges every part or none. A step with one part may be a run of calls, which are taken in order.
function verbs.take(step)
  readAll(step)
  local parts, fit, repeats, date, outcome = step.parts, step.calls, nil, nil, nil
  for _, part in ipairs(parts) do
    fit = min(fit, fitting(part, step, part.amount))
    if not repeats then
      repeats, date, outcome = recall(part, step)
      date = date and date - part.policy.ahead
    end
  end
  for _, part in ipairs(repeats and NONE or parts) do
    local log, opensReceipt = part.log, step.reserves or part.policy.ahead > 0
    if mayHaveForgotten(log, step) then
      fail('UNSURE')
    elseif fit > 0 and opensReceipt and log.receipts >= MOST_RECEIPTS then
      upkeep(log, part.policy)
      local isFull = log.receipts >= MOST_RECEIPTS
      fail(isFull and budget > 0 and 'RECEIPTSFULL The key has too many' or 'AGAIN')
    end
  end
  repeats = repeats or 0
  fit = min(fit, step.calls - repeats)
  for _, part in ipairs(parts) do
    local verdicts, refused = {}, step.calls - repeats - fit
    verdicts[1] = repeats > 0 and verdictOf(part, repeats, outcome, date, repeats * part.amount)
      or nil
    verdicts[#verdicts + 1] = fit > 0 and admit(part, step, repeats, fit) or nil
    verdicts[#verdicts + 1] = refused > 0 and deny(part, step, refused) or nil
    -- The usual answer is just the units that were in use.
    local first = verdicts[1]
    local isUsual = fit == step.calls and #first == 6 and first[2] == ALLOWED and first[3] == now
    part.answer = isUsual and type(first[5]) == 'number' and first[5] or verdicts
  end
end

-- These differ from `take` only where the rules above name them. None starts a block.
verbs.wait, verbs.claim, verbs.lease = verbs.take, verbs.take, verbs.take
verbs.try, verbs.spare = verbs.take, verbs.take

local function peek(part, step, cost)
  return { (weigh(part, 1, fitting(part, step, cost) > 0 and ALLOWED or DENIED, cost)) }
end

function verbs.peek(step)
  readAll(step)
  for _, part in ipairs(step.parts) do
    part.answer = peek(part, step, part.amount)
  end
end

-- The latest period of about this one's length that the key was charged in. If that is over, it is
-- one that starts at its end, since the given one may reach back into it.
local function storedPeriod(log, period)
  local latest, following
  for _, total in ipairs(log.totals) do
    local window = total.window
    local isAlike = math.abs(window.length - period.length) < period.length / 8
    if window.ends and total.from == window.start and isAlike then
      if window.ends > now then
        latest = latest and latest.start > window.start and latest or window
      elseif window.ends > period.start + 1 then
        following = windowOf(format('%d-%d', window.ends, window.ends + period.length))
      end
    end
  end
  return latest or following
end

-- As `peek`, for a caller that doesn't know the key's anchor. In place of when a period has room, it
-- says when that ends.
function verbs.survey(step)
  local part, given = step.parts[1], step.parts[1].policy
  local log, windows = given.ends < math.huge and open(part.key, 0), {}
  for index, window in ipairs(given.windows) do
    windows[index] = window.ends and storedPeriod(log, window) or window
  end
  local own = { policy = setmetatable({ windows = windows }, { __index = given }), amount = 1 }
  own.log = read(own, part.key)
  part.answer = peek(own, step, 1)
  for index = 1, #given.limits do
    part.answer[1][4 + 2 * index] = windows[index].ends or part.answer[1][4 + 2 * index]
  end
end

-- As `peek`, but in place of when a window has room, it says when its units next fall.
function verbs.usage(step)
  readAll(step)
  for _, part in ipairs(step.parts) do
    local log = part.log
    local verdict = verdictOf(part, 1, log.block and DENIED or ALLOWED, now, 0)
    for index = 1, #part.policy.limits do
      verdict[4 + 2 * index] = log.used[index] > 0 and whenFreed(log, part.policy.windows[index], 1)
        or now
    end
    part.answer = { verdict }
  end
end

-- Records units that were already spent, whatever the limits, and answers as a `peek` of one unit.
-- A charge may be sent again long after its first copy, and is not risked twice.
function verbs.charge(step)
  readAll(step)
  for _, part in ipairs(step.parts) do
    local log, policy = part.log, part.policy
    local units = min(part.amount, MOST_UNITS - max(unpack(log.used)))
    local isTooLate = step.since > 0 and step.since <= now - max(policy.length, RESEND_MS)
    if units > 0 and not (isTooLate or recall(part, step)) then
      if mayHaveForgotten(log, step) then
        fail('UNSURE')
      end
      add(part, step, 0, 1, units, now)
    end
    part.answer = peek(part, step, 1)
  end
end

-- The other verbs have one part, and most answer whether there was something to change.
local function changeVerb(change)
  return function(step)
    local part = step.parts[1]
    local answer = change(open(part.key, 0), part, step)
    part.answer = type(answer) == 'table' and answer or answer and 1 or 0
  end
end

-- A period's bounds come with a decision, so a change goes by those that the key has a total for.
local function stillCounts(log, policy, date)
  local counts = date > policy.slidingStart
  for _, total in ipairs(policy.ends < math.huge and log.totals or NONE) do
    counts = counts or total.window.ends and total.window.ends > now and date > total.window.start
  end
  return counts
end

-- The member and the date of an open reservation. Its receipt says what it reserved. If it holds
-- another amount, or the receipt doesn't say, an entry of no units points to its date.
local function findReceipt(log, name, reserved)
  local member = memberFor(name, reserved)
  local date = reserved > 0 and dateOf(log.key, member)
  if date then
    return member, date
  end
  date = dateOf(log.key, name .. ':0')
  local entries = date and entriesBetween(log.key, date - 1, date, '0', '-1') or NONE
  for at = 1, #entries, 2 do
    if sub(entries[at], 1, #name + 1) == name .. ':' and isReceipt(entries[at]) then
      return entries[at], date, name .. ':0'
    end
  end
end

-- The id is the reservation's, and the amount its real cost, or -1 if it keeps what it holds. Extra:
-- what it reserved.
verbs.settle = changeVerb(function(log, part, step)
  local member, date, pointer = findReceipt(log, step.id, step.extra[1] + 0)
  if not member or not stillCounts(log, part.policy, date) then
    return false
  end
  local held = unitsOf(member)
  local cost = part.amount < 0 and held or part.amount
  if wouldOverflow(log, cost - held) then
    log = read(part, log.key)
    saveTotals(log, part.policy)
    keepUntil(log, part.policy.expiry)
  end
  for _, total in ipairs(log.totals) do
    cost = date > total.from and min(cost, held + (MOST_UNITS - total.units)) or cost
  end
  replace(log, date, member, cost > 0 and settledMember(part, step, cost) or nil)
  removeAll(log.key, { pointer })
  boundLength(log, part.policy.cells)
  return true
end)

-- The id and the amount are the hold's. One that has lapsed stays so, since its slot may be taken.
verbs.renew = changeVerb(function(log, part, step)
  local member, date = findReceipt(log, step.id, part.amount)
  if not member or date <= now then
    return false
  end
  local lapses = max(date, now + part.policy.ahead)
  call('ZADD', log.key, text(lapses), member)
  -- The total tells other timeouts that this one is still in use.
  local total = totalFor(log, part.policy.windows[1])
  if not total or total.from < now - SLACK * part.policy.ahead then
    upkeep(read(part, log.key), part.policy)
  end
  return true
end)

local function refundReservation(log, name, reserved, units)
  local member, date, pointer = findReceipt(log, name, reserved)
  if member and unitsOf(member) > units then
    replace(log, date, nil, name .. ':0')
    replace(log, date, member, memberFor(name, unitsOf(member) - units))
  elseif member then
    replace(log, date, member, nil)
    removeAll(log.key, { pointer })
  end
  return member ~= nil
end

local function refundFromCell(log, step, date, units)
  local found, last
  visit(log.key, date - 1, now - RESEND_MS, function(member, at)
    found, last = cellStart(member) and member, at
    return found
  end)
  if not found or cellStart(found) > date or unitsOf(found) < units then
    return false
  end
  -- A copy that ran before the key had cells left no lasting sign of itself.
  for _, cursor in ipairs(log.cursors) do
    if step.since <= cursor.began then
      fail('UNSURE')
    end
  end
  replace(log, last, found, format('c%013d:%d', cellStart(found), unitsOf(found) - units))
  return true
end

-- Extra: the admission's id, the units and the date of its entry.
verbs.refund = changeVerb(function(log, part, step)
  local id, held, date = step.extra[1], step.extra[2] + 0, step.extra[3] + 0
  local refund, sign = format('-%s:%d', step.id, -part.amount), format('-%s:0', step.id)
  if not stillCounts(log, part.policy, date) then
    return false
  elseif log.totals ~= NONE and (dateOf(log.key, refund) or dateOf(log.key, sign)) then
    return true
  elseif mayHaveForgotten(log, step) then
    fail('UNSURE')
  end
  local member = memberFor(part.policy.tag .. sub(id, -15), held)
  local isMade, needsSign = true, true
  if sub(id, 1, 1) == 'r' then
    isMade = refundReservation(log, id, held, part.amount)
  elseif not dateOf(log.key, member) then
    isMade = log.cursors[1] and refundFromCell(log, step, date, part.amount)
  elseif log.totals == NONE then
    -- A full Redis lets a script write freely once it has removed something, so this writes first.
    call('ZADD', log.key, 'XX', text(date), member)
    replace(log, date, member, nil)
    needsSign = false
  else
    replace(log, dateOf(log.key, member), nil, refund)
    needsSign = log.cursors[1] ~= nil
  end
  -- An entry of no units, dated now, lets a repeat know that the refund was made.
  if isMade and needsSign then
    replace(log, now, nil, sign)
    boundLength(log, part.policy.cells)
  end
  return isMade
end)

-- A copy that is sent again finds the block that the first one made, and leaves it.
verbs.block = changeVerb(function(log, part, step)
  if
    log.block and log.block.ends >= min(now, step.since > 0 and step.since or now) + part.amount
  then
    return false
  end
  return setTimedMark(log, 'block', now + part.amount) and true
end)

verbs.unblock = changeVerb(function(log)
  return log.block and call('ZREM', log.key, 'block') == 1
end)

-- Extra: names and limits in turn. With none, it ends the override.
verbs.override = changeVerb(function(log, part, step)
  local kept, gone = {}, {}
  for at = 1, #step.extra, 2 do
    local member = format('override:%s:%s', step.extra[at + 1], step.extra[at])
    kept[member] = setTimedMark(log, member, now + part.amount)
  end
  for _, override in ipairs(log.overrides) do
    gone[#gone + 1] = not kept[override.member] and override.member or nil
  end
  removeAll(log.key, gone)
  return step.extra[1] ~= nil or gone[1] ~= nil
end)

-- Forgets all but an override. A long log is freed in the background, or else a SLICE at a time.
verbs.reset = changeVerb(function(log)
  local key, kept = log.key, {}
  if not log.overrides[1] and type(redis.pcall('UNLINK', key)) == 'number' then
    return log.expiry ~= -2
  end
  local entries = budget > 0 and entriesBetween(key, 0, nil, '0', text(SLICE)) or fail('AGAIN')
  local gone = {}
  for at = 1, #entries, 2 do
    gone[#gone + 1] = entries[at]
    log.receipts = log.receipts - (isReceipt(entries[at]) and 1 or 0)
  end
  if #gone == SLICE then
    for _, total in ipairs(log.totals) do
      setMark(log, total.member, total.units - sum(entries, 1, total.from))
    end
    if log.totals ~= NONE then
      setMark(log, 'receipts', log.receipts)
    end
    removeAll(key, gone)
    budget = 0
    fail('AGAIN')
  end
  for _, override in ipairs(log.overrides) do
    kept[override.member] = true
  end
  for _, member in ipairs(call('ZRANGEBYSCORE', key, '-inf', '0')) do
    gone[#gone + 1] = not kept[member] and member or nil
  end
  removeAll(key, gone)
  return gone[1] ~= nil
end)

-- Shows a log to someone who knows no policy, from the date that is the part's amount. It answers
-- with the date to go on from or 0, the ends of the block and of the override, the override's names
-- and limits, and each entry's date, units, and 1 if it has an open receipt.
verbs.history = changeVerb(function(log, part)
  if budget <= 0 then
    fail('AGAIN')
  end
  local entries, reached = slice(log.key, part.amount, nil)
  local limits, rows, override = {}, {}, log.overrides[1]
  for _, each in ipairs(log.overrides) do
    limits[#limits + 1] = each.name
    limits[#limits + 1] = exact(each.limit)
  end
  for at = 1, #entries, 2 do
    rows[#rows + 1] = ceil(entries[at + 1])
    rows[#rows + 1] = text(unitsOf(entries[at]))
    rows[#rows + 1] = isReceipt(entries[at]) and 1 or 0
  end
  return {
    reached or 0,
    log.block and log.block.ends or 0,
    override and override.ends or 0,
    limits,
    rows,
  }
end)

-- Fails unless the server would take a decision's writes, and changes nothing. It answers with the
-- eviction policy and with '1' on a cluster, or with '' where INFO is not allowed.
function verbs.probe(step)
  local part = step.parts[1]
  local size = redis.pcall('ZCARD', part.key)
  if type(size) == 'number' then
    call('ZADD', part.key, 'XX', 'INCR', '0', '')
  end
  if size == 0 then
    call('PEXPIREAT', part.key, text(now))
  end
  local function info(section, field)
    local report = redis.pcall('INFO', section)
    return type(report) == 'string' and match(report, field .. ':([%w.-]+)') or ''
  end
  part.answer = { info('memory', 'maxmemory_policy'), info('cluster', 'cluster_enabled') }
end

-- The steps that are left -----------------------------------------------------------------------

while needsRules do
  for _, part in ipairs(current.parts) do
    part.glanced = false
  end
  local succeeded, failure = false, 'AGAIN'
  if budget >= -SLICE then
    succeeded, failure = pcall(verbs[current.verb], current)
  end
  finishStep(current.parts, not succeeded and failure)
  needsRules = takeShortCuts()
end

for key, policy in pairs(longLogs) do
  -- Every step has its answer, so a failure here must not take the reply's place.
  pcall(function()
    if budget > 0 and call('ZCARD', key) > policy.cells then
      joinIntoCells(open(key, 0), policy.cells)
    end
  end)
end
return reply
