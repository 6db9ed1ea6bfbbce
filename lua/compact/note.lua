-- Sets the `note` of `calls` calls from `member` on that are all admitted now, if it has a writer.
writer, counter, note = tonumber(sub(member, 1, 13)), tonumber(sub(member, 14)), nil
if #member == 19 and writer and writer >= 2e12 and counter then
  -- A note below the call's first counter is of an earlier call, and may simply be replaced.
  firstWriter, firstCounter = firstWriter or writer, firstCounter or counter
  lowestCounter = writer == firstWriter and firstCounter <= counter and firstCounter or 0
  note = pack(NOTE, writer, counter, counter + calls - 1, now % 2 ^ 32, noteLife, 0)
end
