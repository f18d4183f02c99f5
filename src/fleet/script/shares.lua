-- Divides a limit between processes. Nothing here touches the store.
--
-- Each process is given a `share`, the slots that are due to it and that it has a use for, and a
-- `target`, which adds its part of the slots that nobody wants.

local floor, min, max = math.floor, math.min, math.max

local function is_waiting(process)
  return process.grant < process.minimum
end

-- With enough to go round, the order is by grant, so that a remainder stays where it is. If not, it
-- is those whose turn it is, then the waiters by arrival, then those who have had their turn.
local function put_in_order(processes, crowded, clock)
  -- Only the ranks are sorted: comparing processes in Lua is slow.
  local ranks, by_rank = {}, {}
  for i = 1, #processes do
    local p = processes[i]
    local rank = p.grant
    if crowded then
      rank = p.turn > clock and -1 or is_waiting(p) and p.turn or p.turn + clock + 1
    end
    local equals = by_rank[rank]
    if equals then
      equals[#equals + 1] = p
    else
      ranks[#ranks + 1], by_rank[rank] = rank, { p }
    end
  end
  table.sort(ranks)
  local count = 0
  for i = 1, #ranks do
    local equals = by_rank[ranks[i]]
    for j = 1, #equals do
      processes[count + j] = equals[j]
    end
    count = count + #equals
  end
end

-- Gives each process in line its minimum. Nobody passes one that has yet to get it, so a heavy job
-- gathers its slots and the next free slot goes to whoever has waited longest.
local function admit(processes, slots, free, crowded)
  -- Blocked slots come first: their holders wait for more, and can't give them up.
  for i = 1, #processes do
    local p = processes[i]
    p.share = p.blocked
    slots = slots - p.blocked
  end
  local admitted, unblocked = {}, slots
  for i = 1, #processes do
    local p = processes[i]
    local more = p.minimum - p.blocked
    if p.demand > 0 and more <= unblocked then
      if more > slots then break end
      admitted[#admitted + 1] = p
      p.share, slots = p.minimum, slots - more
      if p.minimum > p.booked then free = free - (p.minimum - p.booked) end
      if crowded and free < 0 then break end
    end
  end
  return admitted, max(slots, 0)
end

-- Raises the shares together, in whole jobs, until each has its demand or the slots run out. This
-- is max-min fairness. Returns the slots left.
local function fill(processes, slots)
  local function raise_to(level, commit)
    local cost = 0
    for i = 1, #processes do
      local p = processes[i]
      local share = p.demand <= level and p.demand or level - level % p.minimum
      if share > p.share then
        cost = cost + share - p.share
        if commit then p.share = share end
      end
    end
    return cost
  end

  local low, high = 0, 0
  for i = 1, #processes do
    local p = processes[i]
    if p.demand > high then high = p.demand end
  end
  while low < high do
    local level = high - floor((high - low) / 2)
    if raise_to(level) <= slots then low = level else high = level - 1 end
  end
  slots = slots - raise_to(low, true)
  -- What is left is too little for all, so those last in order get one more job each.
  for i = #processes, 1, -1 do
    local p = processes[i]
    if slots == 0 then break end
    local step = min(p.minimum, p.demand - p.share)
    if step <= slots then p.share, slots = p.share + step, slots - step end
  end
  return slots
end

-- Divides `slots`, of which `free` are not booked, and sorts `processes` by who is served first.
-- Returns whether they are crowded: too many for each to run a job, so that they take turns.
local function divide(processes, slots, free, clock)
  local minimums, count = 0, #processes
  for i = 1, #processes do
    local p = processes[i]
    minimums = minimums + p.minimum
  end
  local crowded = minimums > slots
  put_in_order(processes, crowded, clock)
  local left = fill(admit(processes, slots, free, crowded))
  local spare = crowded and 0 or left
  local each, first_with_more = floor(spare / count), count - spare % count + 1
  for i = 1, #processes do
    local p = processes[i]
    p.target = p.share + each + (i >= first_with_more and 1 or 0)
  end
  return crowded
end

-- Whether no process that waits for its own slots could move, even if all other work ended.
local function is_deadlock(processes, limit)
  local fewest = math.huge
  for i = 1, #processes do
    local p = processes[i]
    if p.blocked > 0 then
      limit, fewest = limit - p.blocked, min(fewest, p.minimum - p.blocked)
    end
  end
  return fewest > limit
end
