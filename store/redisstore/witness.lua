-- Says how this server is set up, and whether it has lost data. For the second it
-- keeps a marker, which each batch of claims moves on:
--
--   1 <epoch> <count> <its TTL when written> <ms since the last loss then, or -1> <run_id or ->
--
-- Data was lost if the marker is gone or behind what a replica saw, or if another
-- process wrote it and there is no append-only file. A loss starts a new epoch.
--
-- ARGV: 1 to ask INFO; the marker's TTL, or 0 to leave it alone; a new epoch; and the
-- epoch and count that this replica last saw, and how many ms ago.
-- Reply: INFO's verdict ('', 'denied' or 'read'), the policy if it evicts, aof_enabled;
-- the epoch or '' if the marker could not be written, the count, ms since the last loss.

local key, life, fresh = KEYS[1], tonumber(ARGV[2]), ARGV[3]
local knownEpoch, knownCount, knownAgo = ARGV[4], tonumber(ARGV[5]), tonumber(ARGV[6])

local info = ARGV[1] == '1' and redis.pcall('INFO')
local verdict = type(info) == 'string' and 'read' or info and 'denied' or ''
local function field(name)
  local _, at = string.find(verdict == 'read' and info or '', '\n' .. name .. ':', 1, true)
  return at and string.match(info, '^[%w-]+', at + 1) or ''
end
local policy, aof, run = field('maxmemory_policy'), field('aof_enabled'), field('run_id')
if policy == 'noeviction' or field('maxmemory') == '0' then policy = '' end
if life == 0 then return {verdict, policy, aof, '', 0, -1} end

local value = redis.pcall('GET', key)
local epoch, count, lived, age, writer = string.match(type(value) == 'string' and value or '', '^1 (%w+) (%d+) (%d+) (-?%d+) (%S+)$')
count, age = tonumber(count or 0), tonumber(age or -1)
if epoch then
  local left = redis.call('PTTL', key)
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
