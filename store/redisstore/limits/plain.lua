-- The commonest step, a charge to one token bucket whose key holds nothing else,
-- is decided here, since defining the functions below takes longer than that does.
-- From the first step that is not so plain, run.lua takes over.
--
-- It counts in parts: a token is `ticks` of them, and a microsecond `tokens`.

local reply, size, done = {0, 0, 0, 0, 0, 0}, 0, 0
local call, match, format, ceil = redis.call, string.match, string.format, math.ceil
local CEILING = 3000000000000000

-- A key's TTL is a second clock, since it runs out when its last entry does. If
-- that has run ahead of TIME by more than rounding explains, it is the key's time.
local latest = clock
local function timeOf(key, last)
  local ttl = call('PTTL', key)
  local implied = (ceil(last / 1000) + 1 - ttl) * 1000
  if ttl <= 0 or implied <= latest + 3000 then return clock end
  local time = call('TIME') -- perhaps this script has only been running for a while
  latest = time[1] * 1000000 + time[2]
  return implied > latest + 3000 and implied or clock
end

local text, id, each, n, full, tokens, ticks
local values, written = nil, {} -- a key can have several steps
local agreed = false -- a key's TTL has borne out TIME, so the others' are read only to refuse
while done < #KEYS do
  if ARGV[done + 1] ~= text then
    text = ARGV[done + 1]
    each, n, id, full, tokens, ticks = match(text, '^t ([1-9]%d*) ([1-9]%d*) 0 (b[^,]+),00,(%d+),%d+,(%d+),(%d+);$')
    if not id then break end
    each, n, full, tokens, ticks = each * ticks, n + 0, full * ticks, tokens + 0, ticks + 0
    if full > CEILING then break end
    values = values or call('MGET', unpack(KEYS))
  end

  local key, missing, seenFull = KEYS[done + 1], 0, nil
  local value = written[key] or values[done + 1]
  if value then
    local stored, a, b, c = match(value, '^([^=]+)=%d+,(%d+),(%d+),(%d+),;$')
    if stored ~= id then break end
    missing, seenFull = (a - clock) * tokens + b, c
    if missing > CEILING then break end
    if missing <= 0 then
      missing, seenFull = 0, nil
    elseif not agreed or full - missing < each * n then
      agreed = timeOf(key, a + (b == '0' and 0 or 1)) == clock
      if not agreed then break end
    end
  end

  local admitted, left, wait = n, full - missing, 0
  if left < each then
    admitted = 0
  elseif left < each * n then
    admitted = (left - left % each) / each
  end
  missing, left = missing + admitted * each, left - admitted * each
  if admitted < n then
    wait = each - left + tokens - 1
    wait = (wait - wait % tokens) / tokens
  end
  local part = missing % tokens
  local whole = (missing - part) / tokens
  local reset = part > 0 and whole + 1 or whole

  if admitted > 0 then
    local state = format('%s=%d,%d,%d,%s,;', id, clock + reset, clock + whole, part, seenFull or format('%d', clock))
    local life = format('%d', ceil(reset / 1000))
    if value then
      call('SET', key, state, 'PX', life)
    elseif not call('SET', key, state, 'PX', life, 'NX') then
      break -- MGET takes a key of another type for a missing one
    end
    written[key] = state
  end
  reply[size + 1], reply[size + 2], reply[size + 3] = clock, admitted, (left - left % ticks) / ticks
  reply[size + 4], reply[size + 5], reply[size + 6] = reset, wait, 0
  size, done = size + 6, done + 1
end
if done == #KEYS then return reply end
reply = size > 0 and reply or {}
