-- Every operation on an idempotency record. The states and their transitions are
-- those of store.Records.
--
-- A record is one string: a line, then the result.
--
--   1 <state> <awaited> <attempts> <ttl in ms> <fingerprint> <owner>\n<result>
--
-- A running record's key lives for its lease plus its TTL, so the lease holds
-- while the key has more than the TTL left, and no clock is read. <awaited> is 1
-- once a duplicate has met the running record; only then is its end published.
--
-- ARGV: the channel; the bytes that one claim or lookup may read, or 0 for any; and
-- for each key the operation, owner, fingerprint, lease, TTL, and the result or AtMostOnce.
-- Reply, for each key: a view, or the size of a record that is too large to read;
-- for the other operations 1 or 0; or UNREADABLE or FULL.

local call, pcall, find, format = redis.call, redis.pcall, string.find, string.format
local channel, share = ARGV[1], tonumber(ARGV[2])
local RUNNING, DONE, FAILED, UNKNOWN = 'running', 'done', 'failed', 'unknown'
local UNREADABLE, FULL = -1, -2
local LINE = '1 %s %s %d %d %s %s\n'
local full -- whether Redis has refused a new record for lack of memory

-- The operation under way, its key's value, and that as a record or nil for none.
local key, op, owner, fingerprint, lease, ttl, extra, value, r

-- A user who may not publish still gets everything else; waiters then poll.
local function publish() pcall('PUBLISH', channel, key) end

-- load reports whether the key holds a record or nothing.
local function load()
  value, r = pcall('GET', key), nil
  if type(value) == 'table' then
    if not find(value.err, 'WRONGTYPE', 1, true) then call('GET', key) end -- to raise its error
    return false
  elseif not value then
    return true
  end
  local state, awaited, attempts, life, print, holder = string.match(value, '^1 (%l+) ([01]) (%d+) (%d+) (%x+) (%x+)\n')
  if state ~= RUNNING and state ~= DONE and state ~= FAILED and state ~= UNKNOWN or #print ~= 64 then return false end
  r = {
    state = state, awaited = awaited, attempts = tonumber(attempts), ttl = tonumber(life),
    fingerprint = print, owner = holder, left = call('PTTL', key),
  }
  return true
end

-- A Redis at maxmemory lets a script go on writing once it has written, and always
-- allows PEXPIRE. So it settles old records, and new ones go first to be refused.
local function write(result)
  local px = format('%d', r.left)
  if value then call('PEXPIRE', key, px) end
  call('SET', key, format(LINE, r.state, r.awaited, r.attempts, r.ttl, r.fingerprint, r.owner) .. (result or ''), 'PX', px)
end

-- create grants a claim whose key is free, and returns its view.
local function create()
  local set = pcall('SET', key, format(LINE, RUNNING, '0', 1, ttl, fingerprint, owner), 'PX', format('%d', ttl + lease), 'NX')
  full = set and set.err and find(set.err, 'OOM ', 1, true)
  return set and set.ok and {RUNNING, 1, fingerprint, 1, lease, ttl + lease, ''}
end

-- move puts the record in a state, and starts its TTL anew.
local function move(state, result)
  local announce = state ~= RUNNING and r.awaited == '1'
  r.state, r.ttl, r.left = state, ttl, ttl
  if state == RUNNING then r.left = ttl + lease else r.awaited = '0' end
  write(result)
  if announce then publish() end
end

local function heldBy() return r and r.state == RUNNING and r.owner == owner end
local function completedBy() return r and r.state == DONE and r.owner == owner end
local function leaseLeft() return r.state == RUNNING and math.max(r.left - r.ttl, 0) or 0 end
local function abandoned() return r.state == FAILED or r.state == RUNNING and leaseLeft() == 0 end

local function view(granted, withResult)
  if not r then return {'none', 0, '', 0, 0, 0, ''} end
  local whole = withResult and r.state == DONE and value or '' -- to cut the line off here would copy and hash it all
  return {r.state, granted and 1 or 0, r.fingerprint, r.attempts, leaseLeft(), math.max(r.left, 0), whole}
end

local function claim()
  if not r then -- create was refused, or this call has since removed the record
    if full then return FULL end
    r = {awaited = '0', attempts = 1, fingerprint = fingerprint, owner = owner}
    move(RUNNING)
  elseif r.fingerprint ~= fingerprint then
    return view(false, false)
  elseif heldBy() then
    move(RUNNING)
  elseif r.owner == owner or not abandoned() then
    if r.state == RUNNING and r.awaited == '0' then
      r.awaited = '1'
      write()
    end
  elseif extra == '1' then
    move(UNKNOWN)
  else
    r.owner, r.attempts = owner, r.attempts + 1
    move(RUNNING)
  end
  return view(heldBy(), true)
end

local function settle()
  if not heldBy() then
    return (op == 'renew' or op == 'complete') and completedBy() and 1 or 0
  elseif op == 'renew' then
    move(RUNNING)
  elseif op == 'complete' then
    move(DONE, extra)
  elseif op == 'fail' then
    move(FAILED)
  elseif r.attempts > 1 then -- release
    r.attempts = r.attempts - 1
    move(FAILED)
  else
    call('DEL', key)
    if r.awaited == '1' then publish() end
  end
  return 1
end

-- size is 0 for a user who may not run STRLEN, who then reads whatever is there.
local function size()
  local bytes = pcall('STRLEN', key)
  return type(bytes) == 'number' and bytes or 0
end

local function run()
  if op == 'forget' then
    local removed = call('DEL', key)
    if removed == 1 then publish() end
    return removed
  end
  if share > 0 and (op == 'claim' or op == 'lookup') then
    local bytes = size()
    if bytes > share then return bytes end
  end
  if not load() then return UNREADABLE end
  if op == 'claim' then return claim() end
  if op == 'lookup' then return view(false, true) end
  return settle()
end

local function choose(i)
  key, op, owner, fingerprint, lease, ttl, extra = KEYS[i], unpack(ARGV, 6 * i - 3, 6 * i + 2)
  lease, ttl = tonumber(lease), tonumber(ttl)
end

local reply = {}
for i = 1, #KEYS do
  reply[i] = false
  if ARGV[6 * i - 3] == 'claim' then
    choose(i)
    reply[i] = create() or false
  end
end
for i = 1, #KEYS do
  if not reply[i] then
    choose(i)
    reply[i] = run()
  end
end
return reply
