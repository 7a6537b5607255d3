-- Decisions, locks and shares. It mirrors internal/quota.

local LOCKED_OUT, BLOCKED = 16, 32

local function newLock() return {lockedUntil = 0, length = 0, blockedUntil = 0, watchedUntil = 0} end

local function holds(lock, now) return now < max(lock.lockedUntil, lock.blockedUntil) end

local function strike(book)
  local now, last, length, watch = book.now, 0, 0, 0
  if book.lock and now < book.lock.watchedUntil then last = book.lock.length end
  for _, m in ipairs(book.meters) do
    local r = m.rule
    if r.lockout and m.wait > 0 then
      length, watch = max(length, min(max(2 * last, r.lockout), r.maxLockout)), max(watch, r.maxLockout + r.period)
    end
  end
  if length == 0 then return false end
  local lock = book.lock or newLock()
  lock.lockedUntil, lock.length, lock.watchedUntil = now + length, length, now + length + watch
  book.lock = lock
  return true
end

local function note(book)
  local lock, now = book.lock, book.now
  for _, m in ipairs(book.meters) do
    if now < lock.lockedUntil then
      m.notes = m.notes + LOCKED_OUT
      if m.rule.lockout or not book.meters.locksOut then m.wait = max(m.wait, lock.lockedUntil - now) end
    end
    if now < lock.blockedUntil then m.wait, m.notes = max(m.wait, lock.blockedUntil - now), m.notes + BLOCKED end
  end
end

-- block returns the time until no replica holds credit for the key.
local function block(book, length)
  if length == 0 then
    book.lock = nil
    return 0
  end
  book.lock = book.lock or newLock()
  book.lock.blockedUntil = max(book.lock.blockedUntil, book.now + length)
  local last = book.now
  for to in string.gmatch(book.value or '', ':%d+:%d+:(%d+)') do last = max(last, to + 0) end
  return last - book.now
end

local function pass(m)
  local reported, used = m.c, m.b - m.held
  for i, share in ipairs(m.rule.shares) do
    if reported < share and share <= used then m.notes, m.c = m.notes + 2 ^ (i - 1), share end
  end
  return m.notes > 0
end

-- fit returns how many of n requests of this cost have room, and leaves that room in each meter.
local function fit(book, cost, n)
  local meters = book.meters
  if book.lock and holds(book.lock, book.now) then n = 0 end
  for i = 1, #meters do
    local m = meters[i]
    local each, left = m.rule.perRequest and 1 or cost, room(m, book.now)
    if left < each then
      n = 0
    elseif left < each * n then
      n = (left - left % each) / each
    end
    m.room = left
  end
  return n
end

-- take returns how many it admits, and leaves each meter's room, wait and notes in it.
local function take(book, cost, n)
  local meters, now = book.meters, book.now
  local admitted, locked = fit(book, cost, n), book.lock and holds(book.lock, now)
  local changed = admitted > 0 or book.carried
  for i = 1, #meters do
    local m = meters[i]
    local each = m.rule.perRequest and 1 or cost
    if admitted > 0 then
      charge(m, now, admitted * each)
      m.room = m.room - admitted * each
    end
    m.wait, m.notes = m.room < each and (admitted < n or n == 0) and waitFor(m, now, m.room, each) or 0, 0
    if n > 0 and m.rule.shares then changed = pass(m) or changed end
  end
  if admitted < n and not locked and meters.locksOut and strike(book) then locked, changed = true, true end
  if locked then note(book) end
  if changed then save(book) end
  return admitted
end
