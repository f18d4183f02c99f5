-- Reads and writes a limit's hash, in format version 1.

local KEY, VERSION, PROCESS = KEYS[1], '1', 'process:'
local NUMBERS = { 'lease', 'time', 'clock', 'recovery', 'limit', 'limit_time' }
-- Binary, because every call reads every process, and parsing text would be the slowest part.
local RECORD = '>dddddddddBBB'
local KEPT_UNUSED_MS = 7 * 24 * 3600 * 1000

local function incompatible(...)
  error(redis.error_reply('INCOMPATIBLE ' .. string.format(...)))
end

local function read_process(field, sequence, expires, limit, grant, booked, demand, minimum, blocked,
                            turn, hinted, contended, fixed)
  return {
    field = field, sequence = sequence, expires = expires, limit = limit, grant = grant,
    booked = booked, demand = demand, minimum = minimum, blocked = blocked, turn = turn,
    hinted = hinted == 1, contended = contended == 1, fixed = fixed == 1,
    -- Not stored. Naming them here saves resizing the table later.
    share = 0, target = 0,
  }
end

-- Returns the fields that are about the whole limit, and the processes.
local function load()
  local fields, header, processes = redis.call('HGETALL', KEY), {}, {}
  local version = #fields == 0 and VERSION or redis.call('HGET', KEY, 'version')
  if not version then
    incompatible('the key holds a hash that formic did not write')
  elseif version ~= VERSION then
    incompatible('it is stored in format version %q, and this release reads version %s',
      version, VERSION)
  end

  for i = 1, #fields, 2 do
    if string.find(fields[i], PROCESS, 1, true) == 1 then
      processes[#processes + 1] = read_process(fields[i], struct.unpack(RECORD, fields[i + 1]))
    else
      header[fields[i]] = fields[i + 1]
    end
  end
  for _, name in ipairs(NUMBERS) do
    header[name] = tonumber(header[name])
  end
  return header, processes
end

local function save_header(header)
  local fields = { 'version', VERSION }
  for _, name in ipairs({ 'server', unpack(NUMBERS) }) do
    if header[name] then
      fields[#fields + 1] = name
      fields[#fields + 1] = header[name]
    end
  end
  redis.call('HSET', KEY, unpack(fields))
  if (header.limit or 0) > 0 then
    redis.call('PERSIST', KEY)
  else
    redis.call('PEXPIRE', KEY, KEPT_UNUSED_MS)
  end
end

local function save(p)
  redis.call('HSET', KEY, p.field, struct.pack(RECORD,
    p.sequence, p.expires, p.limit, p.grant, p.booked, p.demand, p.minimum, p.blocked, p.turn,
    p.hinted and 1 or 0, p.contended and 1 or 0, p.fixed and 1 or 0))
end

local function remove(p)
  redis.call('HDEL', KEY, p.field)
end

-- Asks a process to call, unless it has been asked since its last call. If it is to `keep` fewer
-- slots, it gives up the others first, which saves it a second call.
local function hint(p, keep)
  if not p.hinted then
    p.hinted = true
    save(p)
    -- Only a hint: if it is refused or lost, the process still calls to renew.
    redis.pcall('PUBLISH', 'formic:' .. string.sub(p.field, #PROCESS + 1), keep or '')
  end
end

local function store_time()
  local time = redis.call('TIME')
  return time[1] * 1000 + floor(time[2] / 1000)
end

-- Changes when the server restarts or a replica is promoted. `nil` if the store won't say.
local function server_id()
  local info = redis.pcall('INFO', 'server', 'replication')
  if type(info) ~= 'string' then return nil end
  local run, history = string.match(info, 'run_id:(%x+).*master_replid:(%x+)')
  return run and run .. '/' .. history
end
