version: 1

plans:
  free: {limits: 1000/day, concurrency: 2}
  pro: {limits: [100/s burst 1000, 1_000_000/day], concurrency: 50}

rules:
  /:
    limits: 100/min
  GET /healthz:
    limits: unlimited
  POST /login:
    limits: 5/min
    on_outage: refuse
  /v1/:
    key: account
    plan: auto
  POST /v1/search:
    key: account
    plan: auto
    cost: 400
