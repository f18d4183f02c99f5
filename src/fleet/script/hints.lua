-- Who should call the store before its next renewal, once shares and targets are set.

-- Spare slots move only to a process that has under half of its target, so that a steady load
-- makes no calls.
local function is_short(p)
  return p.grant < p.share or p.grant * 2 < p.target
end

-- How many slots the processes that are short need, beyond `free`.
local function shortage(processes, free)
  local lacking = 0
  for i = 1, #processes do
    local p = processes[i]
    if p.target > p.booked and is_short(p) then lacking = lacking + p.target - p.booked end
  end
  return lacking - free
end

-- Returns a function that tells whether a process has others beside it that get less than they want.
local function find_contention(processes)
  local wanting = 0
  for i = 1, #processes do
    if processes[i].share < processes[i].demand then wanting = wanting + 1 end
  end
  return function(p) return wanting > (p.share < p.demand and 1 or 0) end
end

-- Recalls slots until they cover the shortage, from the largest grant down. If the processes are
-- crowded, it recalls every slot that is over a target.
local function recall(processes, free, crowded)
  local lacking = crowded and math.huge or shortage(processes, free)
  for i = #processes, 1, -1 do
    local p = processes[i]
    if lacking <= 0 then break end
    if p.grant > p.target or (free < 0 and p.grant > 0) then
      local keep = max(min(p.target, free + p.booked), 0)
      if p.grant > keep then
        hint(p, keep)
        lacking = lacking - (p.grant - keep)
      end
    end
  end
end

-- Hints as many of those that are short as can be served.
local function offer(processes, free)
  for i = 1, #processes do
    local p = processes[i]
    if free + p.booked > p.grant and is_short(p) then
      hint(p)
      free = max(free - max(p.target - p.booked, 0), min(free, 0))
    end
  end
end

local function send_hints(processes, free, crowded, is_contended)
  recall(processes, free, crowded)
  offer(processes, free)
  -- Only a process that knows of contention calls early to give up slots, so tell those that don't.
  for i = 1, #processes do
    local p = processes[i]
    if p.grant > 0 and not p.contended and is_contended(p) then hint(p) end
  end
end

-- `me` can't break a deadlock, so the other blocked processes are asked to call and find it.
local function hint_blocked(processes, me)
  for _, p in ipairs(processes) do
    if p ~= me and p.blocked > 0 then hint(p) end
  end
end

-- How soon something changes for `me` that nobody will call about: its turn ends, or a process
-- expires whose slots it could use.
local function next_change(me, processes, clock)
  local at = me.turn > clock and me.turn or me.expires
  if me.demand > me.grant then
    for i = 1, #processes do
      local p = processes[i]
      if p.expires < at and (p.booked > 0 or p.share > 0) then at = p.expires end
    end
  end
  return at - clock
end
