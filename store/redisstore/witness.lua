-- Says how this server is set up, and whether it has lost data. For the second it
-- keeps a marker, which each batch of claims moves on:
--
--   1 <epoch> <count> <its TTL when written> <ms since the last loss then, or -1> <run_id or ->
--
-- Data was lost if the marker is gone or behind what a replica saw, or if another
-- process wrote it and there is no append-only file. A loss starts a new epoch.
--
-- ARGV: 1 to ask INFO; the claims' TTL, or 0 to leave the marker alone; how much longer
-- it lives; a new epoch; the epoch and count that this replica last saw, and how many ms ago.
-- Reply: INFO's verdict ('', 'denied' or 'read'), the policy if it evicts, aof_enabled;
-- the epoch or '' if there is none to rely on, the count, ms since the last loss.

local key, margin, fresh = KEYS[1], tonumber(ARGV[3]), ARGV[4]
local life = ARGV[2] + margin
local knownEpoch, knownCount, knownAgo = ARGV[5], tonumber(ARGV[6]), tonumber(ARGV[7])

local info = ARGV[1] == '1' and redis.pcall('INFO')
local verdict = type(info) == 'string' and 'read' or info and 'denied' or ''
local function field(name)
  local _, at = string.find(verdict == 'read' and info or '', '\n' .. name .. ':', 1, true)
  return at and string.match(info, '^[%w-]+', at + 1) or ''
end
local policy, aof, run = field('maxmemory_policy'), field('aof_enabled'), field('run_id')
if policy == 'noeviction' or field('maxmemory') == '0' then policy = '' end

local value = redis.pcall('GET', key)
local epoch, count, lived, age, writer = string.match(type(value) == 'string' and value or '', '^1 (%w+) (%d+) (%d+) (-?%d+) (%S+)$')
local left = epoch and redis.call('PTTL', key) or 0
count, age = tonumber(count or 0), tonumber(age or -1)
if life <= margin then
  -- A replica with no claims only gets to know a marker that stands for live records.
  local learns = left > margin and (knownEpoch == '' or epoch == knownEpoch and count >= knownCount)
  return {verdict, policy, aof, learns and epoch or '', count, -1}
end
if epoch then
  if age >= 0 then age = age + math.max(lived - left, 0) end
  life = math.max(life, left)
end

local lost
if epoch == knownEpoch then
  lost = count < knownCount
elseif knownEpoch ~= '' then
  lost = age < 0 or age > knownAgo -- otherwise another call has found this loss
end
-- In a cluster, a marker also meets another process when its slot is moved.
if run ~= '' and epoch and writer ~= '-' and writer ~= run and aof == '0' and field('cluster_enabled') ~= '1' then lost = true end
if lost then epoch, age = fresh, 0 end
epoch, count = epoch or fresh, count + 1
if run == '' then run = not lost and writer or '-' end

local px = string.format('%d', life)
if value then redis.pcall('PEXPIRE', key, px) end -- which lets a full Redis write
if redis.pcall('SET', key, string.format('1 %s %d %d %d %s', epoch, count, life, age, run), 'PX', px).err then epoch = '' end
return {verdict, policy, aof, epoch, count, age}
