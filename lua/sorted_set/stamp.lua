-- Sets `stamp` for `retention`. The expiry moves once a period and not once a call, and doubles as a
-- note: the stamp says that the key has no marks and was pruned this period. The stamp + 2 says too
-- that no entry gets too old before the period ends, so the key's size is its count.
--
-- That would be wrong under a shorter retention in a later period. So the usual retentions each have
-- periods of their own `phase`, and the others do without it.
local period = retention < 2000 and (retention + -retention % 8) / 2 or 1000 -- a multiple of 4
local phase = 4
  * (
    retention % 1000 == 0 and retention >= 2000 and retention <= 120e3 and retention / 1000
    or retention % 60e3 == 0 and retention <= 3600e3 and 120 + retention / 60e3
    or retention % 3600e3 == 0 and retention <= 36 * 3600e3 and 180 + retention / 3600e3
    or retention % 86400e3 == 0 and retention <= 31 * 86400e3 and 216 + retention / 86400e3
    or 0
  )
local periodEnd = now - (now - phase) % period + period
local stamp = periodEnd + retention + -retention % 4
