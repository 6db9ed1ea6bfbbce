-- Weighs the calls in the windows after the first, and makes `answer` their verdict if they fit.
local verdict = { calls, 1, now, 0, used, now, 0, now }
answer, otherStarts = { verdict }, otherStarts or {}
for window = 2, windowCount do
  otherStarts[window] = otherStarts[window] or format('(%d', now - ARGV[3 + 2 * window])
  used = expiry == -2 and 0 or call('ZCOUNT', key, otherStarts[window], '+inf')
  verdict[3 + 2 * window], verdict[4 + 2 * window] = used, now
  answer = used + calls <= ARGV[limitsAt + limitsStep * window] + 0 and answer
end
