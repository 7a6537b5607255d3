# The fields that version 1 has gained since ../../testdata/policy-v1.yaml.
version: 1

plans:
  free: {limits: 1000/month}
  pro:
    limits: 100/s; 100_000/month
    concurrency: 20
    overrides:
      acme: {limits: [100/s, 500_000/month day=15 zone=Europe/Berlin]}

rules:
  POST /login:
    limits: 5/min sliding_log lockout=15m..1h
    count_status: [401, 403]
  /v1/:
    key: account
    plan: auto
    count_status: 200-499
    also:
      - {key: "header:X-User", limits: 60/min}
  POST /v1/export: {concurrency: 1}
  POST /v1/search: {cost: 10}

targets:
  models:
    url: https://models.example.com/v1
    records: eu
    retry: {profile: bulk, hedge_after: 50ms, first_byte_timeout: 10s, body_idle_timeout: 30s, resume: true}
