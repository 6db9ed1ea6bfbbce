-- Everything that the first pass left: reads the steps, runs them, and saves the logs.

-- #include common/logs.lua
-- #include common/rules.lua
-- #include common/probe.lua

-- Reads a retention, a block duration and the windows. Returns the position after them too.
local function readPolicy(storage, position)
  local policy = {
    storage = storage,
    retention = ARGV[position] + 0,
    blockDuration = ARGV[position + 1] + 0,
    windows = {},
    limits = {},
    longest = 0,
  }
  for window = 1, ARGV[position + 2] + 0 do
    policy.windows[window] = ARGV[position + 1 + 2 * window] + 0
    policy.limits[window] = ARGV[position + 2 + 2 * window] + 0
    policy.longest = max(policy.longest, policy.windows[window])
  end
  return policy, position + 3 + 2 * #policy.windows
end

local policies = { [0] = (readPolicy(STORAGE, 2)) }

-- Calls that were all admitted now, in one window, are answered with the units in use before them.
local function shorten(verdicts)
  local verdict = verdicts[1]
  local isSimple = #verdicts == 1 and #verdict == 6 and verdict[2] == 1 and verdict[AT] == now
  return isSimple and type(verdict[5]) == 'number' and verdict[5] or verdicts
end

local function newStep(verb, member)
  local writer, counter = partsOf(member)
  return { verb = verb, member = member, offset = 0, writer = writer, counter = counter }
end

-- What the last such step asked. One step often serves many keys.
local asked = { parts = { {} } }

local function runDecision(key, name, position)
  local part, policy = asked.parts[1], policies[0]
  if position ~= asked.position then
    asked.position, part.policy, part.cost, part.limits = position, policy, 1, policy.limits
    if stepLengths[name] then
      part.cost, part.limits = ARGV[position + 1] + 0, {}
      for window = 1, windowCount do
        part.limits[window] = ARGV[position + 1 + window] + 0
      end
    end
    if not stepLengths[name] then
      asked.step, asked.calls = newStep('take', name), 1
    elseif name ~= 'peek' then
      asked.step, asked.calls =
        newStep(name, ARGV[position + windowCount + 3]), ARGV[position + windowCount + 2] + 0
    end
  end
  part.log = open(key, policy)
  if name == 'peek' then
    return { peek(part) }
  end
  local verdicts, step, calls = {}, asked.step, asked.calls
  step.offset = 0
  while step.offset < calls do
    local decided = decide(asked.parts, step, calls - step.offset)
    step.offset, verdicts[#verdicts + 1] = step.offset + decided, part.verdict
  end
  return name == 'share' and verdicts or shorten(verdicts)
end

-- Runs a step that has one key, and returns its answer.
local function runStep(key, position)
  local name = ARGV[position]
  if name == 'take' or not stepLengths[name] then
    return runDecision(key, name, position)
  end
  local function number(offset)
    return ARGV[position + offset] + 0
  end
  if name == 'probe' then
    return probe(key)
  elseif name == 'reset' or name == 'clear' then
    return delete(key, policies[0], name == 'clear')
  elseif name == 'refund' then
    return giveBack(open(key, policies[0]), { admission = ARGV[position + 1], keep = number(2) })
  elseif name == 'giveback' then
    local refund = newStep(name, ARGV[position + 2])
    refund.admission, refund.at, refund.seen = ARGV[position + 3], number(4), number(5)
    refund.units, refund.keep, refund.firstSent = number(6), number(7), number(8)
    return giveBack(open(key, policies[number(1)]), refund)
  elseif name == 'settle' then
    local log = open(key, policies[number(1)])
    return settle(log, 'r' .. ARGV[position + 2], tonumber(ARGV[position + 3]))
  elseif name == 'block' then
    return block(open(key, policies[number(1)]), number(2), number(3))
  elseif name == 'unblock' then
    return unblock(open(key, policies[number(1)]))
  end
  return runDecision(key, name, position)
end

local function failure(thrown)
  return { 'error', type(thrown) == 'table' and thrown.err or thrown }
end

-- Runs one call of an `all` step, whose keys follow `before` others.
local function runCall(parts, step, before)
  for index, part in ipairs(parts) do
    part.log = open(KEYS[before + index], part.policy)
  end
  if step.verb ~= 'peek' then
    decide(parts, step, 1)
  end
  for index, part in ipairs(parts) do
    reply[before + index + 1] = step.verb == 'peek' and { peek(part) } or shorten({ part.verdict })
  end
end

-- Returns the number of keys that are done, and the position of the next step.
local function runAll(done, position)
  local step, parts = newStep(ARGV[position + 1], ARGV[position + 3]), {}
  for index = 1, ARGV[position + 4] + 0 do
    local policy, cost =
      policies[ARGV[position + 3 + 2 * index] + 0], ARGV[position + 4 + 2 * index]
    parts[index] = { policy = policy, cost = cost + 0, limits = policy.limits }
  end
  for offset = 0, ARGV[position + 2] - 1 do
    step.offset = offset
    local ok, thrown = pcall(runCall, parts, step, done)
    for index = done + 1, ok and 0 or done + #parts do
      reply[index + 1] = failure(thrown)
      if logs[KEYS[index]] then
        remember(logs[KEYS[index]], step, 1, false)
      end
    end
    done = done + #parts
  end
  return done, position + 5 + 2 * #parts
end

-- Nothing is rolled back, so one key's error must not take the others' answers with it.
local done, position, lastStep = 0, firstStep, nil
while done < #KEYS do
  local name = ARGV[position]
  if name == 'policy' then
    policies[#policies + 1], position = readPolicy(ARGV[position + 1], position + 2)
  elseif name == 'all' then
    done, position = runAll(done, position)
  else
    if name then
      lastStep, position = position, position + (stepLengths[name] or 1)
    end
    done = done + 1
    if not reply[done + 1] then
      local ok, answer = pcall(runStep, KEYS[done], lastStep)
      reply[done + 1] = ok and answer or failure(answer)
    end
  end
end

local failures = nil
for key, log in pairs(logs) do
  if log.changed then
    local ok, thrown = pcall(log.format.save, log)
    if not ok then
      failures = failures or {}
      failures[key] = failure(thrown)
    end
  end
end
for index = 1, failures and #KEYS or 0 do
  reply[index + 1] = failures[KEYS[index]] or reply[index + 1]
end
return reply
