-- What processes ask of the store: to join, renew or leave, and to set the limit.
--
-- The store books for each process the most that it may be using, and grants only what is not
-- booked. A request has absolute values and a sequence number, so losing or repeating it is harmless.

-- The codes of `Contention` and `Recovery` in mod.rs.
local UNCONTENDED, CONTENDED, CROWDED = 0, 1, 2
local NO_RECOVERY, DATA_LOST, UNKNOWN_SERVER = 0, 1, 2
local TURN_MS_PER_SLOT = 100

-- Leases expire by a clock of the limit's own. It follows the store's, but never goes back, and it
-- counts little of a silence that ends with a renewal: then the store was away, not the others.
-- It counts 30% of a lease at most, the part in which a client gives out no slots.
local function advance_clock(header, is_renewal)
  local time = store_time()
  local elapsed = max(time - (header.time or time), 0)
  if is_renewal then elapsed = min(elapsed, floor(header.lease * 0.3)) end
  header.time, header.clock = time, (header.clock or 0) + elapsed
  return header.clock
end

-- Returns the processes that have not expired, and the index of the one stored in `field`.
local function expire(processes, field, clock)
  local live, own = {}, nil
  for i = 1, #processes do
    local p = processes[i]
    if p.expires <= clock then
      remove(p)
    else
      live[#live + 1] = p
      if p.field == field then own = #live end
    end
  end
  return live, own
end

-- A store that may have lost data only confirms what processes hold, until any lease that it has
-- forgotten is over. Returns how much longer that lasts, and why.
local function recovery(header, lease, connected_for)
  local server = server_id()
  if not header.recovery or (server and server ~= header.server) then
    header.recovery = max(header.recovery or 0, header.clock + lease)
  end
  header.server = server or header.server
  if header.recovery > header.clock then return header.recovery - header.clock, DATA_LOST end
  -- Without an id, only a new connection shows that the server may be another.
  if not server and connected_for < lease then return lease - connected_for, UNKNOWN_SERVER end
  return 0, NO_RECOVERY
end

-- The stored limit, or else the lowest that a process has declared.
local function limit_of(header, processes)
  if (header.limit or 0) > 0 then return header.limit end
  local limit = math.huge
  for i = 1, #processes do
    local p = processes[i]
    if p.limit < limit then limit = p.limit end
  end
  return limit
end

-- Sets the share and target of each process but the `fixed`, which keep what is booked for them.
-- Returns the others in order, the slots that are not booked, and whether the others are crowded.
local function plan(processes, limit, clock)
  local sharing, slots, free = {}, limit, limit
  for i = 1, #processes do
    local p = processes[i]
    free = free - p.booked
    if p.minimum > limit then p.minimum = limit end
    if p.fixed then slots = slots - p.booked else sharing[#sharing + 1] = p end
  end
  return sharing, free, divide(sharing, max(slots, 0), free, clock)
end

-- Joins, renews or leaves. `Request` and `Reply` in mod.rs describe the arguments and the result.
local function lease_call(operation, field, sequence, lease, declared, claimed, running, demand,
                          minimum, blocked, can_refuse, stored_limit, limit_time, connected_for)
  local header, all = load()
  local clock = advance_clock(header, operation ~= 'join' and header.lease == lease)
  local processes, own = expire(all, field, clock)
  local old = processes[own]
  -- A late or repeated request changes nothing.
  if old and old.sequence >= sequence then return nil end
  if header.lease ~= lease and #processes > 0 then
    incompatible('other processes use it with a lease of %d ms, and this one has %d ms',
      header.lease, lease)
  end
  header.lease = lease
  -- Processes remember a stored limit, so that the store can't lose it.
  if limit_time > (header.limit_time or 0) then
    header.limit, header.limit_time = stored_limit, limit_time
  end
  local wait, why = recovery(header, lease, connected_for)
  save_header(header)

  if operation == 'leave' then
    if own then remove(table.remove(processes, own)) end
    if why ~= DATA_LOST and #processes > 0 then
      local sharing, free, crowded = plan(processes, limit_of(header, processes), clock)
      send_hints(sharing, free, crowded, find_contention(sharing))
    end
    return { declared, 0, lease, UNCONTENDED, NO_RECOVERY, 0, stored_limit, limit_time }
  end

  local held = max(claimed, running)
  local me = {
    field = field, sequence = sequence, expires = clock + lease, limit = declared,
    grant = claimed, booked = held, demand = demand, minimum = min(max(minimum, 1), demand),
    blocked = blocked, turn = clock, hinted = false, contended = false,
    fixed = why == UNKNOWN_SERVER, share = 0, target = 0,
  }
  -- It keeps its turn, or its place in line.
  if old and (old.turn > clock or is_waiting(old)) then me.turn = old.turn end
  processes[own or #processes + 1] = me
  local limit = limit_of(header, processes)
  local sharing, free, crowded = plan(processes, limit, clock)

  -- A process keeps slots over its target until another needs them.
  local grant = claimed
  if why == NO_RECOVERY then
    grant = (crowded or shortage(sharing, free) > 0) and me.target or max(me.target, claimed)
  end
  -- The guarantee rests on this line and on `recovery`. The rest is only about who gets what.
  me.grant = max(min(grant, free + held), 0)
  me.booked = max(me.grant, held)
  if crowded and me.demand > 0 and not is_waiting(me) and me.turn <= clock then
    me.turn = clock + min(TURN_MS_PER_SLOT * limit, floor(lease / 5))
  end
  local deadlocked = blocked > 0 and is_deadlock(processes, limit)
  if deadlocked and can_refuse == 1 then
    -- This process refuses a waiter, which ends the deadlock, so no other is to see it.
    me.blocked = 0
  elseif deadlocked then
    deadlocked = false
    -- Only once, or two that can't refuse would have each other call for ever.
    if not old or old.blocked ~= blocked then hint_blocked(processes, me) end
  end
  if why ~= DATA_LOST then
    local is_contended = find_contention(sharing)
    -- It needs no hint, since it is about to be answered.
    me.contended, me.hinted = is_contended(me), true
    send_hints(sharing, free + held - me.booked, crowded, is_contended)
    me.hinted = false
  end
  save(me)

  local call_in = min(next_change(me, processes, clock), why == NO_RECOVERY and lease or wait)
  local contention = me.contended and (crowded and CROWDED or CONTENDED) or UNCONTENDED
  return {
    limit, me.grant, call_in, contention, why, deadlocked and 1 or 0,
    header.limit or 0, header.limit_time or 0,
  }
end

-- 0 removes the stored limit.
local function set_limit(limit)
  local header, processes = load()
  header.limit, header.limit_time = limit, max(store_time(), (header.limit_time or 0) + 1)
  save_header(header)
  for _, p in ipairs(processes) do
    hint(p)
  end
end

if ARGV[1] == 'set_limit' then return set_limit(tonumber(ARGV[2])) end
local numbers = {}
for i = 3, #ARGV do
  numbers[i - 2] = tonumber(ARGV[i])
end
return lease_call(ARGV[1], PROCESS .. ARGV[2], unpack(numbers))
