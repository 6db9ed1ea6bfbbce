-- Sets the `note` of `calls` calls from `member` on that are all admitted now, if it has a writer.
note = nil
if #member == 19 and string.find(member, '^[2-9]%d*$') then
  writer, counter = sub(member, 1, 13) + 0, sub(member, 14) + 0
  -- A note below the call's first counter is of an earlier call, and may simply be replaced.
  firstWriter, firstCounter = firstWriter or writer, firstCounter or counter
  lowestCounter = writer == firstWriter and firstCounter <= counter and firstCounter or 0
  note = pack(NOTE, writer, counter, counter + calls - 1, now % 2 ^ 32, noteLife, 0)
end
