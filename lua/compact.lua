-- A sliding-window log of bounded size: one string per key, any number of keys per call.
-- docs/script.md has the calling convention and the stored formats.
-- Assembled from compact/script.lua, which has the comments. Don't edit it here.
local STORAGE = 'compact'
local call, try, KEYS, ARGV = redis.call, redis.pcall, KEYS, ARGV
local format, sub, type = string.format, string.sub, type
local time = call('TIME')
local nowMicros = time[1] * 1e6 + time[2]
local now = (nowMicros - nowMicros % 1000) / 1000
local deadline, windowCount = ARGV[1] + 0, ARGV[4] == '1' and 1 or ARGV[4] + 0
local reply, firstStep = { now, nil }, 5 + 2 * windowCount
if ARGV[firstStep] == 'precise' then
  reply[1], firstStep = nowMicros, firstStep + 1
end
local onCluster = ARGV[firstStep] == 'cluster'
if onCluster then
  firstStep = firstStep + 1
end
if deadline > 0 and now >= deadline then
  return reply
end
local LEAST_TEXT = 1e15
local MOST_REMOVALS = 1000
local removalsLeft, stepLengths = MOST_REMOVALS, nil
local pack, read = struct.pack, struct.unpack
local TRAILER, TRAILER_SIZE, SIGNATURE = 'I7I4I2BBI2I5', 22, 0xff524c02
local NOTE, NOTE_SIZE, RANGE_SIZE = '>I6I3I3I4BI2', 19, 6
local EXACT_RECORDS, RECORDS_BETWEEN_MERGES, MOST_EXPIRED_RECORDS = 100, 64, 32
local LONGEST_GROWN = 1700
local EXPIRY_SLACK = 32
local noteLife = 3
while deadline > now + 3000 and 2 ^ noteLife * 1000 < deadline - now + 5000 do
  noteLife = noteLife + 1
