-- Sets the `record` format, its size and its bounds for the `kind` of a value, unless that has
-- extras or is not ours. A record is a time, in ms after `born`, and the running total of units.
record = nil
if kind % 2 ^ 32 == SIGNATURE and kind >= 49 * 2 ^ 32 and kind < 104 * 2 ^ 32 then
  local unitWidth = (kind - SIGNATURE) / 2 ^ 32 % 16
  local timeWidth = ((kind - SIGNATURE) / 2 ^ 32 - unitWidth) / 16
  if unitWidth >= 1 and unitWidth <= 7 then
    record = '>'
      .. sub('I1I2I3I4I5I6', 2 * timeWidth - 1, 2 * timeWidth)
      .. sub('I1I2I3I4I5I6I7', 2 * unitWidth - 1, 2 * unitWidth)
    recordSize, timesBelow = timeWidth + unitWidth, 256 ^ timeWidth
    totalsBelow = unitWidth == 7 and 2 ^ 53 or 256 ^ unitWidth
  end
end
