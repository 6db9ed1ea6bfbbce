-- The value of a key's first admission, if it has none.
local expiry
at, count = 0, 0
-- #include compact/next_expiry.lua
if size == 0 and units <= room and expiry < 2 ^ 32 then
  used, expiryText = 0, format('%d', now + expiry * 1000)
  bytes =
    pack(writeLayout, 0, units, note, 0, 0, nowMicros, expiry * 65536 + 1, 65536 + NOTE_SIZE, kind)
end
