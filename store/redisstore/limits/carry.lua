-- What a key has used under one limit passes to another that is akin to it. It
-- mirrors internal/quota.

-- parseID returns what limits that are akin have in common, and then the rest.
local function parseID(id)
  local letter, count, period, day, zone = match(id, '^(%a)(%d+)/(%d+)/?%d*(d?%d*)(.*)$')
  if letter then return letter .. period .. day, count + 0, zone end
end

local function convert(m, r, now)
  local from = m.rule
  local tokens, parts = mulDiv(m.a - now, from.tokens, from.ticks)
  parts = parts + m.b
  local fraction = parts % from.ticks
  local whole, part = mulDiv(tokens + (parts - fraction) / from.ticks, r.ticks, r.tokens)
  local rest
  parts, rest = mulDiv(fraction, r.ticks, from.ticks)
  parts = parts + min(rest, 1) + part
  m.b = parts % r.tokens
  m.a = now + min(whole + (parts - m.b) / r.tokens, CEILING)
end

-- carry puts m, which holds the state stored as id, under its own rule, and
-- returns whether that needs storing.
local function carry(m, id, now)
  local r = m.rule
  local _, fromCount, fromZone = parseID(id)
  local _, count, zone = parseID(r.id)
  if r.algorithm == BUCKET then
    local gcd, rest = fromCount, r.period
    while rest > 0 do
      local last = gcd
      gcd = rest
      rest = last % rest
    end
    m.rule = setmetatable({id = id, tokens = fromCount / gcd, ticks = r.period / gcd}, {__index = r})
    advance(m, now)
    if fromCount > count and room(m, now) < 0 then return false end
    convert(m, r, now)
    m.rule = r
  elseif fromZone ~= zone and now < m.a + r.period then
    m.a = window(r, now)
  end
  return true
end
