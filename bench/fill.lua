-- Writes admissions `first` to `last` of a log of `count`, one a millisecond, in stored format 1.
-- With `halved`, every odd one has been wholly refunded.
local key, start, first, last, count = KEYS[1], ARGV[1] + 0, ARGV[2] + 0, ARGV[3] + 0, ARGV[4] + 0
local extra, halved = ARGV[5] - 1, ARGV[6] == 'true'
local format = string.format

for number = first, last do
  local member, refunded = format('3%018d', number), halved and number % 2 == 1
  if not refunded then
    redis.call('ZADD', key, format('%d', start + number), member)
  end
  if extra > 0 then
    local refunds, lastRefunded = 0, 0
    if halved then
      local reach = math.min(count, number + bit.band(number, -number) - 1)
      refunds = extra * (math.ceil(reach / 2) - math.floor(number / 2))
      lastRefunded = number - 1 + number % 2
    end
    local sums = format('%d:%d:%d', refunded and 0 or extra, extra * number, refunds)
    local node = format('%012x:%s:%x:%s', number, sums, lastRefunded, member)
    redis.call('ZADD', key, format('%d', 2e15 + start + number), node)
  end
end
