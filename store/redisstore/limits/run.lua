-- Runs the step ARGV[i] on KEYS[i], in order. Each step adds the time to the
-- reply, or only -1 if the key cannot be read, and then what is shown here.
--
--   t COST N 0 RULES                      admitted, standings
--   s AT COST REQUESTS RULES
--   l COST REQUESTS LENGTH RULES ID REPORTS   length, cost, requests, standings
--   x 0 0 0
--
-- A standing is one limit's room, reset and wait.

local function parse(text)
  local kind, x, y, z, rules, id, reports = match(text, '^(%a) (%S+) (%S+) (%S+) ?(%S*) ?(%S*) ?(%S*)')
  local meters = {} -- by position and by the rule's id
  for name, algorithm, perRequest, capacity, period, tokens, ticks in string.gmatch(rules, '([^,;]+),(%d)(%d),(%d+),(%d+),(%d+),(%d+)') do
    local rule = {
      id = name, algorithm = algorithm + 0, perRequest = perRequest == '1',
      capacity = capacity + 0, period = period + 0, tokens = tokens + 0, ticks = ticks + 0,
    }
    meters[name] = {rule = rule, a = 0, b = 0, c = 0, held = 0, tail = '', leases = false, room = 0}
    meters[#meters + 1] = meters[name]
  end
  return {kind, x + 0, y + 0, z + 0, meters, id, reports}
end

local function take(meters, now, cost, n)
  local admitted = n
  for i = 1, #meters do
    local m = meters[i]
    local each, left = m.rule.perRequest and 1 or cost, room(m, now)
    if left < each then
      admitted = 0
    elseif left < each * admitted then
      admitted = (left - left % each) / each
    end
    m.room = left
  end
  if admitted > 0 then
    for i = 1, #meters do
      local m = meters[i]
      local total = m.rule.perRequest and admitted or admitted * cost
      charge(m, now, total)
      m.room = m.room - total
    end
  end
  return admitted
end

local function settle(m, now, at, n)
  local r = m.rule
  if n >= 0 then
    charge(m, now, n)
  elseif r.algorithm == LOG then
    local from, to = upTo(m, at - 1), upTo(m, at)
    m.tail = sub(m.tail, 1, from * STAMP) .. sub(m.tail, min(from - n, to) * STAMP + 1)
  elseif r.algorithm ~= BUCKET or (m.c <= at and now - at <= mulDiv(r.capacity, r.ticks, r.tokens)) then
    giveBack(m, at, -n)
    advance(m, now)
  end
end

local steps = {}

-- addStandings describes each limit to a request of this cost that was refused, if there was one.
local function addStandings(meters, now, cost)
  for i = 1, #meters do
    local m = meters[i]
    local reset, each = wholeAt(m) - now, cost and (m.rule.perRequest and 1 or cost)
    reply[size + 1], reply[size + 2] = m.room, reset > 0 and reset or 0
    reply[size + 3] = each and m.room < each and readyAt(m, each) - now or 0
    size = size + 3
  end
end

for i = done + 1, #KEYS do
  local key, step = KEYS[i], steps[ARGV[i]] or parse(ARGV[i])
  steps[ARGV[i]] = step
  local kind, x, y, z, meters = step[1], step[2], step[3], step[4], step[5]
  local now, others = clock, nil
  if kind == 'x' then call('DEL', key) else now, others = open(key, meters, clock) end
  size = size + 1
  reply[size] = now or -1

  if now and kind == 't' then
    local admitted = take(meters, now, x, y)
    size = size + 1
    reply[size] = admitted
    addStandings(meters, now, (admitted < y or y == 0) and x)
    if admitted > 0 then save(key, meters, others, now) end
  elseif now and kind == 's' then
    for _, m in ipairs(meters) do settle(m, now, x, m.rule.perRequest and z or y) end
    save(key, meters, others, now)
  elseif now and kind == 'l' then
    reply[size + 1], reply[size + 2], reply[size + 3] = lease(meters, now, x, y, z, step[6], step[7])
    size = size + 3
    for _, m in ipairs(meters) do m.room = room(m, now) end
    addStandings(meters, now, false)
    save(key, meters, others, now)
  end
end
return reply
