-- Sets `piece` to the end of `key`'s value, or to all of it. Short values are cheaper to read whole
-- and together, and one is taken as a sign of more. That is only for the keys of the last step: if
-- one of those comes twice, then it is written the same both times.
if index > readUpTo and not name and count and count * recordSize <= SHORT_RECORDS_SIZE then
  readAfter, readUpTo =
    index - 1, index + KEYS_READ_AHEAD < #KEYS and index + KEYS_READ_AHEAD or #KEYS
  readAhead = try('MGET', unpack(KEYS, index, readUpTo))
end
if index <= readUpTo and not readAhead.err then
  piece = readAhead[index - readAfter] or ''
else
  piece = try('GETRANGE', key, readFrom, '-1')
end
