# yaml-language-server: $schema=../../policy/schema.json
#
#   go run ./example/server -policy example/server/policy.yaml
#
# Edit this file while the server runs. Add -check to validate it and exit.
version: 1

plans:
  free: {limits: [10/min, 1000/day], concurrency: 5}
  pro: {limits: 100/s, concurrency: 100} # tokens that start with "pro-"

rules:
  /v1/:
    key: ip
    limits: 20/min
  POST /v1/payments:
    key: account
    plan: auto
    on_outage: refuse
