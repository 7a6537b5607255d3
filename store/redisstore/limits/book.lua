-- Reading and writing a key. internal/quota/text.go describes its value:
--
--   ID=UNTIL,A,B,C,TAIL;ID=UNTIL,A,B,C,TAIL;...
--
-- A book has the step's meters, the entries of other limits, the key's lock and its
-- time. Equal steps use one book in turn, since making tables is much of the cost.

local MAX_METERS = 64
local find, sub = string.find, string.sub

local function fill(m, a, b, c, tail)
  m.a, m.b, m.c, m.tail, m.found = a + 0, b + 0, c + 0, tail, true
  if tail == '' or m.rule.algorithm == LOG then return end
  m.leases = {}
  for id, amount, at, to in string.gmatch(tail, '([^ :]+):(%d+):(%d+):(%d+)') do
    m.leases[#m.leases + 1] = {id = id, amount = amount + 0, at = at + 0, to = to + 0}
    m.held = m.held + amount
  end
end

-- read fills book from key and returns it, or nothing for a value that it cannot read.
local function read(key, book)
  local meters = book.meters
  for i = 1, #meters do
    local m = meters[i]
    m.rule, m.a, m.b, m.c, m.held, m.tail, m.leases, m.found = m.own, 0, 0, 0, 0, '', false, false
  end
  local value = redis.pcall('GET', key)
  if type(value) == 'table' then
    if not find(value.err, 'WRONGTYPE', 1, true) then call('GET', key) end
    return
  end
  book.key, book.value, book.now, book.others, book.lock, book.carried = key, value, clock, false, false, false
  local from, last = 1, 0
  while value and from <= #value do
    local _, head, id, keep, a, b, c = find(value, '^([^=;]+)=(%d+),(%d+),(%d+),(%d+),', from)
    local to = head and find(value, ';', head, true)
    if not to then return end
    local tail = to > head + 1 and sub(value, head + 1, to - 1) or ''
    keep = keep + 0
    if meters[id] then
      fill(meters[id], a, b, c, tail)
    elseif id == 'k' then
      if not find(tail, '^%d+$') then return end
      book.lock = {lockedUntil = a + 0, length = b + 0, blockedUntil = c + 0, watchedUntil = tail + 0}
    else
      book.others = book.others or {}
      book.others[#book.others + 1] = {id = id, keep = keep, a = a, b = b, c = c, tail = tail, text = sub(value, from, to)}
    end
    if keep > last then last = keep end
    from = to + 1
  end
  if value then book.now = timeOf(key, last) end
  return book
end

local function adopt(book, m)
  local kind = parseID(m.rule.id)
  for i = #book.others, 1, -1 do
    local old = book.others[i]
    if old.keep > book.now and parseID(old.id) == kind then
      table.remove(book.others, i)
      fill(m, old.a, old.b, old.c, old.tail)
      book.carried = carry(m, old.id, book.now) or book.carried
      return
    end
  end
end

-- open brings the meters to the book's time, unless the step's calendar does not reach it.
local function open(book)
  local meters, now = book.meters, book.now
  for i = #meters, 1, -1 do
    local m = meters[i]
    local edges = m.rule.edges
    if edges and (now < edges[1] or now >= edges[#edges]) then return false end
    if book.others and not m.found and not m.rule.alone then adopt(book, m) end
    advance(m, now)
  end
  return true
end

local function save(book)
  local meters, others, lock, now = book.meters, book.others, book.lock, book.now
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
      text = text .. m.rule.id .. format('=%d,%d,%d,%d,', keep, m.a, m.b, m.c) .. m.tail .. ';'
      if keep > last then last = keep end
    end
  end
  local keep = lock and max(lock.watchedUntil, lock.blockedUntil) or 0
  if keep > now then
    text = text .. format('k=%d,%d,%d,%d,%d;', keep, lock.lockedUntil, lock.length, lock.blockedUntil, lock.watchedUntil)
    last = max(last, keep)
  end
  if text == '' then return call('DEL', book.key) end
  -- A time that came from the TTL must come from the new one unchanged, or each write would gain some.
  call('SET', book.key, text, 'PX', format('%d', ceil((last - now) / 1000) + (now == clock and 0 or 1)))
end
