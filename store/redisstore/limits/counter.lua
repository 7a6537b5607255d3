-- The arithmetic of buckets and windows. It mirrors internal/quota name for name.
-- A meter m holds the state a, b and c, and its rule.

local floor, min, max = math.floor, math.min, math.max
local BUCKET, FIXED, SLIDING, LOG = 0, 1, 2, 3

-- A double is exact only up to 2^53, so a larger product is built up bit by bit.
local function mulDiv(a, b, c)
  local product = a * b
  if product < CEILING then
    local rest = product % c
    return (product - rest) / c, rest
  end
  local low = a % c
  local quotient, part, rest, bit = (a - low) / c * b, 0, 0, 1
  while bit * 2 <= b do bit = bit * 2 end
  while bit >= 1 do
    part, rest = part * 2, rest * 2
    if rest >= c then part, rest = part + 1, rest - c end
    if b >= bit then
      b, rest = b - bit, rest + low
      if rest >= c then part, rest = part + 1, rest - c end
    end
    bit = bit / 2
  end
  if quotient + part >= CEILING then return CEILING, 0 end
  return quotient + part, rest
end

local function refill(m, now, held)
  local whole, part = 0, 0
  if held > 0 then whole, part = mulDiv(held, m.rule.ticks, m.rule.tokens) end
  local top = now + whole
  if m.a < top or (m.a == top and m.b <= part) then m.a, m.b, m.c = top, part, now end
end

-- A calendar's edges come with the step, and are known to lie around now.
local function window(r, now)
  if not r.edges then return now - now % r.period end
  for _, edge in ipairs(r.edges) do
    if edge > now then return edge - r.period end
  end
end

local function roll(m, now)
  local period = m.rule.period
  if now < m.a + period then return end
  if m.rule.algorithm == SLIDING and now < m.a + 2 * period then
    m.a, m.b, m.c = m.a + period, 0, m.b
  else
    m.a, m.b, m.c = window(m.rule, now), 0, 0
  end
end

local function giveBack(m, at, n)
  local r = m.rule
  if r.algorithm == BUCKET then
    local whole, part = mulDiv(n, r.ticks, r.tokens)
    m.a, m.b = m.a - whole, m.b - part
    if m.b < 0 then m.a, m.b = m.a - 1, m.b + r.tokens end
  elseif at >= m.a + r.period then
    return
  elseif at >= m.a then
    m.b = max(m.b - n, 0)
  elseif at >= m.a - r.period and r.algorithm == SLIDING then
    m.c = max(m.c - n, 0)
  end
end
