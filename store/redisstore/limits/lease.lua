-- Credit for local-first replicas. It mirrors internal/quota.

local function nextShare(m)
  for _, share in ipairs(m.rule.shares or {}) do
    if share > m.c then return share end
  end
  return m.rule.capacity
end

local function lease(book, wantCost, wantRequests, length, id, reports)
  local meters, now = book.meters, book.now
  if book.lock and holds(book.lock, now) then length = 0 end
  local MIN_LENGTH, MAX_LEASES = 1000, 512
  local grant = {[false] = wantCost, [true] = wantRequests}
  for _, m in ipairs(meters) do
    local r = m.rule
    m.leases = m.leases or {}
    for reported, cost, requests in string.gmatch(reports, '([^,:]+):(%d+):(%d+)') do
      for i, l in ipairs(m.leases) do
        if l.id == reported then
          table.remove(m.leases, i)
          m.held = m.held - l.amount
          giveBack(m, l.at, max(l.amount - (r.perRequest and requests or cost), 0))
          break
        end
      end
    end
    grant[r.perRequest] = min(grant[r.perRequest], floor(max(room(m, now) - r.capacity + nextShare(m), 0) / 2))
    if grant[r.perRequest] < 2 or #m.leases >= MAX_LEASES then length = 0 end
    if r.algorithm ~= BUCKET then length = min(length, m.a + r.period - now) end
  end
  if length < MIN_LENGTH then return 0, 0, 0 end

  for _, m in ipairs(meters) do
    local l = {id = id, amount = grant[m.rule.perRequest], at = m.rule.algorithm == BUCKET and now or m.a, to = now + length}
    charge(m, now, l.amount)
    local i = #m.leases
    while i > 0 and m.leases[i].to > l.to do i = i - 1 end
    table.insert(m.leases, i + 1, l)
    m.held = m.held + l.amount
  end
  return length, grant[false], grant[true]
end
