-- One key's standing at one limit of any kind. It mirrors internal/quota.
-- m.tail is a sliding log's timestamps, or another limit's leases as text.

local STAMP = 16 -- digits in a timestamp
local LEASE_GRACE, REPORT_TIME = 1000000, 50000

local function stamp(m, i) return string.sub(m.tail, (i - 1) * STAMP + 1, i * STAMP) + 0 end

local function upTo(m, t)
  local low, high = 0, #m.tail / STAMP
  while low < high do
    local middle = floor((low + high + 1) / 2)
    if stamp(m, middle) > t then high = middle - 1 else low = middle end
  end
  return low
end

local function advance(m, now)
  local algorithm, leases = m.rule.algorithm, m.leases
  while leases and leases[1] and leases[1].to + LEASE_GRACE <= now do
    if algorithm == BUCKET then refill(m, leases[1].to + LEASE_GRACE, m.held) end
    m.held = m.held - table.remove(leases, 1).amount
  end
  if algorithm == BUCKET then
    refill(m, now, m.held)
  elseif algorithm == LOG then
    local old = upTo(m, now - m.rule.period)
    if old > 0 then m.tail = string.sub(m.tail, old * STAMP + 1) end
  else
    roll(m, now)
  end
end

local function room(m, now)
  local r = m.rule
  if r.algorithm == BUCKET then
    local n, rest = mulDiv(m.a - now, r.tokens, r.ticks)
    rest = rest + m.b + r.ticks - 1
    return r.capacity - n - (rest - rest % r.ticks) / r.ticks
  elseif r.algorithm == FIXED then
    return r.capacity - m.b
  elseif r.algorithm == SLIDING then
    local n, rest = mulDiv(m.c, min(m.a + r.period - now, r.period), r.period)
    return r.capacity - m.b - n - min(rest, 1)
  end
  return r.capacity - #m.tail / STAMP
end

local function charge(m, now, n)
  local r = m.rule
  if r.algorithm == BUCKET then
    local whole, part = mulDiv(n, r.ticks, r.tokens)
    local a, b = m.a + whole, m.b + part
    if b >= r.tokens then a, b = a + 1, b - r.tokens end
    if a > now + CEILING then a = now + CEILING end
    m.a, m.b = a, b
  elseif r.algorithm == LOG then
    if m.tail ~= '' then now = max(now, stamp(m, #m.tail / STAMP)) end
    local most = max(2 * r.capacity, #m.tail / STAMP)
    m.tail = m.tail .. string.rep(format('%016d', now), min(n, most))
    if #m.tail > most * STAMP then m.tail = string.sub(m.tail, -most * STAMP) end
  else
    m.b = min(m.b + n, CEILING)
  end
end

local function wholeAt(m)
  local r = m.rule
  if r.algorithm == BUCKET then
    return m.b > 0 and m.a + 1 or m.a
  elseif r.algorithm == LOG then
    return m.tail ~= '' and stamp(m, #m.tail / STAMP) + r.period or 0
  elseif m.b > 0 and r.algorithm == SLIDING then
    return m.a + 2 * r.period
  end
  return (m.b > 0 or m.c > 0) and m.a + r.period or 0
end

local function keepUntil(m)
  local r, leases = m.rule, m.leases
  if not (leases and leases[1]) then return wholeAt(m) end
  local last = leases[#leases].to + LEASE_GRACE
  if r.algorithm == BUCKET then last = last + mulDiv(m.held, r.ticks, r.tokens) + 1 end
  return max(last, wholeAt(m))
end

local function readyAt(m, n)
  local r, a, b, c = m.rule, m.a, m.b, m.c
  if r.algorithm == BUCKET then
    if m.held + n > r.capacity then a, b = keepUntil(m), 0 end
    local whole, part = mulDiv(n, r.ticks, r.tokens)
    local fillWhole, fillPart = mulDiv(r.capacity, r.ticks, r.tokens)
    part = b - fillPart + part
    return a - fillWhole + whole + (part > r.tokens and 2 or part > 0 and 1 or 0)
  elseif r.algorithm == FIXED then
    return a + r.period
  elseif r.algorithm == SLIDING then
    if b + n > r.capacity then a, b, c = a + r.period, 0, m.b end -- miniredis would read b after assigning it
    return a + r.period - mulDiv(r.capacity - b - n, r.period, c)
  end
  return stamp(m, #m.tail / STAMP + n - r.capacity) + r.period
end

local function waitFor(m, now, left, n)
  local at = readyAt(m, n)
  for i = 1, m.leases and #m.leases or 0 do
    local l = m.leases[i]
    if m.rule.algorithm == BUCKET or l.at == m.a then left = left + l.amount end
    if left >= n then return min(at, l.to + (l.to + REPORT_TIME > now and REPORT_TIME or LEASE_GRACE)) - now end
  end
  return at - now
end

local function settle(m, now, at, n)
  local r = m.rule
  if n >= 0 then
    charge(m, now, n)
  elseif r.algorithm == LOG then
    local from, to = upTo(m, at - 1), upTo(m, at)
    m.tail = string.sub(m.tail, 1, from * STAMP) .. string.sub(m.tail, min(from - n, to) * STAMP + 1)
  elseif r.algorithm ~= BUCKET or (m.c <= at and now - at <= mulDiv(r.capacity, r.ticks, r.tokens)) then
    giveBack(m, r.charged or at, -n)
    advance(m, now)
  end
end
