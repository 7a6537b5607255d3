-- Reading and writing a key. Its value is
--
--   ID=UNTIL,A,B,C,TAIL;ID=UNTIL,A,B,C,TAIL;...
--
-- with an entry for each limit, the one used last at the end.

local MAX_METERS = 64
local find, sub = string.find, string.sub

local function readLeases(m)
  m.leases = {}
  for id, amount, at, to in string.gmatch(m.tail, '([^ :]+):(%d+):(%d+):(%d+)') do
    m.leases[#m.leases + 1] = {id = id, amount = amount + 0, at = at + 0, to = to + 0}
    m.held = m.held + amount
  end
end

-- open fills in each rule's meter from key, and returns the time and the entries
-- of other limits. It returns nothing for a value that it cannot read.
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
  local from, last = 1, 0
  while value and from <= #value do
    local _, head, id, keep, a, b, c = find(value, '^([^=;]+)=(%d+),(%d+),(%d+),(%d+),', from)
    local to = head and find(value, ';', head, true)
    if not to then return end
    local m = meters[id]
    if m then
      m.a, m.b, m.c = a + 0, b + 0, c + 0
      if to > head + 1 then
        m.tail = sub(value, head + 1, to - 1)
        if m.rule.algorithm ~= LOG then readLeases(m) end
      end
    else
      others = others or {}
      others[#others + 1] = {keep = keep + 0, text = sub(value, from, to)}
    end
    if MINIREDIS then last = max(last, keep + 0) end
    from = to + 1
  end
  -- A test's FastForward moves TTLs but not TIME, so there the TTL tells the time.
  if MINIREDIS and value then
    local ttl = call('PTTL', key)
    local implied = last + 999 - ttl * 1000
    if ttl > 0 and implied > now + 2000 then now = implied end
  end
  for i = 1, #meters do advance(meters[i], now) end
  return now, others
end

local function save(key, meters, others, now)
  local text, last = '', now
  local places = MAX_METERS - #meters
  for i = others and #others or 0, 1, -1 do
    if others[i].keep > now and places > 0 then
      text, last, places = others[i].text .. text, max(last, others[i].keep), places - 1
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
      text = text .. format('%s=%d,%d,%d,%d,', m.rule.id, keep, m.a, m.b, m.c) .. m.tail .. ';'
      if keep > last then last = keep end
    end
  end
  if text == '' then return call('DEL', key) end
  call('SET', key, text, 'PX', format('%d', math.ceil((last - now) / 1000)))
end
