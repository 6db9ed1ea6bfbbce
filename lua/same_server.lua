-- Finds out whether keys are on one server. A sharding proxy runs a script where its first key is,
-- so a marker that is set under one first key is then missing under others.
--
-- KEYS: any key, then the marker. ARGV: 'set' and a deadline, 'find', or 'delete'.

local marker = KEYS[#KEYS]
if ARGV[1] == 'find' then
  return redis.call('ZCARD', marker)
elseif ARGV[1] == 'delete' then
  return redis.call('DEL', marker)
end

local time = redis.call('TIME')
if time[1] * 1000 + time[2] / 1000 >= tonumber(ARGV[2]) then
  return 0
end
redis.call('ZADD', marker, '0', '0')
return redis.call('PEXPIREAT', marker, string.format('%d', ARGV[2] + 10000))
