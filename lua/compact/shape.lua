-- Sets the `record` format, its size and its bounds for a value's `widths`, if `isShaped`: a value
-- with extras, or that is not ours, is not. A record is a time, in ms after `born`, and the running
-- total of units.
local timeWidth, unitWidth = (widths - widths % 16) / 16, widths % 16
local isShaped = widths % 1 == 0
  and timeWidth >= 3
  and timeWidth <= 6
  and unitWidth >= 1
  and unitWidth <= 7
if isShaped then
  record = string.char(62, 73, 48 + timeWidth, 73, 48 + unitWidth) -- such as '>I3I1'
  recordSize, timesBelow = timeWidth + unitWidth, 256 ^ timeWidth
  totalsBelow = unitWidth == 7 and 2 ^ 53 or 256 ^ unitWidth
end
