-- Runs the step ARGV[i] on KEYS[i], in order. Each step adds the key's time to
-- the reply, and then what is shown here.
--
--   t COST N 0 RULES                          take: admitted, standings
--   a COST 1 MORE RULES                       the same, all or none with the MORE steps after it
--   u 0 0 0 RULES                             usage: left of the lockout and the block, standings
--   s AT COST REQUESTS RULES                  settle
--   l COST REQUESTS LENGTH RULES ID REPORTS   lease: length, cost, requests, standings
--   b LENGTH 0 0                              block: the time until all credit has ended
--   x 0 0 0                                   reset
--
-- A standing is one limit's room, reset, wait and notes. A step that did nothing
-- adds only UNREADABLE, or OTHER_TIME and the time that its calendar must reach.

local UNREADABLE, OTHER_TIME = -1, -2

-- A rule's extras are each a letter and a number, as step.go writes them.
local function parseExtras(rule, text)
  local lists, numbers = {e = 'edges', s = 'shares'}, {l = 'lockout', m = 'maxLockout', c = 'charged', a = 'alone'}
  for letter, n in string.gmatch(text, '(%a)(%-?%d+)') do
    local list = lists[letter]
    if list then
      rule[list] = rule[list] or {}
      table.insert(rule[list], n + 0)
    else
      rule[numbers[letter]] = n + 0
    end
  end
end

local function parse(text)
  local kind, x, y, z, rules, id, reports = match(text, '^(%a) (%S+) (%S+) (%S+) ?(%S*) ?(%S*) ?(%S*)')
  local meters = {} -- by position and by the rule's id
  for name, algorithm, perRequest, capacity, period, tokens, ticks, extras in string.gmatch(rules, '([^,;]+),(%d)(%d),(%d+),(%d+),(%d+),(%d+)([^;]*);') do
    local rule = {
      id = name, algorithm = algorithm + 0, perRequest = perRequest == '1',
      capacity = capacity + 0, period = period + 0, tokens = tokens + 0, ticks = ticks + 0,
    }
    if extras ~= '' then parseExtras(rule, extras) end
    if rule.lockout then meters.locksOut = true end
    meters[name] = {own = rule, rule = rule, a = 0, b = 0, c = 0, held = 0, tail = '', leases = false, found = false, room = 0, wait = 0, notes = 0}
    meters[#meters + 1] = meters[name]
  end
  local book = {meters = meters, key = false, value = false, now = 0, others = false, lock = false, carried = false}
  return {kind = kind, x = x + 0, y = y + 0, z = z + 0, book = book, id = id, reports = reports}
end

local steps = {}

local function stepAt(i)
  local step = steps[ARGV[i]] or parse(ARGV[i])
  steps[ARGV[i]] = step
  return step
end

local function add(n)
  size = size + 1
  reply[size] = n
end

local function addStandings(book)
  local meters = book.meters
  for i = 1, #meters do
    local m = meters[i]
    local reset = wholeAt(m) - book.now
    reply[size + 1], reply[size + 2] = m.room, reset > 0 and reset or 0
    reply[size + 3], reply[size + 4] = m.wait, m.notes
    size = size + 4
  end
end

local function addFailure(book)
  add(book and OTHER_TIME or UNREADABLE)
  if book then add(book.now) end
end

local function addTake(book, cost, n)
  reply[size + 1] = book.now
  reply[size + 2] = take(book, cost, n)
  size = size + 2
  addStandings(book)
end

local function runAll(first, last)
  local books, fits, readable, opened, allowed = {}, {}, true, true, true
  for i = first, last do
    books[i] = read(KEYS[i], stepAt(i).book) -- its own, since MORE makes each step's text differ
    readable = readable and books[i]
    opened = opened and readable and open(books[i])
    fits[i] = opened and fit(books[i], stepAt(i).x, 1) == 1
    allowed = allowed and fits[i]
  end
  for i = first, last do
    if opened then addTake(books[i], stepAt(i).x, fits[i] == allowed and 1 or 0) else addFailure(readable and books[i]) end
  end
end

local function runOne(key, step)
  local kind, meters = step.kind, step.book.meters
  if kind == 'x' then
    call('DEL', key)
    return add(clock)
  end
  local book = read(key, step.book)
  if not (book and open(book)) then return addFailure(book) end
  if kind == 't' then return addTake(book, step.x, step.y) end

  local now = book.now
  add(now)
  if kind == 'u' then
    local lock = book.lock or newLock()
    add(max(lock.lockedUntil - now, 0))
    add(max(lock.blockedUntil - now, 0))
    take(book, 0, 0)
    return addStandings(book)
  elseif kind == 's' then
    for _, m in ipairs(meters) do settle(m, now, step.x, m.rule.perRequest and step.z or step.y) end
  elseif kind == 'b' then
    add(block(book, step.x))
  else
    for _, n in ipairs({lease(book, step.x, step.y, step.z, step.id, step.reports)}) do add(n) end
    for _, m in ipairs(meters) do m.room = room(m, now) end
    addStandings(book)
  end
  save(book)
end

while done < #KEYS do
  local step = stepAt(done + 1)
  local last = done + 1 + (step.kind == 'a' and step.z or 0)
  if step.kind == 'a' then runAll(done + 1, last) else runOne(KEYS[last], step) end
  done = last
end
return reply
