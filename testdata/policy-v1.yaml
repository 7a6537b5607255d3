# Every field of version 1. Each later release must read this file the same way.
$schema: ../policy/schema.json
version: 1

anchors:
  careful: &careful
    on_outage: refuse
    key: account

plans:
  free:
    limits: [10/s burst 20, 1000/day fixed_window name=daily]
    concurrency: 2
  pro:
    limits:
      - 600/min sliding_window per_request
      - 1_000_000/30d
    concurrency: unlimited
  staff:
    limits: unlimited

rules:
  /:
    limits: 100/min
  GET /healthz:
    limits: unlimited
  POST /login:
    key: ip
    limits: 5 per 15 minutes sliding_log
    on_outage: local
  /v1/:
    key: account
    plan: auto
  POST /v1/chat:
    <<: *careful
    plan: auto
    cost: tokens
  GET /v1/exports/{id}:
    key: {join: [account, {header: X-Region}]}
    plan: free
    cost: 5
  GET /search/{$}:
    key: {first_of: ["header:X-Api-Key", ip]}
    limits: 30/min
    concurrency: 4
    on_outage: allow
    shadow: true
  reports.example.com/files/{path...}:
    key: global
    concurrency: 8
  /v0/:
    kill: true
    retry_after: 10m

targets:
  primary:
    url: https://api.example.com/v1
    limits: [50/s, 90_000/h]
    concurrency: 16
    on_outage: refuse
    provider: example
    fallbacks: [backup]
    retry:
      max_attempts: 3
      attempt_timeout: 20s
      max_retry_after: 30s
      backoff_base: 250ms
      backoff_max: 5s
  backup:
    url: https://backup.example.net
