-- With the argument "fresh" or "replay", sends payments: each with a key of its
-- own, or all with one. Prints one line for the program that runs wrk.
local mode, sent = nil, 0

function init(args)
  mode = args[1]
  if mode then
    wrk.method, wrk.body = "POST", '{"amount": 500, "currency": "usd"}'
    wrk.headers["Authorization"] = "Bearer " .. args[2]
    wrk.headers["Idempotency-Key"] = "replay"
  end
  if mode == "fresh" then
    request = function()
      sent = sent + 1
      wrk.headers["Idempotency-Key"] = "fresh-" .. sent
      return wrk.format()
    end
  else
    local same = wrk.format()
    request = function() return same end
  end
end

function done(summary, latency)
  local e = summary.errors
  print(string.format("RESULT %d %d %d %d", summary.requests, summary.duration,
    latency:percentile(99), e.connect + e.read + e.write + e.status + e.timeout))
end

-- wrk looks for this before init, to tell whether requests vary.
function request() end
