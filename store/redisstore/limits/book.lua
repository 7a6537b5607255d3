-- Reading and writing a key. Its value is
--
--   EXPIRY;ID=UNTIL,A,B,C,TAIL;ID=UNTIL,A,B,C,TAIL...
--
-- with an entry for each limit, the one used last at the end.

local MAX_METERS = 64
local find, sub, match, call = string.find, string.sub, string.match, redis.call

local function readLeases(m)
  m.leases = {}
  for id, amount, at, to in string.gmatch(m.tail, '([^ :]+):(%d+):(%d+):(%d+)') do
    m.leases[#m.leases + 1] = {id = id, amount = amount + 0, at = at + 0, to = to + 0}
    m.held = m.held + amount
  end
end

-- open fills in each rule's meter from key, and returns the time and the entries
-- of other limits that are not yet whole. It returns nothing for a value that it cannot read.
local function open(key, meters, now)
  for i = 1, #meters do
    local m = meters[i]
    m.a, m.b, m.c, m.held, m.tail, m.leases = 0, 0, 0, 0, '', false
  end
  local value, others = redis.pcall('GET', key), nil
  if type(value) == 'table' then
    if not find(value.err, 'WRONGTYPE', 1, true) then call('GET', key) end
    return
  end
  if value then
    local from = find(value, ';', 1, true)
    local expiry = from and tonumber(sub(value, 1, from - 1))
    if not expiry then return end
    -- On Redis the TTL and TIME keep step. A test's miniredis.FastForward moves only the TTL.
    local ttl = call('PTTL', key)
    if ttl > 0 and expiry - ttl * 1000 > now + 2000 then now = expiry - ttl * 1000 end

    while from do
      local _, head, id, keep, a, b, c = find(value, '^;([^=;]+)=(%d+),(%d+),(%d+),(%d+),', from)
      if not head then return end
      local to = find(value, ';', head, true)
      local m = meters[id]
      if m then
        m.a, m.b, m.c = a + 0, b + 0, c + 0
        if (to or #value + 1) > head + 1 then
          m.tail = sub(value, head + 1, (to or 0) - 1)
          if m.rule.algorithm ~= LOG then readLeases(m) end
        end
      elseif keep + 0 > now then
        others = others or {}
        others[#others + 1] = {keep = keep + 0, text = sub(value, from, (to or 0) - 1)}
      end
      from = to
    end
  end
  for i = 1, #meters do advance(meters[i], now) end
  return now, others
end

local function save(key, meters, others, now)
  local text, last = '', now
  if others then
    for i = max(#others + #meters - MAX_METERS, 0) + 1, #others do
      text, last = text .. others[i].text, max(last, others[i].keep)
    end
  end
  for i = 1, #meters do
    local m = meters[i]
    local keep = keepUntil(m)
    if keep > now then
      if m.leases then
        local rows = {}
        for j, l in ipairs(m.leases) do rows[j] = format('%s:%d:%d:%d', l.id, l.amount, l.at, l.to) end
        m.tail = table.concat(rows, ' ')
      end
      text = text .. format(';%s=%d,%d,%d,%d,', m.rule.id, keep, m.a, m.b, m.c) .. m.tail
      if keep > last then last = keep end
    end
  end
  if text == '' then return call('DEL', key) end
  local ttl = last - now + 999
  ttl = (ttl - ttl % 1000) / 1000
  call('SET', key, format('%d', now + ttl * 1000) .. text, 'PX', format('%d', ttl))
end
