-- The common case: a key with no marks, and calls of cost 1 that all fit.

local finished = true
do
  local retention, nextStep = ARGV[2] + 0, firstStep
  -- #include sorted_set/stamp.lua
  local nowText, hasExpireTime = format('%d', now), redis.REDIS_VERSION_NUM -- both came in 7.0
  -- Moving a key to another node shifts its expiry, which may then look like a stamp.
  local countsBySize = not onCluster and phase > 0 and ARGV[5] == ARGV[2]
  local isTake, cost, limit, calls, member, ownLimit, limitsAt, limitsStep
  local windowStart, otherStarts, keysLeftOver

  for index = 1, #KEYS do
    -- #include common/next_step.lua
    local key, answer = KEYS[index], false
    if isTake and cost == 1 and not (keysLeftOver and keysLeftOver[key]) then
      local expiry = call(hasExpireTime and 'PEXPIRETIME' or 'PTTL', key)
      local renews = not (hasExpireTime and (expiry == stamp or expiry == stamp + 2))
      local ageing, used, isPutOff = 0
      if expiry == -2 then
        used = 0
      elseif countsBySize and not renews and expiry ~= stamp then
        used = try('ZCARD', key)
      elseif not (renews or onCluster) or try('ZCOUNT', key, '1e15', '+inf') == 0 then
        windowStart = windowStart or format('(%d', now - ARGV[5])
        used = try('ZCOUNT', key, windowStart, '+inf')
        if not hasExpireTime and expiry >= 0 then
          expiry = now + expiry
          renews = expiry < now + retention or expiry > stamp + 2
        end
        if renews then
          ageing = call('ZCOUNT', key, '0', format('(%d', periodEnd - retention))
          local stale = ageing > 16 and call('ZCOUNT', key, '0', format('%d', now - retention)) or 0
          -- A long backlog is pruned in slices, by the second pass. A shorter one can wait its turn.
          used, isPutOff = stale <= MOST_REMOVALS and used, stale > removalsLeft
          removalsLeft = isPutOff and removalsLeft or removalsLeft - stale
        end
      end

      answer = type(used) == 'number' and used + calls <= limit and used
      if windowCount > 1 and answer then
        -- #include sorted_set/other_windows.lua
      end

      if answer then
        local added
        if calls == 1 then
          added = try('ZADD', key, 'NX', nowText, member)
        else
          local entries, high, low = {}, sub(member, 1, -10) + 0, sub(member, -9) + 0
          for offset = 0, calls - 1 do
            local rest = (low + offset) % 1e9
            entries[2 * offset + 1] = nowText
            entries[2 * offset + 2] = format('%d%09d', high + (low + offset - rest) / 1e9, rest)
          end
          added = try('ZADD', key, 'NX', unpack(entries))
        end
        -- Fewer means that the step was sent before. The second pass sorts that out.
        answer = added == calls and answer

        if renews and type(added) == 'number' then
          if ageing > 0 and not isPutOff then
            call('ZREMRANGEBYSCORE', key, '0', format('%d', now - retention))
          end
          -- A later expiry is that of a limiter with a longer window.
          if expiry < stamp + period then
            local note = isPutOff and 3 or phase > 0 and ageing == 0 and 2 or 0
            call('PEXPIREAT', key, format('%d', stamp + note))
          end
        end
      end
    end

    reply[index + 1] = answer
    if not answer then
      finished, keysLeftOver = false, keysLeftOver or {}
      keysLeftOver[key] = true
    end
  end
end

if finished then
  return reply
end
