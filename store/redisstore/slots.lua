-- The slots of a key are a sorted set of holders, each scored by the epoch
-- millisecond at which its lease ends. The key lives as long as its last lease.
--
-- ARGV, for each key: "acquire", "renew" or "release"; the holder; the cap; the lease in ms.
-- Reply, for each: twice the slots held, plus 1 if the holder's is among them; or -1
-- if the key holds something else.
local call = redis.call
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local expired = string.format('(%d', now)

local function run(key, step, holder, cap, lease)
  -- Removing comes first also because a Redis that is out of memory lets a script
  -- go on once it has written, so slots are still renewed and released there.
  local removed = redis.pcall('ZREMRANGEBYSCORE', key, '-inf', expired)
  if type(removed) == 'table' then
    if string.find(removed.err, 'WRONGTYPE', 1, true) then return -1 end
    call('ZREMRANGEBYSCORE', key, '-inf', expired) -- to raise its error
  end

  if step == 'release' then
    call('ZREM', key, holder)
    return 2 * call('ZCARD', key)
  end

  local count = call('ZCARD', key)
  if not call('ZSCORE', key, holder) then
    if step == 'renew' or count >= tonumber(cap) then return 2 * count end
    count = count + 1
  end
  call('ZADD', key, string.format('%d', now + lease), holder)
  if call('PTTL', key) < tonumber(lease) then call('PEXPIRE', key, lease) end
  return 2 * count + 1
end

local reply = {}
for i = 1, #KEYS do
  reply[i] = run(KEYS[i], unpack(ARGV, 4 * i - 3, 4 * i))
end
return reply
