-- Weighs the call in each window, by a search of the whole value. It makes `used` the answer.
local verdict = { calls, 1, now, 0, 0, now, nil, nil }
for window = 1, windowCount do
  local inWindow = used
  if #piece < count * recordSize then
    inWindow = -1 -- it is shorter than it says
  elseif ARGV[3 + 2 * window] ~= ARGV[2] and count > 0 then
    -- Gallop from the newest, since a short window holds few, then bisect.
    local start, low, high, step = at - ARGV[3 + 2 * window], 0, count, 1
    inWindow = total
    while low < high do
      local nth = (low + high + 1 - (low + high + 1) % 2) / 2
      nth = high - step + 1 > nth and high - step + 1 or nth
      local recordTime, through = read(record, piece, (nth - 1) * recordSize + 1)
      if recordTime > start then
        high, step = nth - 1, step * 4
      else
        low, inWindow = nth, total - through
      end
    end
  end
  if
    inWindow < 0
    or inWindow >= LEAST_TEXT
    or inWindow + units > ARGV[limitsAt + limitsStep * window] + 0
  then
    verdict = nil
    break
  end
  verdict[3 + 2 * window], verdict[4 + 2 * window] = inWindow, now
end
used = verdict and (windowCount == 1 and verdict[5] or { verdict })
