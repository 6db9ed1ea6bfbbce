-- The common case: one window, a key with no marks, and calls of cost 1 that all fit.

local finished = true
do
  local retention, ownLimit, nextStep = ARGV[2] + 0, ARGV[6] + 0, firstStep
  local nowText, stamp = format('%d', now), stampFor(retention)
  local isTake, cost, limit, calls, member, windowStart, keysLeftOver

  for index = 1, #KEYS do
    -- #include common/next_step.lua
    local key, answer = KEYS[index], false
    if isTake and cost == 1 and not (keysLeftOver and keysLeftOver[key]) then
      local expiry = call(hasExpireTime and 'PEXPIRETIME' or 'PTTL', key)
      local stamped = hasExpireTime and (expiry == stamp or expiry == stamp + 2)
      local used
      if expiry == -2 then
        used = 0
      elseif stamped or try('ZCOUNT', key, FROM_MARKS, '+inf') == 0 then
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
          if hasExpireTime or expiry < now + retention or expiry > stamp + 2 then
            local pruned = expiry == -2 or prune(key, '0', format('%d', now - retention), calls)
            -- A later expiry is that of a limiter with a longer window.
            if expiry < stamp then
              call('PEXPIREAT', key, format('%d', pruned and stamp or stamp + 3))
            end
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
