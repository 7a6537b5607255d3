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

local key = KEYS[1]
local op, channel, owner, fingerprint = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local lease, ttl = tonumber(ARGV[5]), tonumber(ARGV[6])
local RUNNING, DONE, FAILED, UNKNOWN = 'running', 'done', 'failed', 'unknown'

-- A user who may not publish still gets everything else; waiters then poll.
local function publish()
  redis.pcall('PUBLISH', channel, key)
end

if op == 'forget' then
  local removed = redis.call('DEL', key)
  if removed == 1 then publish() end
  return removed
end

local r -- the record, or nil for none
local value = redis.pcall('GET', key)
if type(value) == 'table' and not string.find(value.err or '', 'WRONGTYPE', 1, true) then
  return value
elseif value then
  r = {}
  if type(value) == 'string' then
    r.state, r.awaited, r.attempts, r.ttl, r.fingerprint, r.owner, r.start =
      string.match(string.sub(value, 1, 160), '^1 (%l+) ([01]) (%d+) (%d+) (%x+) (%x+)\n()')
  end
  if r.state ~= RUNNING and r.state ~= DONE and r.state ~= FAILED and r.state ~= UNKNOWN or #r.fingerprint ~= 64 then
    return redis.error_reply('UNREADABLE record')
  end
  r.attempts, r.ttl = tonumber(r.attempts), tonumber(r.ttl)
  r.left = redis.call('PTTL', key)
end

local function write(result)
  local px = string.format('%d', r.left)
  -- A Redis at maxmemory lets a script go on writing once it has written. PEXPIRE
  -- is always allowed, so a full Redis refuses new records but settles old ones.
  if value then redis.call('PEXPIRE', key, px) end
  local line = string.format('1 %s %s %d %d %s %s\n', r.state, r.awaited, r.attempts, r.ttl, r.fingerprint, r.owner)
  redis.call('SET', key, line .. (result or ''), 'PX', px)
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

local function view(granted, withResult, policy)
  if not r then return {'none', 0, '', 0, 0, 0, '', ''} end
  local result = withResult and r.state == DONE and string.sub(value, r.start) or ''
  return {r.state, granted and 1 or 0, r.fingerprint, r.attempts, leaseLeft(), math.max(r.left, 0), result, policy or ''}
end

-- INFO tells the policy to users who may not run CONFIG.
local function evictionPolicy()
  local info = redis.pcall('INFO', 'memory')
  return type(info) == 'string' and string.match(info, 'maxmemory_policy:([%w-]+)') or ''
end

if op == 'lookup' then return view(false, true) end

if op == 'claim' then
  local policy = ARGV[8] == '1' and evictionPolicy() or ''
  if not r then
    r = {awaited = '0', attempts = 1, fingerprint = fingerprint, owner = owner}
    move(RUNNING)
  elseif r.fingerprint ~= fingerprint then
    return view(false, false, policy)
  elseif heldBy() then
    move(RUNNING)
  elseif r.owner == owner or not abandoned() then
    if r.state == RUNNING and r.awaited == '0' then
      r.awaited = '1'
      write()
    end
  elseif ARGV[7] == '1' then
    move(UNKNOWN)
  else
    r.owner, r.attempts = owner, r.attempts + 1
    move(RUNNING)
  end
  return view(heldBy(), true, policy)
end

if not heldBy() then
  return (op == 'renew' or op == 'complete') and completedBy() and 1 or 0
elseif op == 'renew' then
  move(RUNNING)
elseif op == 'complete' then
  move(DONE, ARGV[7])
elseif op == 'fail' then
  move(FAILED)
elseif r.attempts > 1 then -- release
  r.attempts = r.attempts - 1
  move(FAILED)
else
  redis.call('DEL', key)
  if r.awaited == '1' then publish() end
end
return 1