end
local finished = true
do
  local MOST_READ_AT_FIRST = 400
  local SHORT_RECORDS_SIZE, KEYS_READ_AHEAD = 160, 63
  local key, piece, retention, room, units, note, writer, counter, firstWriter, lowestCounter
  local used, bytes, offset, expiryText, at, count, total, firstCounter
  local shapeKind, record, recordSize, timesBelow, totalsBelow =
    SIGNATURE + 49 * 2 ^ 32, '>I3I1', 4, 2 ^ 24, 256
  local readLayout, writeLayout, tailSize = '>I3BI6I6I7I3BI7I6II5', '>I3Bc0I3BI7I6II5', 49
  local readFrom = KEYS[2] and -55 or -MOST_READ_AT_FIRST
  if ARGV[firstStep] == 'policy' then
    local position, policies = firstStep, {}
    while ARGV[position] == 'policy' and ARGV[position + 1] == STORAGE and ARGV[position + 4] == '1' do
      policies[#policies + 1], position =
        ARGV[position + 2] == ARGV[position + 5] and position, position + 7
    end
    finished = ARGV[position] == 'all'
      and ARGV[position + 1] == 'take'
      and ARGV[position + 2] * ARGV[position + 4] == #KEYS
    if finished then
      local calls, member, parts = ARGV[position + 2] + 0, ARGV[position + 3], ARGV[position + 4] + 0
      local answers, writes, written, earlierParts = {}, {}, 0, {}
      note = nil
      if #member == 19 and string.find(member, '^[2-9]%d*$') then
        writer, counter = sub(member, 1, 13) + 0, sub(member, 14) + 0
        firstWriter, firstCounter = firstWriter or writer, firstCounter or counter
        lowestCounter = writer == firstWriter and firstCounter <= counter and firstCounter or 0
        note = pack(NOTE, writer, counter, counter + calls - 1, now % 2 ^ 32, noteLife, 0)
      end
      for index = 1, #KEYS + 1 do
        answers[index] = reply[1]
      end
      for part = 1, parts do
        local policy, cost =
          policies[ARGV[position + 3 + 2 * part] + 0], ARGV[position + 4 + 2 * part] + 0
        finished = finished and note and policy
        if not finished then
          break
        end
        retention, room = ARGV[policy + 5] + 0, math.min(ARGV[policy + 6], LEAST_TEXT)
        local unitsOf = {}
        for index = part, #KEYS, parts do
          local before = unitsOf[KEYS[index]] or 0
          unitsOf[KEYS[index]], answers[index + 1] = before + cost, before
        end
        for each, amount in pairs(unitsOf) do
          key, units, piece = each, amount, try('GETRANGE', each, readFrom, '-1')
          used, offset, expiryText = nil, nil, nil
          repeat
            local size = #piece
            local newest, lastWriter, counters, _, oldest, expiredTotal, born, expiryAndCount, tallies, kind
            if size >= tailSize then
              newest, total, lastWriter, counters, _, oldest, expiredTotal, born, expiryAndCount, tallies, kind =
                read(readLayout, piece, size - tailSize + 1)
            elseif piece == '' then
              local width = units < 2 and 1 or units < 300 and 2 or units < 8e4 and 3 or units < 2e7 and 4 or 7
              kind = SIGNATURE + (3 * 16 + width) * 2 ^ 32
            elseif size >= TRAILER_SIZE then
              kind = read('>I5', piece, size - 4)
            else
              break
            end
            if kind ~= shapeKind then
              local widths = (kind - SIGNATURE) / 2 ^ 32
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
              if not isShaped then
                break
              end
              shapeKind, tailSize = kind, 2 * recordSize + NOTE_SIZE + TRAILER_SIZE
              readLayout = record .. 'I6I6I7' .. record .. 'I7I6II5'
              writeLayout, born = record .. 'c0' .. record .. 'I7I6II5', nil
              if size >= tailSize then
                newest, total, lastWriter, counters, _, oldest, expiredTotal, born, expiryAndCount, tallies =
                  read(readLayout, piece, size - tailSize + 1)
              end
            end
            if not born then
              local expiry
              at, count = 0, 0
              expiry = at + retention + (retention - retention % EXPIRY_SLACK) / EXPIRY_SLACK
              expiry = (expiry - expiry % 1000) / 1000 + 1
              if size == 0 and units <= room and expiry < 2 ^ 32 then
                used, expiryText = 0, format('%d', now + expiry * 1000)
                bytes =
                  pack(writeLayout, 0, units, note, 0, 0, nowMicros, expiry * 65536 + 1, 65536 + NOTE_SIZE, kind)
              end
              break
            end
            at, count = now - (born - born % 1000) / 1000, expiryAndCount % 65536
            if
              lastWriter == writer
              and tallies % 65536 == NOTE_SIZE
              and counters % 2 ^ 24 < lowestCounter
              and newest <= at
              and oldest > at - retention
              and (expiryAndCount - count) * (1000 / 65536) >= at + retention
              and total - expiredTotal + units <= room
              and total >= expiredTotal
              and total + units < totalsBelow
              and at < timesBelow
              and tallies % 2 ^ 24 < RECORDS_BETWEEN_MERGES * 65536
              and count * recordSize < LONGEST_GROWN - tailSize
            then
              used, offset = total - expiredTotal, count * recordSize
              bytes = pack(
                writeLayout,
                at,
                total + units,
                note,
                oldest,
                expiredTotal,
                born,
                expiryAndCount + 1,
                tallies + 65536,
                kind
              )
              break
            end
            local first, last = (counters - counters % 2 ^ 24) / 2 ^ 24, counters % 2 ^ 24
            local expiry, notesSize = (expiryAndCount - count) / 65536, tallies % 65536
            local expired, unmerged =
              (tallies - tallies % 2 ^ 24) / 2 ^ 24, (tallies % 2 ^ 24 - notesSize) / 65536
            local recordsSize, endSize = count * recordSize, tailSize + notesSize - NOTE_SIZE
            local wholeSize = recordsSize - recordSize + endSize
            if count == 0 or size > wholeSize or notesSize > LONGEST_GROWN then
              break
            elseif size < wholeSize then
              local needsAll = wholeSize > LONGEST_GROWN or oldest <= at - retention
              if size ~= -readFrom then
                break -- it is shorter than it says
              elseif needsAll or size < endSize then
                size = needsAll and wholeSize or endSize
                readFrom = size <= MOST_READ_AT_FIRST and -size - 2 * NOTE_SIZE or readFrom
                piece = call('GETRANGE', key, needsAll and '0' or -size, '-1')
                if #piece ~= size then
                  break
                end
              end
            end
            local recordsEnd, earlierNotes, laterNotes = size - wholeSize + recordsSize, '', ''
            if lastWriter ~= writer or notesSize ~= NOTE_SIZE then
              newest, total = read(record, piece, recordsEnd - recordSize + 1)
              local notesEnd = recordsEnd + notesSize
              local own = string.find(piece, sub(note, 1, 6), recordsEnd + 1, true)
              local noteAt = own or recordsEnd + 1
              if noteAt + NOTE_SIZE > notesEnd + 1 then
                break
              end
              local ownFirst, ownLast, madeAt, life, ranges = read('>I3I3IBH', piece, noteAt + 6)
              local isOver = (now - madeAt + 2 ^ 22) % 2 ^ 32 >= 2 ^ life * 1000 + 2 ^ 22
              if ranges > 0 or isOver and notesSize > 8 * NOTE_SIZE then
                break
              end
              first, last = ownFirst, own and ownLast or -1
              earlierNotes = own and own > recordsEnd + 1 and sub(piece, recordsEnd + 1, own - 1) or ''
              laterNotes = sub(piece, (own or isOver) and noteAt + NOTE_SIZE or noteAt, notesEnd)
            end
            if last >= counter or newest > at or at >= timesBelow or total + units >= totalsBelow then
              break -- the first means that the step was sent before
            elseif expiry * 1000 < newest + retention then
              break -- the cursor is that of a shorter retention
            end
            local notes = newest == at and last >= 0 and pack('>I6I3c0', writer, first, sub(note, 10)) or note
            notes = earlierNotes .. laterNotes .. notes
            if oldest <= at - retention then
              local from = recordsEnd - (count - expired) * recordSize + 1
              while expired < count do
                local recordTotal
                oldest, recordTotal, from = read(record, piece, from)
                if oldest > at - retention then
                  break
                end
                expired, expiredTotal = expired + 1, recordTotal
              end
              oldest = expired < count and oldest or at
            end
            if total - expiredTotal + units > room or total < expiredTotal then
              break
            elseif unmerged < RECORDS_BETWEEN_MERGES then
              unmerged = unmerged + 1
            elseif count - expired < EXACT_RECORDS + RECORDS_BETWEEN_MERGES then
              unmerged = count - expired < EXACT_RECORDS and 0 or count - expired - EXACT_RECORDS + 1
            else
              break
            end
            local before, kept = '', count
            if size == wholeSize and (expired > MOST_EXPIRED_RECORDS or size > LONGEST_GROWN) then
              before = sub(piece, expired * recordSize + 1, recordsSize)
              if expired > 0 then
                before, kept, expired = pack(record, 0, expiredTotal) .. before, count - expired + 1, 1
              end
            else
              offset = recordsSize
            end
            if expiry * 1000 < at + retention or not offset then
              if expiry * 1000 < at + retention then
                expiry = at + retention + (retention - retention % EXPIRY_SLACK) / EXPIRY_SLACK
                expiry = (expiry - expiry % 1000) / 1000 + 1
              end
              if expiry >= 2 ^ 32 then
                break
              end
              expiryText = format('%d', now - at + expiry * 1000)
            end
            used = total - expiredTotal
            bytes = pack(
              writeLayout,
              at,
              total + units,
              notes,
              oldest,
              expiredTotal,
              born,
              expiry * 65536 + kept + 1,
              (expired * 256 + unmerged) * 65536 + #notes,
              kind
            )
            if not offset then
              bytes = before .. bytes
            end
          until true
          for earlier = 1, part - 1 do
            used = not earlierParts[earlier][key] and used
          end
          finished = used and not (piece == '' and call('GET', key))
          if not finished then
            break
          end
          writes[written + 1], writes[written + 2] = key, bytes
          writes[written + 3], writes[written + 4] = offset or false, expiryText or false
          unitsOf[key], written = used, written + 4
        end
        for index = part, #KEYS, parts do
          answers[index + 1] = answers[index + 1] + unitsOf[KEYS[index]]
        end
        earlierParts[part] = unitsOf
      end
      for index = 1, finished and written or 0, 4 do
        if not writes[index + 2] then
          call('SET', writes[index], writes[index + 1], 'PXAT', writes[index + 3])
        elseif
          call('SETRANGE', writes[index], writes[index + 2], writes[index + 1]) and writes[index + 3]
        then
          call('PEXPIREAT', writes[index], writes[index + 3])
        end
      end
      reply = finished and answers or reply
    end
  else
    local nextStep, isTake, cost, calls, member, limit, ownLimit, limitsAt, limitsStep = firstStep
    local isOneWindow, readUpTo, readAhead, readAfter, keysLeftOver =
      windowCount == 1 and ARGV[5] == ARGV[2], 0
    local notedMember, notedCalls
    retention, readFrom = ARGV[2] + 0, isOneWindow and readFrom or 0
    for index = 1, #KEYS do
      local name = ARGV[nextStep]
      if name then
        if #name > 8 then
          isTake, cost, calls, member, nextStep = true, 1, 1, name, nextStep + 1
          ownLimit = ownLimit or ARGV[6] + 0
          limit, limitsAt, limitsStep = ownLimit, 4, 2
        elseif name == 'take' then
          isTake, cost, limitsAt, limitsStep = true, ARGV[nextStep + 1] + 0, nextStep + 1, 1
          limit, nextStep = ARGV[nextStep + 2] + 0, nextStep + 4 + windowCount
          calls, member = ARGV[nextStep - 2] + 0, ARGV[nextStep - 1]
        else
          stepLengths = stepLengths
            or {
              take = 4 + windowCount,
              share = 4 + windowCount,
              peek = 2 + windowCount,
              refund = 3,
              giveback = 9,
              settle = 4,
              block = 4,
              unblock = 2,
              reset = 1,
              clear = 1,
              probe = 1,
            }
          if not stepLengths[name] then
            finished = false
            break
          end
          isTake, nextStep = false, nextStep + stepLengths[name]
        end
      end
      if name and isTake then
        units, room = cost * calls, isOneWindow and limit < LEAST_TEXT and limit or LEAST_TEXT
        if member ~= notedMember or calls ~= notedCalls then
          notedMember, notedCalls = member, calls
          note = nil
          if #member == 19 and string.find(member, '^[2-9]%d*$') then
            writer, counter = sub(member, 1, 13) + 0, sub(member, 14) + 0
            firstWriter, firstCounter = firstWriter or writer, firstCounter or counter
            lowestCounter = writer == firstWriter and firstCounter <= counter and firstCounter or 0
            note = pack(NOTE, writer, counter, counter + calls - 1, now % 2 ^ 32, noteLife, 0)
          end
        end
      end
      key, used = KEYS[index], nil
      if isTake and note and not (keysLeftOver and keysLeftOver[key]) then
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
        used, offset, expiryText = nil, nil, nil
        repeat
          local size = #piece
          local newest, lastWriter, counters, _, oldest, expiredTotal, born, expiryAndCount, tallies, kind
          if size >= tailSize then
            newest, total, lastWriter, counters, _, oldest, expiredTotal, born, expiryAndCount, tallies, kind =
              read(readLayout, piece, size - tailSize + 1)
          elseif piece == '' then
            local width = units < 2 and 1 or units < 300 and 2 or units < 8e4 and 3 or units < 2e7 and 4 or 7
            kind = SIGNATURE + (3 * 16 + width) * 2 ^ 32
          elseif size >= TRAILER_SIZE then
            kind = read('>I5', piece, size - 4)
          else
            break
          end
          if kind ~= shapeKind then
            local widths = (kind - SIGNATURE) / 2 ^ 32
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
            if not isShaped then
              break
            end
            shapeKind, tailSize = kind, 2 * recordSize + NOTE_SIZE + TRAILER_SIZE
            readLayout = record .. 'I6I6I7' .. record .. 'I7I6II5'
            writeLayout, born = record .. 'c0' .. record .. 'I7I6II5', nil
            if size >= tailSize then
              newest, total, lastWriter, counters, _, oldest, expiredTotal, born, expiryAndCount, tallies =
                read(readLayout, piece, size - tailSize + 1)
            end
          end
          if not born then
            local expiry
            at, count = 0, 0
            expiry = at + retention + (retention - retention % EXPIRY_SLACK) / EXPIRY_SLACK
            expiry = (expiry - expiry % 1000) / 1000 + 1
            if size == 0 and units <= room and expiry < 2 ^ 32 then
              used, expiryText = 0, format('%d', now + expiry * 1000)
              bytes =
                pack(writeLayout, 0, units, note, 0, 0, nowMicros, expiry * 65536 + 1, 65536 + NOTE_SIZE, kind)
            end
            break
          end
          at, count = now - (born - born % 1000) / 1000, expiryAndCount % 65536
          if
            lastWriter == writer
            and tallies % 65536 == NOTE_SIZE
            and counters % 2 ^ 24 < lowestCounter
            and newest <= at
            and oldest > at - retention
            and (expiryAndCount - count) * (1000 / 65536) >= at + retention
            and total - expiredTotal + units <= room
            and total >= expiredTotal
            and total + units < totalsBelow
            and at < timesBelow
            and tallies % 2 ^ 24 < RECORDS_BETWEEN_MERGES * 65536
            and count * recordSize < LONGEST_GROWN - tailSize
          then
            used, offset = total - expiredTotal, count * recordSize
            bytes = pack(
              writeLayout,
              at,
              total + units,
              note,
              oldest,
              expiredTotal,
              born,
              expiryAndCount + 1,
              tallies + 65536,
              kind
            )
            break
          end
          local first, last = (counters - counters % 2 ^ 24) / 2 ^ 24, counters % 2 ^ 24
          local expiry, notesSize = (expiryAndCount - count) / 65536, tallies % 65536
          local expired, unmerged =
            (tallies - tallies % 2 ^ 24) / 2 ^ 24, (tallies % 2 ^ 24 - notesSize) / 65536
          local recordsSize, endSize = count * recordSize, tailSize + notesSize - NOTE_SIZE
          local wholeSize = recordsSize - recordSize + endSize
          if count == 0 or size > wholeSize or notesSize > LONGEST_GROWN then
            break
          elseif size < wholeSize then
            local needsAll = wholeSize > LONGEST_GROWN or oldest <= at - retention
            if size ~= -readFrom then
              break -- it is shorter than it says
            elseif needsAll or size < endSize then
              size = needsAll and wholeSize or endSize
              readFrom = size <= MOST_READ_AT_FIRST and -size - 2 * NOTE_SIZE or readFrom
              piece = call('GETRANGE', key, needsAll and '0' or -size, '-1')
              if #piece ~= size then
                break
              end
            end
          end
          local recordsEnd, earlierNotes, laterNotes = size - wholeSize + recordsSize, '', ''
          if lastWriter ~= writer or notesSize ~= NOTE_SIZE then
            newest, total = read(record, piece, recordsEnd - recordSize + 1)
            local notesEnd = recordsEnd + notesSize
            local own = string.find(piece, sub(note, 1, 6), recordsEnd + 1, true)
            local noteAt = own or recordsEnd + 1
            if noteAt + NOTE_SIZE > notesEnd + 1 then
              break
            end
            local ownFirst, ownLast, madeAt, life, ranges = read('>I3I3IBH', piece, noteAt + 6)
            local isOver = (now - madeAt + 2 ^ 22) % 2 ^ 32 >= 2 ^ life * 1000 + 2 ^ 22
            if ranges > 0 or isOver and notesSize > 8 * NOTE_SIZE then
              break
            end
            first, last = ownFirst, own and ownLast or -1
            earlierNotes = own and own > recordsEnd + 1 and sub(piece, recordsEnd + 1, own - 1) or ''
            laterNotes = sub(piece, (own or isOver) and noteAt + NOTE_SIZE or noteAt, notesEnd)
          end
          if last >= counter or newest > at or at >= timesBelow or total + units >= totalsBelow then
            break -- the first means that the step was sent before
          elseif expiry * 1000 < newest + retention then
            break -- the cursor is that of a shorter retention
          end
          local notes = newest == at and last >= 0 and pack('>I6I3c0', writer, first, sub(note, 10)) or note
          notes = earlierNotes .. laterNotes .. notes
          if oldest <= at - retention then
            local from = recordsEnd - (count - expired) * recordSize + 1
            while expired < count do
              local recordTotal
              oldest, recordTotal, from = read(record, piece, from)
              if oldest > at - retention then
                break
              end
              expired, expiredTotal = expired + 1, recordTotal
            end
            oldest = expired < count and oldest or at
          end
          if total - expiredTotal + units > room or total < expiredTotal then
            break
          elseif unmerged < RECORDS_BETWEEN_MERGES then
            unmerged = unmerged + 1
          elseif count - expired < EXACT_RECORDS + RECORDS_BETWEEN_MERGES then
            unmerged = count - expired < EXACT_RECORDS and 0 or count - expired - EXACT_RECORDS + 1
          else
            break
          end
          local before, kept = '', count
          if size == wholeSize and (expired > MOST_EXPIRED_RECORDS or size > LONGEST_GROWN) then
            before = sub(piece, expired * recordSize + 1, recordsSize)
            if expired > 0 then
              before, kept, expired = pack(record, 0, expiredTotal) .. before, count - expired + 1, 1
            end
          else
            offset = recordsSize
          end
          if expiry * 1000 < at + retention or not offset then
            if expiry * 1000 < at + retention then
              expiry = at + retention + (retention - retention % EXPIRY_SLACK) / EXPIRY_SLACK
              expiry = (expiry - expiry % 1000) / 1000 + 1
            end
            if expiry >= 2 ^ 32 then
              break
            end
            expiryText = format('%d', now - at + expiry * 1000)
          end
          used = total - expiredTotal
          bytes = pack(
            writeLayout,
            at,
            total + units,
            notes,
            oldest,
            expiredTotal,
            born,
            expiry * 65536 + kept + 1,
            (expired * 256 + unmerged) * 65536 + #notes,
            kind
          )
          if not offset then
            bytes = before .. bytes
          end
        until true
        if not isOneWindow and used then
          local verdict = { calls, 1, now, 0, 0, now, nil, nil }
          for window = 1, windowCount do
            local inWindow = used
            if #piece < count * recordSize then
              inWindow = -1 -- it is shorter than it says
            elseif ARGV[3 + 2 * window] ~= ARGV[2] and count > 0 then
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
        end
      end
      if used and offset then
        local size = try('SETRANGE', key, offset, bytes)
        if size ~= offset + #bytes and type(size) ~= 'number' then
          used = nil
        elseif expiryText then
          call('PEXPIREAT', key, expiryText)
        end
      elseif used then
        local outcome = try('SET', key, bytes, 'PXAT', expiryText, piece == '' and 'NX' or 'XX')
        used = outcome and outcome.ok and used
      end
      reply[index + 1] = used or false
      if not used then
        finished, keysLeftOver = false, keysLeftOver or {}
        keysLeftOver[key] = true
      end
    end
  end
end
if finished then
  return reply
end
stepLengths = stepLengths
  or {
    take = 4 + windowCount,
    share = 4 + windowCount,
    peek = 2 + windowCount,
    refund = 3,
    giveback = 9,
    settle = 4,
    block = 4,
    unblock = 2,
    reset = 1,
    clear = 1,
    probe = 1,
  }
local max, min = math.max, math.min
local function text(number)
  return format('%d', number)
end
local function partsOf(member)
  if #member == 19 and string.find(member, '^[2-9]%d*$') then
    return sub(member, 1, 13) + 0, sub(member, 14) + 0
  end
  return tonumber(sub(redis.sha1hex(member), 1, 7), 16) * 2 ^ 20 + #member, 0
end
local function loadCompact()
  local EXTRAS, EXTRAS_SIZE, HAS_EXTRAS = '>I6I6I6I2', 20, 128
  local CONVERSION = 0x636f6e766572
  local LONGEST_DOUBT_MS = 600000
  local MOST_NOTES_SIZE = 65535
  local Log = { storage = 'compact' }
  local RECORDS_PER_CHUNK = 400
  local function widthOf(number)
    local width = 1
    while width < 7 and number >= 256 ^ width do
      width = width + 1
    end
    return width
  end
  local shapes = {}
  local function shapeOf(widths)
    if not shapes[widths] then
      local record, recordSize, timesBelow, totalsBelow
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
      shapes[widths] = record
        and { record = record, size = recordSize, timesBelow = timesBelow, totalsBelow = totalsBelow }
    end
    return shapes[widths]
  end
  local function recordAt(log, nth)
    local at, total = read(log.shape.record, log.records, (nth - 1) * log.shape.size + 1)
    return log.origin + at, total
  end
  local function firstRecord(log, low, moment, least)
    local high, step, record, size = log.count + 1, 1, log.shape.record, log.shape.size
    while low < high do
      local nth = (low + high - (low + high) % 2) / 2
      nth = low + step - 1 < nth and low + step - 1 or nth
      local at, total = read(record, log.records, (nth - 1) * size + 1)
      if log.origin + at > moment and total >= least then
        high = nth
      else
        low, step = nth + 1, step * 4
      end
    end
    return low
  end
  local function recordsThrough(log, moment)
    local count = firstRecord(log, 1, moment, 0) - 1
    return count, count > 0 and select(2, recordAt(log, count)) or 0
  end
  local function unpackRecords(log, start)
    local skipped, skippedTotal = recordsThrough(log, start)
    local times, units, count, before = {}, {}, 0, skippedTotal
    for from = skipped, log.count - 1, RECORDS_PER_CHUNK do
      local layout = string.rep(log.shape.record, min(RECORDS_PER_CHUNK, log.count - from))
      local numbers = { read(layout, log.records, from * log.shape.size + 1) }
      for index = 2, #numbers, 2 do
        count = count + 1
        times[count], units[count] = log.origin + numbers[index - 1], numbers[index] - before
        before = numbers[index]
      end
    end
    return times, units, skipped, skippedTotal
  end
  local function packRecords(log, times, units, kept, keptTotal)
    local numbers, total, count = {}, keptTotal, 0
    for index = 1, #times do
      if units[index] > 0 then
        total, count = total + units[index], count + 1
        numbers[2 * count - 1], numbers[2 * count] = times[index] - log.origin, total
      end
    end
    if kept == 0 then
      local timeWidth = max(3, widthOf(max(now - log.origin, numbers[2 * count - 1] or 0)))
      log.widths = 16 * timeWidth + widthOf(total * max(4, 200 / max(count, 1)))
      log.shape = shapeOf(log.widths)
    end
    local chunks = { sub(log.records, 1, kept * log.shape.size) }
    for from = 0, count - 1, RECORDS_PER_CHUNK do
      local length = min(RECORDS_PER_CHUNK, count - from)
      local layout = string.rep(log.shape.record, length)
      chunks[#chunks + 1] = pack(layout, unpack(numbers, 2 * from + 1, 2 * (from + length)))
    end
    log.records, log.count, log.total = table.concat(chunks), kept + count, total
    log.newest = log.count > 0 and recordAt(log, log.count) or log.origin
    log.untouched = min(log.untouched, #chunks[1])
  end
  local function cellsOf(policy)
    local lengths, grains = { policy.retention, unpack(policy.windows) }, { [0] = 1 }
    table.sort(lengths)
    for index, length in ipairs(lengths) do
      local longest = math.floor(length / 100) + 1
      grains[index] = longest - longest % grains[index - 1]
    end
    return function(at)
      local index = 1
      while index < #lengths and at <= now - lengths[index] do
        index = index + 1
      end
      return at - at % grains[index]
    end
  end
  local function mergeRecords(log)
    local cellOf, size = cellsOf(log.policy), log.shape.size
    local nth, kept = log.count - EXACT_RECORDS, { sub(log.records, -EXACT_RECORDS * size) }
    local firstLive = recordAt(log, 1) <= now - log.policy.retention and 2 or 1
    local isFinal = #log.policy.windows == 1 and log.policy.longest == log.policy.retention
    local final = isFinal and nth - RECORDS_BETWEEN_MERGES - 2 or 0
    while nth > max(final, 0) do
      kept[#kept + 1] = sub(log.records, (nth - 1) * size + 1, nth * size)
      local cell = cellOf(recordAt(log, nth))
      if nth > 1 and recordAt(log, nth - 1) >= cell then
        nth = firstRecord(log, firstLive, cell - 1, 0)
      end
      nth = nth - 1
    end
    kept[#kept + 1] = sub(log.records, 1, nth * size)
    for index = 1, #kept / 2 do
      kept[index], kept[#kept + 1 - index] = kept[#kept + 1 - index], kept[index]
    end
    log.records = table.concat(kept)
    log.count, log.unmerged, log.untouched = #log.records / size, 0, 0
  end
  local function appendRecord(log, at, units)
    local shape = log.shape
    if at - log.origin >= shape.timesBelow or log.total + units >= shape.totalsBelow then
      local times, amounts = unpackRecords(log, now - log.policy.retention)
      times[#times + 1], amounts[#amounts + 1] = at, units
      return packRecords(log, times, amounts, 0, 0)
    end
    log.records = log.records .. pack(shape.record, at - log.origin, log.total + units)
    log.count, log.total, log.newest = log.count + 1, log.total + units, at
    log.unmerged = min(log.unmerged + 1, RECORDS_BETWEEN_MERGES)
  end
  local function adjustRecords(log, at, change)
    local fits = log.total + change < log.shape.totalsBelow and at - log.origin < log.shape.timesBelow
    local times, units, kept, keptTotal =
      unpackRecords(log, fits and at - 1 or now - log.policy.retention)
    local nth = #times + 1
    while nth > 1 and times[nth - 1] >= at do
      nth = nth - 1
    end
    if change > 0 and not times[nth] then
      times[nth], units[nth] = at, 0
    end
    local recordTime = times[nth]
    while change ~= 0 and recordTime and times[nth] == recordTime do
      local part = max(change, -units[nth])
      units[nth], change, nth = units[nth] + part, change - part, nth + 1
    end
    packRecords(log, times, units, fits and kept or 0, fits and keptTotal or 0)
  end
  local function dropExpiredRecords(log, expired, total)
    if expired > 1 then
      log.records = pack(log.shape.record, 0, total) .. sub(log.records, expired * log.shape.size + 1)
      log.count, log.untouched = log.count - expired + 1, 0
    end
  end
  local REFUND_NOTE_LIFE = 10 -- 17 minutes
  local function timeOfNote(wrapped)
    return now - (now - wrapped + 2 ^ 22) % 2 ^ 32 + 2 ^ 22
  end
  local function splitNotes(notes, writer)
    local own, position = nil, string.find(notes, pack('>I6', writer), 1, true)
    if position and position + NOTE_SIZE <= #notes + 1 then
      local after = position + NOTE_SIZE + RANGE_SIZE * read('>I2', notes, position + NOTE_SIZE - 2)
      own, notes = sub(notes, position, after - 1), sub(notes, 1, position - 1) .. sub(notes, after)
    end
    position = 1
    while position + NOTE_SIZE <= #notes + 1 do
      local _, _, _, at, life, ranges, after = read(NOTE, notes, position)
      after = after + RANGE_SIZE * ranges
      if timeOfNote(at) + 2 ^ life * 1000 <= now then
        position = after
      elseif life > noteLife then
        return own, sub(notes, after) .. sub(notes, position, after - 1)
      else
        return own, sub(notes, position)
      end
    end
    return own, ''
  end
  local function noteOf(log, writer)
    local note = log.notes[writer]
    if not note then
      local own
      own, log.otherNotes = splitNotes(log.otherNotes, writer)
      note = { first = 0, last = -1, at = 0, life = 0, refused = {}, isNew = false }
      if own then
        local _, ranges
        _, note.first, note.last, note.at, note.life, ranges = read(NOTE, own)
        note.at = timeOfNote(note.at)
        note.isNew = note.at == now and ranges == 0 and note.life == noteLife
        for index = 1, 2 * ranges do
          note.refused[index] = read('>I3', own, NOTE_SIZE + 3 * index - 2)
        end
      end
      log.notes[writer] = note
    end
    return note
  end
  function Log.recall(log, step, _, calls)
    local note, counter = noteOf(log, step.writer), step.counter + step.offset
    if counter > note.last then
      return
    elseif counter < note.first then
      error('A later step of the same writer has been run', 0)
    end
    note.isNew = true
    local refused, last = note.refused, note.last
    for index = 1, #refused, 2 do
      if counter < refused[index] then
        last = refused[index] - 1
        break
      elseif counter <= refused[index + 1] then
        return min(calls, refused[index + 1] - counter + 1), false
      end
    end
    return min(calls, last - counter + 1), note.at
  end
  local function addToNote(note, counter, calls, at)
    if not note.isNew then
      note.isNew, note.first, note.last, note.at = true, counter, -1, now
      note.life, note.refused = noteLife, {}
    end
    local refused = note.refused
    if at then
      note.at = at
    elseif refused[#refused] == note.last then
      refused[#refused] = counter + calls - 1
    else
      refused[#refused + 1], refused[#refused + 2] = counter, counter + calls - 1
    end
    note.last = counter + calls - 1
  end
  function Log.remember(log, step, calls, at)
    local note, counter = noteOf(log, step.writer), step.counter + step.offset
    if counter > note.last then
      addToNote(note, counter, calls, at)
    end
  end
  local function packNotes(log)
    local packed = log.otherNotes
    for writer, note in pairs(log.notes) do
      if note.last >= 0 then
        local refused = note.refused
        packed = packed
          .. pack(NOTE, writer, note.first, note.last, note.at % 2 ^ 32, note.life, #refused / 2)
        for index = 1, #refused do
          refused[index] = pack('>I3', refused[index])
        end
        packed = refused[1] and packed .. table.concat(refused) or packed
      end
    end
    return packed
  end
  local RECEIPT, RECEIPT_SIZE, RECEIPT_ID_SIZE = '>I6I7', 22, 9
  local function receiptId(member)
    return pack('>I6I3', partsOf(sub(member, 2)))
  end
  local function positionOf(log, id)
    local position = 0
    repeat
      position = string.find(log.receipts, id, position + 1, true)
    until not position or position % RECEIPT_SIZE == 1
    return position
  end
  local function editReceipt(log, id, at, cost)
    log.edits = log.edits or { byId = {}, added = 0 }
    local edits = log.edits
    local edit = edits.byId[id]
    if not edit then
      local position = positionOf(log, id)
      edit = {
        id = id,
        at = at,
        cost = position and 1 or 0,
        position = position or #log.receipts + 1 + #edits,
      }
      edits[#edits + 1], edits.byId[id] = edit, edit
    end
    edits.added, edit.cost = edits.added + min(cost, 1) - min(edit.cost, 1), cost
  end
  local function firstReceiptAfter(log, start)
    local low, high = 0, #log.receipts / RECEIPT_SIZE
    while low < high do
      local middle = math.floor((low + high) / 2)
      if read(RECEIPT, log.receipts, middle * RECEIPT_SIZE + RECEIPT_ID_SIZE + 1) > start then
        high = middle
      else
        low = middle + 1
      end
    end
    return low * RECEIPT_SIZE + 1
  end
  function Log.openReceipts(log, start)
    local stored = (#log.receipts - firstReceiptAfter(log, start) + 1) / RECEIPT_SIZE
    return stored + (log.edits and log.edits.added or 0)
  end
  function Log.find(log, member)
    local id = sub(member, 1, 1) == 'r' and receiptId(member)
    local edit = id and log.edits and log.edits.byId[id]
    local position = id and not edit and positionOf(log, id)
    if position then
      local at, cost = read(RECEIPT, log.receipts, position + RECEIPT_ID_SIZE)
      return at, cost
    elseif edit and edit.cost > 0 then
      return edit.at, edit.cost
    end
  end
  local function packReceipts(log)
    local from, edits = firstReceiptAfter(log, now - log.policy.retention), log.edits
    if not edits then
      return sub(log.receipts, from)
    end
    local pieces = {}
    table.sort(edits, function(a, b)
      return a.position < b.position
    end)
    for _, edit in ipairs(edits) do
      pieces[#pieces + 1] = sub(log.receipts, from, edit.position - 1)
      pieces[#pieces + 1] = edit.cost > 0 and edit.id .. pack(RECEIPT, edit.at, edit.cost) or ''
      from = edit.position + RECEIPT_SIZE
    end
    pieces[#pieces + 1] = sub(log.receipts, from)
    return table.concat(pieces)
  end
  local function newLog(key, born, widths)
    local origin = (born - born % 1000) / 1000
    return {
      format = Log,
      key = key,
      policy = false,
      sums = {},
      keepUntil = false,
      changed = false,
      blockedUntil = 0,
      claimedUntil = 0,
      claimant = 0,
      born = born,
      origin = origin,
      expiry = 0,
      widths = widths,
      shape = shapeOf(widths),
      records = '',
      count = 0,
      unmerged = 0,
      newest = origin,
      total = 0,
      pending = 0, -- units admitted in this call and not yet in a record
      receipts = '',
      edits = false,
      notes = {},
      otherNotes = '',
      storedSize = 0,
      untouched = 0, -- how many bytes at the start are as Redis has them
    }
  end
  function Log.create(key, born)
    return newLog(key, born or nowMicros, 49)
  end
  function Log.open(key, value)
    if #value < TRAILER_SIZE then
      return
    end
    local born, expiry, count, _, unmerged, notesSize, kind =
      read('>' .. TRAILER, value, #value - TRAILER_SIZE + 1)
    local signature = kind % 2 ^ 32
    local widths = (kind - signature) / 2 ^ 32
    if signature > SIGNATURE and signature < SIGNATURE + 254 then
      error(format('LATERFORMAT The key is in stored format %d', signature % 256), 0)
    end
    local log = newLog(key, born, widths % HAS_EXTRAS)
    if signature ~= SIGNATURE or not log.shape then
      return
    end
    local recordsEnd, notesEnd = count * log.shape.size, #value - TRAILER_SIZE - log.shape.size
    local extrasEnd = recordsEnd
    if widths >= HAS_EXTRAS and recordsEnd + EXTRAS_SIZE <= notesEnd then
      local blockEnd, receipts
      blockEnd, log.claimedUntil, log.claimant, receipts = read(EXTRAS, value, recordsEnd + 1)
      log.blockedUntil = blockEnd > now and blockEnd or 0
      extrasEnd = recordsEnd + EXTRAS_SIZE + receipts * RECEIPT_SIZE
      log.receipts = sub(value, recordsEnd + EXTRAS_SIZE + 1, extrasEnd)
    end
    if min(notesEnd - extrasEnd, MOST_NOTES_SIZE) ~= notesSize then
      return
    end
    log.expiry, log.count, log.unmerged = expiry, count, unmerged
    log.records, log.storedSize, log.untouched = sub(value, 1, recordsEnd), #value, recordsEnd
    log.otherNotes = sub(value, extrasEnd + 1, notesEnd)
    if count > 0 then
      log.newest, log.total = recordAt(log, count)
    end
    return log
  end
  local function flush(log)
    if log.pending > 0 then
      appendRecord(log, max(now, log.newest), log.pending)
      log.pending = 0
    end
  end
  function Log.usedAfter(log, start)
    local _, expiredTotal = recordsThrough(log, start)
    return log.total - expiredTotal + log.pending
  end
  function Log.lastToLeave(log, _, _, room)
    flush(log)
    return (recordAt(log, firstRecord(log, 1, 0, log.total - room)))
  end
  local function mergeIfDue(log)
    if log.unmerged >= RECORDS_BETWEEN_MERGES then
      local expired, total = recordsThrough(log, now - log.policy.retention)
      if log.count - expired >= EXACT_RECORDS + RECORDS_BETWEEN_MERGES then
        dropExpiredRecords(log, expired, total)
        mergeRecords(log)
        log.sums = {}
      end
    end
  end
  function Log.add(log, step, cost, calls)
    mergeIfDue(log)
    local at = max(now, log.newest)
    log.pending = log.pending + cost * calls
    if step.verb == 'reserve' then
      editReceipt(log, pack('>I6I3', step.writer, step.counter + step.offset), at, cost)
    end
    return at
  end
  function Log.setCost(log, member, cost, closes)
    local at, held = Log.find(log, member)
    editReceipt(log, receiptId(member), at, not closes and cost or 0)
    if cost ~= held then
      flush(log)
      adjustRecords(log, at, cost - held)
    end
  end
  function Log.giveBack(log, refund, start)
    if sub(refund.admission, 1, 1) == 'r' then
      local at, held = Log.find(log, refund.admission)
      if at and at > start then
        Log.setCost(log, refund.admission, min(held, refund.keep))
        return true
      end
      return false
    elseif not refund.writer then
      return false
    end
    local repeats, madeAt = Log.recall(log, refund, 0, 1)
    if repeats then
      return madeAt
    end
    local mayHaveRun = refund.firstSent > 0
      and refund.firstSent <= max(now - LONGEST_DOUBT_MS, noteOf(log, CONVERSION).at)
    local made = refund.at > start and refund.seen >= log.born and not mayHaveRun
    Log.remember(log, refund, 1, made and max(now, log.newest))
    if made then
      noteOf(log, refund.writer).life = max(noteLife, REFUND_NOTE_LIFE)
      flush(log)
      adjustRecords(log, refund.at, -refund.units)
    end
    return made
  end
  function Log.setBlock() end
  function Log.claimOf(log)
    if log.claimedUntil > now then
      return log.claimant, log.claimedUntil
    end
  end
  function Log.setClaim(log, writer, moment)
    log.claimant, log.claimedUntil = writer, moment
  end
  function Log.lastsUntil(log, moment)
    return log.origin + log.expiry * 1000 >= moment
  end
  local function tidy(log)
    local start = now - log.policy.retention
    local expired, total = recordsThrough(log, start)
    if expired > MOST_EXPIRED_RECORDS or log.storedSize > LONGEST_GROWN then
      dropExpiredRecords(log, expired, total)
      expired = min(expired, 1)
    end
    local oldest = expired < log.count and recordAt(log, expired + 1) - log.origin or 0
    return pack(log.shape.record, oldest, total), expired
  end
  function Log.save(log)
    flush(log)
    local cursor, expired = tidy(log)
    local receipts, extras, notes = packReceipts(log), '', packNotes(log)
    if #receipts > 0 or log.blockedUntil > 0 or log.claimedUntil > now then
      extras = pack(
        EXTRAS,
        log.blockedUntil,
        log.claimedUntil,
        log.claimant,
        #receipts / RECEIPT_SIZE
      ) .. receipts
    end
    local kind = SIGNATURE + (log.widths + (#extras > 0 and HAS_EXTRAS or 0)) * 2 ^ 32
    local expiry, needed = log.expiry, (log.keepUntil or now + 1) - log.origin
    if expiry * 1000 < needed then
      expiry = math.ceil((needed + log.policy.retention / EXPIRY_SLACK) / 1000)
    end
    local rest = extras
      .. notes
      .. cursor
      .. pack(
        '>' .. TRAILER,
        log.born,
        min(expiry, 2 ^ 32 - 1),
        log.count,
        expired,
        log.unmerged,
        min(#notes, MOST_NOTES_SIZE),
        kind
      )
    local size = #log.records + #rest
    if
      log.untouched > 0
      and expiry == log.expiry
      and size >= log.storedSize
      and size <= LONGEST_GROWN
    then
      return call(
        'SETRANGE',
        log.key,
        text(log.untouched),
        sub(log.records, log.untouched + 1) .. rest
      )
    elseif log.replaces then
      call('SET', log.key, '', 'NX', 'PX', '1')
      try('UNLINK', log.key)
    end
    call('SET', log.key, log.records .. rest, 'PXAT', text(log.origin + expiry * 1000))
  end
  function Log.delete(log)
    call('SET', log.key, '', 'NX', 'PX', '1') -- fails like any write on a full server
    call('DEL', log.key)
    return log.storedSize > 0 and 1 or 0
  end
  local function convertNotes(log, admissions, shares)
    local batches = {}
    for index = #admissions - 1, 1, -2 do
      local writer, counter =
        string.match(admissions[index], '^r?(%d%d%d%d%d%d%d%d%d%d%d%d%d)(%d%d%d%d%d%d)$')
      if writer then
        local batch = batches[writer] or { at = admissions[index + 1] }
        batches[writer], batch[#batch + 1] =
          batch, batch.at == admissions[index + 1] and counter + 0 or nil
      end
    end
    for writer, batch in pairs(batches) do
      local note = noteOf(log, writer + 0)
      table.sort(batch)
      for _, counter in ipairs(batch) do
        if counter > note.last + 1 then
          addToNote(note, note.last + 1, counter - note.last - 1, false)
        end
        addToNote(note, counter, shares[format('%s%06d', writer, counter)] or 1, tonumber(batch.at))
      end
      note.isNew, note.life = false, max(noteLife, 5)
    end
    addToNote(noteOf(log, CONVERSION), 0, 1, now)
    noteOf(log, CONVERSION).life = REFUND_NOTE_LIFE
  end
  function Log.convert(source)
    local from, start = source.format, now - source.policy.retention
    local byTime, times, units = from.unitsByTime(source, start, cellsOf(source.policy)), {}, {}
    for at in pairs(byTime) do
      times[#times + 1] = at
    end
    table.sort(times)
    for index, at in ipairs(times) do
      times[index], units[index] = min(at, now), byTime[at]
    end
    local born = times[1] and min(times[1], from.oldestAfter(source, start)) * 1000
    local log = Log.create(source.key, born)
    log.policy, log.replaces, log.blockedUntil = source.policy, true, source.blockedUntil
    log.keepUntil = max(now + source.policy.retention, source.blockedUntil, source.keepUntil or 0)
    packRecords(log, times, units, 0, 0)
    local claimant, claimedUntil = from.claimOf(source)
    if claimant then
      Log.setClaim(log, claimant, claimedUntil)
    end
    local receipts = {}
    for index, receipt in ipairs(from.receiptsAfter(source, start)) do
      receipts[index] = receiptId(receipt.member) .. pack(RECEIPT, min(receipt.at, now), receipt.cost)
    end
    log.receipts = table.concat(receipts)
    convertNotes(log, from.recentAdmissions(source), from.recentShares(source))
    return log
  end
  return Log
end
local function loadSortedSet()
  local FROM_MARKS = '1e15'
  local hasExpireTime = redis.REDIS_VERSION_NUM ~= nil -- both came in 7.0
  local function stampFor(retention)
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
    return stamp, stamp + period / 2 - 1
  end
  local function memberAfter(member, offset)
    if offset == 0 then
      return member
    end
    local low = sub(member, -9) + offset
    return format('%d%09d', sub(member, 1, -10) + (low - low % 1e9) / 1e9, low % 1e9)
  end
  local function prune(key, from, to, added)
    local count, allowed =
      call('ZCOUNT', key, from, to), math.min(removalsLeft + 2 * added, MOST_REMOVALS)
    if count > allowed and allowed > 0 then
      local firstKept = call('ZRANGEBYSCORE', key, from, to, 'WITHSCORES', 'LIMIT', allowed, '1')[2]
      local left = allowed - call('ZREMRANGEBYSCORE', key, from, '(' .. firstKept)
      if 2 * left > allowed then
        local most = math.min(left, math.max(math.ceil(left / 3), 2 * added))
        call('ZREM', key, unpack(call('ZRANGEBYSCORE', key, from, to, 'LIMIT', '0', most)))
      end
    elseif count > 0 and count <= allowed then
      call('ZREMRANGEBYSCORE', key, from, to)
    end
    removalsLeft = count < removalsLeft and removalsLeft - count or 0
    return count <= allowed
  end
  local LEDGER = 2e15
  local NO_NODE = { at = 0, number = 0, total = 0, lastRefunded = 0 }
  local MOST_NODES_REBUILT = 64
  local WRAP = 2 ^ 53
  local function minus(a, b)
    return a >= b and a - b or WRAP - (b - a)
  end
  local function plus(a, b)
    return b < 0 and minus(a, -b) or minus(a, WRAP - b)
  end
  local function lowbit(number)
    local lowest = 1
    while number % (lowest * 2) == 0 do
      lowest = lowest * 2
    end
    return lowest
  end
  local function checked(found, ...)
    return found or error("The key's sorted set has an entry that is no part of a log", 0), ...
  end
  local function parseNode(stored, score)
    local number, extra, total, refunds, lastRefunded, member =
      checked(string.match(stored, '^(%x+):(%d+):(%d+):(%d+):(%x+):(.*)$'))
    return {
      stored = stored,
      at = score - LEDGER,
      number = tonumber(number, 16),
      extra = extra + 0,
      total = total + 0,
      refunds = refunds == '0' and 0 or refunds + 0,
      lastRefunded = lastRefunded == '0' and 0 or tonumber(lastRefunded, 16),
      member = member,
    }
  end
  local function numberOf(stored)
    return checked(tonumber(sub(stored, 1, 12), 16))
  end
  local function fieldsOf(stored, pattern)
    return checked(string.match(stored, pattern, #'000000000001:' + 1))
  end
  local function encodeNode(node)
    local layout = '%012x:%d:%d:%d:%x:'
    node.stored = format(layout, node.number, node.extra, node.total, node.refunds, node.lastRefunded)
      .. node.member
    return node.stored
  end
  local function saveNodes(log, nodes)
    log.oldest = false
    for node in pairs(nodes) do
      call('ZREM', log.key, node.stored)
      call('ZADD', log.key, text(LEDGER + node.at), encodeNode(node))
    end
  end
  local function appendNode(log, at, member, extra)
    local newest = log.newest
    local node = {
      stored = false,
      at = at,
      number = newest.number + 1,
      extra = extra,
      total = plus(newest.total, extra),
      refunds = 0,
      lastRefunded = newest.lastRefunded,
      member = member,
    }
    log.newest, log.nodes[node.number], log.marks = node, node, log.marks + 1
    return text(LEDGER + at), encodeNode(node)
  end
  local function readNodes(log, back, count)
    local found = call('ZRANGE', log.key, text(-back - count), text(-1 - back), 'WITHSCORES')
    local nodes = {}
    for index = 1, #found, 2 do
      local score = tonumber(found[index + 1])
      if score >= LEDGER then
        local node = parseNode(found[index], score)
        log.nodes[node.number] = log.nodes[node.number] or node
        nodes[#nodes + 1] = log.nodes[node.number]
      end
    end
    return nodes
  end
  local function nodeAt(log, number)
    return log.nodes[number] or readNodes(log, log.newest.number - number, 1)[1]
  end
  local function nodeOf(log, member, at)
    local score = text(LEDGER + at)
    if log.listedAt ~= at or not log.listed[member] then
      log.listedAt, log.listed = at, {}
      for _, stored in ipairs(log.marks > 0 and call('ZRANGEBYSCORE', log.key, score, score) or {}) do
        local number, own = string.match(stored, '^(%x+):%d+:%d+:%d+:%x+:(.*)$')
        log.listed[string.match(own or '', '^%d+x:(.*)$') or own or ''] = number
      end
    end
    return log.listed[member] and nodeAt(log, tonumber(log.listed[member], 16))
  end
  local function refundsAt(log, number)
    if log.nodes[number] then
      return log.nodes[number].refunds
    elseif not log.refunds[number] then
      local rank = text(number - log.newest.number - 1)
      log.refunds[number] = fieldsOf(call('ZRANGE', log.key, rank, rank)[1], '^%d+:%d+:(%d+)') + 0
    end
    return log.refunds[number]
  end
  local function extraAfter(log, start)
    if log.newest.at <= start then
      return 0
    end
    local first = log.oldestAt > start and log.oldest
      or call('ZRANGEBYSCORE', log.key, format('(%d', LEDGER + start), '+inf', 'LIMIT', '0', '1')[1]
    local extra, total = fieldsOf(first, '^(%d+):(%d+)')
    local later, number, step = minus(log.newest.total, total + 0), numberOf(first) + 1, 1
    while number <= log.newest.lastRefunded do
      later = minus(later, refundsAt(log, number))
      while number % (step * 2) == 0 do
        step = step * 2
      end
      number = number + step
    end
    return extra + later
  end
  local function addRefund(log, node, amount, changed)
    while node do
      node.refunds, changed[node] = plus(node.refunds, amount), true
      local parent = node.number - lowbit(node.number)
      node = parent > 0 and nodeAt(log, parent)
    end
  end
  local function setExtra(log, node, extra)
    local changed = { [log.newest] = true }
    log.newest.lastRefunded = max(log.newest.lastRefunded, node.number)
    addRefund(log, node, node.extra - extra, changed)
    node.extra = extra
    saveNodes(log, changed)
  end
  local function dropEmptyNodes(log, isEmpty)
    local nodes, kept, stored = readNodes(log, 0, MOST_NODES_REBUILT), {}, {}
    for index, node in ipairs(nodes) do
      stored[index], kept[#kept + 1] = node.stored, not isEmpty(node) and node or nil
    end
    if #nodes == 0 or 2 * #kept > #nodes then
      return
    end
    local changed, lastRefunded = {}, min(log.newest.lastRefunded, nodes[1].number - 1)
    local newest = lastRefunded >= 0 and nodeAt(log, nodes[1].number - 1)
    for index = #nodes, 1, -1 do
      addRefund(log, nodes[index], -nodes[index].refunds, changed)
    end
    for _, node in ipairs(nodes) do
      log.nodes[node.number], changed[node] = nil, nil
    end
    call('ZREM', log.key, unpack(stored))
    log.listedAt = nil
    log.newest, log.marks = newest or NO_NODE, log.marks - #nodes
    if newest then
      newest.lastRefunded, changed[newest] = lastRefunded, true
    end
    saveNodes(log, changed)
    for _, node in ipairs(kept) do
      call('ZADD', log.key, appendNode(log, node.at, node.member, node.extra))
    end
  end
  local BLOCK, CLAIM, RECEIPTS = 1e15, 1.25e15, 1.5e15
  local BELOW_MARKS, BELOW_RECEIPTS, BELOW_LEDGER = '(1e15', '(1.5e15', '(2e15'
  local Log = { storage = 'sorted-set' }
  function Log.open(key)
    local lowest = try('ZRANGEBYSCORE', key, FROM_MARKS, '+inf', 'WITHSCORES', 'LIMIT', '0', '1')
    if lowest.err then
      return not string.find(lowest.err, 'WRONGTYPE', 1, true) and error(lowest) or nil
    end
    local log = {
      format = Log,
      key = key,
      sums = {},
      blockedUntil = 0,
      marks = 0,
      oldest = false,
      oldestAt = 0,
      newest = NO_NODE,
      nodes = {},
      refunds = {},
      added = 0,
      policy = false,
      changed = false,
      keepUntil = false,
    }
    if not lowest[1] then
      return log
    end
    log.newest = readNodes(log, 0, 1)[1] or NO_NODE
    local score = tonumber(lowest[2])
    if score >= LEDGER then
      log.oldest, log.oldestAt = lowest[1], score - LEDGER
      log.marks = log.newest.number - numberOf(log.oldest) + 1
    else
      log.marks = call('ZCOUNT', key, FROM_MARKS, '+inf')
      local blockEnd = (call('ZSCORE', key, 'block') or BLOCK) - BLOCK
      log.blockedUntil = blockEnd > now and blockEnd or 0
    end
    return log
  end
  local function proveWritable(log)
    call('ZADD', log.key, 'XX', '0', '')
  end
  local function countAfter(log, start)
    return call('ZCOUNT', log.key, format('(%d', start), BELOW_MARKS)
  end
  function Log.usedAfter(log, start)
    return countAfter(log, start) + (log.newest ~= NO_NODE and extraAfter(log, start) or 0)
  end
  function Log.lastToLeave(log, start, used, room)
    local count = log.newest == NO_NODE and used or countAfter(log, start)
    local function timeOf(nth)
      if nth > count then
        return log.newest.at -- a node can outlive an admission that another program pruned
      end
      local rank = text(nth - 1 - count - log.marks)
      return math.ceil(call('ZRANGE', log.key, rank, rank, 'WITHSCORES')[2])
    end
    if used == count then
      return timeOf(used - room)
    end
    local low, high = 1, count + 1
    while low < high do
      local nth = min(2 * low - 1, math.floor((low + high) / 2))
      if Log.usedAfter(log, timeOf(nth)) <= room then
        high = nth
      else
        low = nth + 1
      end
    end
    return timeOf(low)
  end
  function Log.recall(log, step, _, calls)
    local member = memberAfter(step.member, step.offset)
    local at = call('ZSCORE', log.key, member)
      or step.verb == 'reserve' and call('ZSCORE', log.key, 'r' .. member)
    if at then
      local node = step.verb == 'share' and nodeOf(log, member, at)
      return min(calls, tonumber(node and string.match(node.member, '^(%d+)x:') or 1)), tonumber(at)
    end
  end
  local function addMark(log, score, member)
    log.marks = log.marks + call('ZADD', log.key, text(score), member)
  end
  local function removeMark(log, member)
    log.marks = log.marks - call('ZREM', log.key, member)
  end
  function Log.add(log, step, cost, calls)
    local reserves, sharers = step.verb == 'reserve', ''
    if step.verb == 'share' then
      cost, calls, sharers = cost * calls, 1, format('%dx:', calls)
    end
    local hasNode = cost > 1 or reserves
    local at = hasNode and max(now, log.newest.at) or now
    local atText = text(at)
    for offset = step.offset, step.offset + calls - 1 do
      local member = (reserves and 'r' or '') .. memberAfter(step.member, offset)
      if hasNode and offset == step.offset then
        call('ZADD', log.key, atText, member, appendNode(log, at, sharers .. member, cost - 1))
      elseif call('ZADD', log.key, 'NX', atText, member) == 0 then
        log.added = log.added + offset - step.offset
        return at, offset - step.offset
      elseif hasNode then
        call('ZADD', log.key, appendNode(log, at, member, cost - 1))
      end
      if reserves then
        addMark(log, RECEIPTS + at, 'open:' .. member)
      end
    end
    log.added = log.added + calls
    return at
  end
  function Log.openReceipts(log, start)
    return call('ZCOUNT', log.key, format('(%d', RECEIPTS + start), BELOW_LEDGER)
  end
  function Log.find(log, member)
    local at = tonumber(call('ZSCORE', log.key, member))
    local node = at and nodeOf(log, member, at)
    return at, node and node.extra + 1 or 1, node
  end
  local function isEmpty(node)
    return node.extra == 0 and sub(node.member, 1, 1) ~= 'r'
  end
  function Log.setCost(log, member, cost, closes)
    local at, held, node = Log.find(log, member)
    local name, extra = member, max(0, cost - 1)
    proveWritable(log)
    if sub(member, 1, 1) == 'r' and (closes or cost == 0) then
      name = sub(member, 2)
      removeMark(log, 'open:' .. member)
    end
    if node and (extra ~= node.extra or name ~= member) then
      node.member = name ~= member and name or node.member
      setExtra(log, node, extra)
    elseif not node and cost > held then
      at = max(at, log.newest.at)
      call('ZADD', log.key, appendNode(log, at, name, extra))
      log.keepUntil = max(log.keepUntil or 0, at + log.policy.retention)
    end
    if cost > 0 and name ~= member then
      call('ZADD', log.key, text(at), name)
    end
    if cost == 0 or name ~= member then
      call('ZREM', log.key, member)
    end
    log.emptied = log.emptied or node and extra == 0
  end
  function Log.giveBack(log, refund, start)
    local at, held = Log.find(log, refund.admission)
    if at and at > start then
      Log.setCost(log, refund.admission, min(held, refund.keep))
      return true
    end
  end
  function Log.setBlock(log, moment)
    if moment > 0 then
      addMark(log, BLOCK + moment, 'block')
    else
      proveWritable(log)
      removeMark(log, 'block')
    end
  end
  function Log.claimOf(log)
    local from = format('(%d', CLAIM + now)
    local found = log.marks > 0
        and call('ZRANGEBYSCORE', log.key, from, BELOW_RECEIPTS, 'WITHSCORES', 'LIMIT', '0', '1')
      or {}
    return found[1] and tonumber(sub(found[1], #'claim:' + 1)), found[2] and found[2] - CLAIM
  end
  function Log.setClaim(log, writer, moment)
    if moment > 0 then
      addMark(log, CLAIM + moment, 'claim:' .. text(writer))
    else
      removeMark(log, 'claim:' .. text(writer))
    end
  end
  local function expiryOf(log)
    local expiry = call(hasExpireTime and 'PEXPIRETIME' or 'PTTL', log.key)
    return (hasExpireTime or expiry < 0) and expiry or now + expiry
  end
  function Log.lastsUntil(log, moment)
    return expiryOf(log) >= moment
  end
  local function pruneAll(log)
    local start, added = now - log.policy.retention, log.added
    local pruned = prune(log.key, '0', text(start), added)
    if log.marks > 0 then
      pruned = prune(log.key, text(LEDGER), text(LEDGER + start), added) and pruned
      if call('ZCOUNT', log.key, FROM_MARKS, BELOW_LEDGER) > 0 then
        prune(log.key, FROM_MARKS, text(BLOCK + now), 1)
        prune(log.key, text(CLAIM), text(CLAIM + now), 1)
        pruned = prune(log.key, text(RECEIPTS), text(RECEIPTS + start), added) and pruned
      end
    end
    return pruned
  end
  function Log.save(log)
    if log.emptied and log.marks > 2 * countAfter(log, -1) + 16 then
      dropEmptyNodes(log, isEmpty)
    end
    if not log.keepUntil then
      return
    end
    local policy, expiry = log.policy, expiryOf(log)
    if not policy.stamp then
      policy.stamp, policy.oddStamp = stampFor(policy.retention)
    end
    local stamp, oddStamp = policy.stamp, policy.oddStamp
    if expiry == oddStamp and log.keepUntil <= expiry then
      return
    end
    if log.added == 0 then
      proveWritable(log)
    end
    local wanted = log.added > 0 and pruneAll(log) and oddStamp or oddStamp + 2
    wanted = max(wanted, log.keepUntil, (expiry == stamp or expiry == stamp + 2) and 0 or expiry)
    call('PEXPIREAT', log.key, text(wanted + 1 - wanted % 2))
  end
  function Log.delete(log, inSlices)
    proveWritable(log)
    if call('ZCARD', log.key) <= removalsLeft then
      removalsLeft = removalsLeft - call('ZCARD', log.key)
    elseif try('UNLINK', log.key) == 1 then
      return 1
    elseif inSlices then
      prune(log.key, '-inf', '+inf', 8)
      return 2
    end
    return call('DEL', log.key)
  end
  local EXACT_ENTRIES, MOST_RECENT_ENTRIES, RECENT_MS = 104, 1000, 10000
  local function newestAdmissions(log, count)
    if count == 0 then
      return {}
    end
    return call('ZRANGE', log.key, text(-count - log.marks), text(-1 - log.marks), 'WITHSCORES')
  end
  local function readNewest(log, start, units)
    local found, boundary = newestAdmissions(log, min(countAfter(log, start), EXACT_ENTRIES)), start
    local nodes = log.newest ~= NO_NODE
        and call('ZRANGE', log.key, text(-min(log.marks, EXACT_ENTRIES)), '-1', 'WITHSCORES')
      or {}
    if #found == 2 * EXACT_ENTRIES then
      boundary = math.ceil(found[2])
    end
    if #nodes == 2 * EXACT_ENTRIES then
      boundary = max(boundary, nodes[2] - LEDGER)
    end
    local function add(at, amount)
      if at > boundary and amount > 0 then
        units[at] = (units[at] or 0) + amount
      end
    end
    for index = 2, #found, 2 do
      add(math.ceil(found[index]), 1)
    end
    for index = 2, #nodes, 2 do
      local at = nodes[index] - LEDGER
      add(at, at > boundary and fieldsOf(nodes[index - 1], '^(%d+):') + 0 or 0)
    end
    return boundary
  end
  function Log.unitsByTime(log, start, cellOf)
    local units = {}
    local upper = readNewest(log, start, units)
    local counted = upper > start and Log.usedAfter(log, upper)
    local later, all = counted and countAfter(log, upper), counted and countAfter(log, start)
    while upper > start do
      local rank = text(-1 - later - log.marks)
      local at = math.ceil(call('ZRANGE', log.key, rank, rank, 'WITHSCORES')[2] or start)
      at = at > start and min(at, upper) or upper
      upper = later < all and max(start, cellOf(at) - 1) or start
      later = countAfter(log, upper)
      local used = later + (log.newest ~= NO_NODE and extraAfter(log, upper) or 0)
      units[at], counted = used > counted and used - counted or nil, used
    end
    return units
  end
  function Log.oldestAfter(log, start)
    local from = format('(%d', start)
    local found = call('ZRANGEBYSCORE', log.key, from, BELOW_MARKS, 'WITHSCORES', 'LIMIT', '0', '1')
    return min(math.ceil(found[2] or now), now)
  end
  function Log.recentAdmissions(log)
    return newestAdmissions(log, min(countAfter(log, now - RECENT_MS), MOST_RECENT_ENTRIES))
  end
  function Log.recentShares(log)
    local shares, from = {}, text(LEDGER + now - RECENT_MS)
    local count = log.marks > 0 and min(call('ZCOUNT', log.key, from, '+inf'), MOST_RECENT_ENTRIES)
      or 0
    for _, stored in ipairs(count > 0 and call('ZRANGE', log.key, text(-count), '-1') or {}) do
      if string.find(stored, 'x:', 1, true) then
        local calls, member = string.match(stored, ':(%d+)x:(%d+)$')
        shares[member or ''] = tonumber(calls)
      end
    end
    return shares
  end
  function Log.receiptsAfter(log, start)
    local receipts, from = {}, format('(%d', RECEIPTS + start)
    for _, mark in ipairs(log.marks > 0 and call('ZRANGEBYSCORE', log.key, from, BELOW_LEDGER) or {}) do
      local member = sub(mark, #'open:' + 1)
      local at, cost = Log.find(log, member)
      receipts[#receipts + 1] = at and { member = member, at = at, cost = cost }
    end
    return receipts
  end
  return Log
end
local logs, loaded = {}, {}
local conversionsLeft = 8
local MOST_RECEIPTS_CONVERTED = 200
local function compact()
  loaded.compact = loaded.compact or loadCompact()
  return loaded.compact
end
local function sortedSet()
  loaded.sortedSet = loaded.sortedSet or loadSortedSet()
  return loaded.sortedSet
end
local function find(key, policy)
  local log = policy.storage ~= 'compact' and sortedSet().open(key)
  if log then
    return log
  end
  local value = try('GET', key)
  if type(value) == 'string' then
    log = compact().open(key, value)
  elseif not value then
    log = compact().create(key)
  elseif policy.storage == 'compact' then
    if not string.find(value.err, 'WRONGTYPE', 1, true) then
      error(value)
    end
    log = sortedSet().open(key)
  end
  return log or error('WRONGTYPE The key holds something other than a log', 0)
end
local function open(key, policy)
  local log = logs[key] or find(key, policy)
  if not log.policy or policy.retention > log.policy.retention then
    log.policy = policy
  end
  logs[key] = log
  return log
end
local function change(log, keepUntil)
  local converts = log.policy.storage == 'compact' and log.format.storage ~= 'compact'
  if
    converts
    and not log.changed
    and not log.hasDecided
    and conversionsLeft > 0
    and log.format.openReceipts(log, now - log.policy.retention) <= MOST_RECEIPTS_CONVERTED
  then
    log = compact().convert(log)
    logs[log.key], conversionsLeft = log, conversionsLeft - (log.count > 16 and 1 or 1 / 16)
  end
  log.changed, log.keepUntil =
    true, keepUntil and max(keepUntil, log.keepUntil or 0) or log.keepUntil
  return log
end
local function remember(log, step, calls, at)
  if log.format.remember then
    log.format.remember(log, step, calls, at)
  elseif log.policy.storage == 'compact' then
    log.hasDecided = true
  end
end
local function delete(key, policy, inSlices)
  local log = logs[key]
    or type(try('ZCARD', key)) == 'number' and { key = key, format = sortedSet() }
    or find(key, policy)
  logs[key] = nil
  return log.format.delete(log, inSlices)
end
local MOST_OPEN_RECEIPTS, MOST_UNITS = 10000, 2 ^ 53 - 1
local CLAIM_LEASE_MS, CLAIM_GRACE_MS = 5000, 100
local function usedIn(log, length)
  local used = log.sums[length]
  if not used then
    used = log.format.usedAfter(log, now - length)
    log.sums[length] = used
  end
  return used
end
local function fitting(part)
  local log, cost, calls = part.log, part.cost, math.huge
  for window, length in ipairs(part.policy.windows) do
    local free = part.limits[window] - usedIn(log, length)
    calls = min(calls, (free - math.fmod(free, cost)) / cost)
  end
  return log.blockedUntil > 0 and 0 or max(calls, 0)
end
local AT, BLOCKED_UNTIL = 3, 4
local function verdictOf(part, calls, allowed, charged)
  local log, cost, opensAt = part.log, part.cost, now
  local verdict = { calls, allowed and 1 or 0, now, allowed and 0 or log.blockedUntil, 0, 0 }
  for window, length in ipairs(part.policy.windows) do
    local limit, used, roomAt = part.limits[window], usedIn(log, length), now
    if cost > limit then
      opensAt, roomAt = nil, now + length
    elseif not allowed and cost > limit - used then
      roomAt = log.format.lastToLeave(log, now - length, used, limit - cost) + length
    end
    opensAt, used = opensAt and max(opensAt, roomAt), max(0, used - charged)
    verdict[3 + 2 * window] = used < LEAST_TEXT and used or format('%.0f', used)
    verdict[4 + 2 * window] = roomAt
  end
  return verdict, opensAt
end
local function peek(part)
  return (verdictOf(part, 1, fitting(part) > 0, 0))
end
local function setBlock(log, moment)
  log = change(log, moment > 0 and max(moment, now + log.policy.retention) or nil)
  log.format.setBlock(log, moment)
  log.blockedUntil = moment
  return log
end
local function claimAgainst(log, step)
  if step.verb == 'wait' or step.verb == 'claim' then
    local claimant, claimedUntil = log.format.claimOf(log)
    log.hasOwnClaim = claimant == step.writer
    return claimant ~= step.writer and claimedUntil
  end
end
local function admit(part, step, calls)
  local endsClaim = part.log.hasOwnClaim and (step.verb == 'wait' or step.verb == 'claim')
  local log = change(logs[part.log.key])
  part.log, part.verdict = log, verdictOf(part, calls, true, 0)
  local at, fewer = log.format.add(log, step, part.cost, calls)
  calls, part.verdict[1] = fewer or calls, fewer or calls
  part.verdict[AT], log.keepUntil = at, max(log.keepUntil or 0, at + log.policy.retention)
  for length, used in pairs(log.sums) do
    log.sums[length] = used + part.cost * calls
  end
  if endsClaim then
    log.format.setClaim(log, step.writer, 0)
  end
  return at
end
local function deny(part, step, calls)
  local log, policy, verb = logs[part.log.key], part.policy, step.verb
  local verdict, opensAt = verdictOf(part, calls, false, 0)
  local claimedUntil = claimAgainst(log, step)
  part.verdict, log.hasDecided = verdict, true
  if claimedUntil then
    verdict[6] = max(verdict[6], claimedUntil)
  end
  if not opensAt or opensAt == now or log.blockedUntil > 0 then
    return
  elseif verb == 'claim' and not claimedUntil then
    local claimEnd = min(opensAt, now + CLAIM_LEASE_MS) + CLAIM_GRACE_MS
    log = change(log, max(claimEnd, opensAt))
    log.format.setClaim(log, step.writer, claimEnd)
  elseif policy.blockDuration > 0 and verb ~= 'wait' and verb ~= 'claim' then
    verdict[BLOCKED_UNTIL] = setBlock(log, now + policy.blockDuration).blockedUntil
  elseif not log.format.lastsUntil(log, opensAt) and not log.keepUntil then
    change(log, now + policy.retention)
  end
end
local function decide(parts, step, calls)
  local fit, repeats, repeatAt = calls, nil, nil
  for _, part in ipairs(parts) do
    local log = part.log
    if not repeatAt then
      local count, at = log.format.recall(log, step, part.cost, calls)
      repeats, repeatAt = count or repeats, at
    end
    fit = claimAgainst(log, step) and 0 or min(fit, fitting(part))
  end
  if step.verb == 'reserve' and fit > 0 and not repeats then
    for _, part in ipairs(parts) do
      if
        part.log.format.openReceipts(part.log, now - part.policy.longest) >= MOST_OPEN_RECEIPTS
      then
        error(format('RECEIPTSFULL The key has %d open receipts', MOST_OPEN_RECEIPTS), 0)
      end
    end
  end
  local decided = repeats or fit > 0 and fit or calls
  for _, part in ipairs(parts) do
    local at = repeatAt
    if repeatAt then
      part.verdict = verdictOf(part, decided, true, part.cost * decided)
      part.verdict[AT] = repeatAt
    elseif repeats or fit == 0 then
      deny(part, step, decided)
    else
      at = admit(part, step, decided)
      decided = part.verdict[1]
    end
    part.log = logs[part.log.key]
    remember(part.log, step, decided, at)
  end
  return decided
end
local function giveBack(log, refund)
  local made = log.format.giveBack(log, refund, now - log.policy.longest)
  log.changed, log.hasDecided, log.sums = log.changed or made, true, {}
  return made and 1 or 0
end
local function settle(log, member, cost)
  local at, held = log.format.find(log, member)
  if not at or at <= now - log.policy.longest then
    return 0
  end
  local most = held + max(0, MOST_UNITS - usedIn(log, log.policy.retention))
  log.format.setCost(log, member, min(cost or held, most), true)
  log.changed, log.sums = true, {}
  return 1
end
local function block(log, duration, firstSent)
  if log.blockedUntil >= (firstSent > 0 and min(firstSent, now) or now) + duration then
    return 0
  end
  setBlock(log, now + duration)
  return 1
end
local function unblock(log)
  if log.blockedUntil == 0 then
    return 0
  end
  setBlock(log, 0)
  return 1
end
local function probe(key)
  if type(try('ZCARD', key)) == 'number' then
    call('ZADD', key, 'XX', '0', '')
  end
  if STORAGE == 'compact' and call('PTTL', key) == -2 then
    call('SET', key, '', 'XX')
  end
  local function info(section, field)
    local report = try('INFO', section)
    return type(report) == 'string' and string.match(report, field .. ':([%w-]+)') or ''
  end
  return { info('memory', 'maxmemory_policy'), info('cluster', 'cluster_enabled') }
end
local function readPolicy(storage, position)
  local policy = {
    storage = storage,
    retention = ARGV[position] + 0,
    blockDuration = ARGV[position + 1] + 0,
    windows = {},
    limits = {},
    longest = 0,
  }
  for window = 1, ARGV[position + 2] + 0 do
    policy.windows[window] = ARGV[position + 1 + 2 * window] + 0
    policy.limits[window] = ARGV[position + 2 + 2 * window] + 0
    policy.longest = max(policy.longest, policy.windows[window])
  end
  return policy, position + 3 + 2 * #policy.windows
end
local policies = { [0] = (readPolicy(STORAGE, 2)) }
local function shorten(verdicts)
  local verdict = verdicts[1]
  local isSimple = #verdicts == 1 and #verdict == 6 and verdict[2] == 1 and verdict[AT] == now
  return isSimple and type(verdict[5]) == 'number' and verdict[5] or verdicts
end
local function newStep(verb, member)
  local writer, counter = partsOf(member)
  return { verb = verb, member = member, offset = 0, writer = writer, counter = counter }
end
local asked = { parts = { {} } }
local function runDecision(key, name, position)
  local part, policy = asked.parts[1], policies[0]
  if position ~= asked.position then
    asked.position, part.policy, part.cost, part.limits = position, policy, 1, policy.limits
    if stepLengths[name] then
      part.cost, part.limits = ARGV[position + 1] + 0, {}
      for window = 1, windowCount do
        part.limits[window] = ARGV[position + 1 + window] + 0
      end
    end
    if not stepLengths[name] then
      asked.step, asked.calls = newStep('take', name), 1
    elseif name ~= 'peek' then
      asked.step, asked.calls =
        newStep(name, ARGV[position + windowCount + 3]), ARGV[position + windowCount + 2] + 0
    end
  end
  part.log = open(key, policy)
  if name == 'peek' then
    return { peek(part) }
  end
  local verdicts, step, calls = {}, asked.step, asked.calls
  step.offset = 0
  while step.offset < calls do
    local decided = decide(asked.parts, step, calls - step.offset)
    step.offset, verdicts[#verdicts + 1] = step.offset + decided, part.verdict
  end
  return name == 'share' and verdicts or shorten(verdicts)
end
local function runStep(key, position)
  local name = ARGV[position]
  if name == 'take' or not stepLengths[name] then
    return runDecision(key, name, position)
  end
  local function number(offset)
    return ARGV[position + offset] + 0
  end
  if name == 'probe' then
    return probe(key)
  elseif name == 'reset' or name == 'clear' then
    return delete(key, policies[0], name == 'clear')
  elseif name == 'refund' then
    return giveBack(open(key, policies[0]), { admission = ARGV[position + 1], keep = number(2) })
  elseif name == 'giveback' then
    local refund = newStep(name, ARGV[position + 2])
    refund.admission, refund.at, refund.seen = ARGV[position + 3], number(4), number(5)
    refund.units, refund.keep, refund.firstSent = number(6), number(7), number(8)
    return giveBack(open(key, policies[number(1)]), refund)
  elseif name == 'settle' then
    local log = open(key, policies[number(1)])
    return settle(log, 'r' .. ARGV[position + 2], tonumber(ARGV[position + 3]))
  elseif name == 'block' then
    return block(open(key, policies[number(1)]), number(2), number(3))
  elseif name == 'unblock' then
    return unblock(open(key, policies[number(1)]))
  end
  return runDecision(key, name, position)
end
local function failure(thrown)
  return { 'error', type(thrown) == 'table' and thrown.err or thrown }
end
local function runCall(parts, step, before)
  for index, part in ipairs(parts) do
    part.log = open(KEYS[before + index], part.policy)
  end
  if step.verb ~= 'peek' then
    decide(parts, step, 1)
  end
  for index, part in ipairs(parts) do
    reply[before + index + 1] = step.verb == 'peek' and { peek(part) } or shorten({ part.verdict })
  end
end
local function runAll(done, position)
  local step, parts = newStep(ARGV[position + 1], ARGV[position + 3]), {}
  for index = 1, ARGV[position + 4] + 0 do
    local policy, cost =
      policies[ARGV[position + 3 + 2 * index] + 0], ARGV[position + 4 + 2 * index]
    parts[index] = { policy = policy, cost = cost + 0, limits = policy.limits }
  end
  for offset = 0, ARGV[position + 2] - 1 do
    step.offset = offset
    local ok, thrown = pcall(runCall, parts, step, done)
    for index = done + 1, ok and 0 or done + #parts do
      reply[index + 1] = failure(thrown)
      if logs[KEYS[index]] then
        remember(logs[KEYS[index]], step, 1, false)
      end
    end
    done = done + #parts
  end
  return done, position + 5 + 2 * #parts
end
local done, position, lastStep = 0, firstStep, nil
while done < #KEYS do
  local name = ARGV[position]
  if name == 'policy' then
    policies[#policies + 1], position = readPolicy(ARGV[position + 1], position + 2)
  elseif name == 'all' then
    done, position = runAll(done, position)
  else
    if name then
      lastStep, position = position, position + (stepLengths[name] or 1)
    end
    done = done + 1
    if not reply[done + 1] then
      local ok, answer = pcall(runStep, KEYS[done], lastStep)
      reply[done + 1] = ok and answer or failure(answer)
    end
  end
end
local failures = nil
for key, log in pairs(logs) do
  if log.changed then
    local ok, thrown = pcall(log.format.save, log)
    if not ok then
      failures = failures or {}
      failures[key] = failure(thrown)
    end
  end
end
for index = 1, failures and #KEYS or 0 do
  reply[index + 1] = failures[KEYS[index]] or reply[index + 1]
end
return reply
