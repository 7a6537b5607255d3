-- The slots of one key: a sorted set of holders, each scored by the epoch
-- millisecond at which its lease ends. The key lives as long as its last lease.
--
-- ARGV: "acquire", "renew" or "release"; the holder; the cap; the lease in ms.
-- Reply: 1 if the holder's slot is held afterwards, else 0; the slots held.
local key, step, holder = KEYS[1], ARGV[1], ARGV[2]
local time = redis.call('TIME')
local now = tonumber(time[1]) * 1000 + math.floor(tonumber(time[2]) / 1000)

-- Removing comes first also because a Redis that is out of memory lets a script
-- go on once it has written, so slots are still renewed and released there.
redis.call('ZREMRANGEBYSCORE', key, '-inf', string.format('(%d', now))

if step == 'release' then
  redis.call('ZREM', key, holder)
  return {0, redis.call('ZCARD', key)}
end

local count = redis.call('ZCARD', key)
if not redis.call('ZSCORE', key, holder) then
  if step == 'renew' or count >= tonumber(ARGV[3]) then
    return {0, count}
  end
  count = count + 1
end

local lease = tonumber(ARGV[4])
redis.call('ZADD', key, string.format('%d', now + lease), holder)
if redis.call('PTTL', key) < lease then
  redis.call('PEXPIRE', key, ARGV[4])
end
return {1, count}
