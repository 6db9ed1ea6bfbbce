-- A compact log's open receipts, oldest first. There can be thousands, and each string that is built
-- costs time by its length. So a call's edits are listed, and made together.

-- After the writer and the counter: the admission's time and its cost.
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

-- Opens a receipt or changes it. A cost of 0 closes it.
local function editReceipt(log, id, at, cost)
  log.edits = log.edits or { byId = {}, added = 0 }
  local edits = log.edits
  local edit = edits.byId[id]
  if not edit then
    -- A new one goes after those that are stored.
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

-- The position of the first stored receipt that was made after `start`.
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

-- Only a reservation can be found by its member.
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
