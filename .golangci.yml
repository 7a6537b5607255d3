version: "2"

run:
  tests: true
  allow-parallel-runners: true

formatters:
  enable: [gofmt, goimports]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - intrange
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests read responses through functions that close the body, which bodyclose cannot follow.
      - path: _test\.go
        linters: [bodyclose]
  settings:
    misspell:
      ignore-rules: [cancelled, cancelling]
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        redis:
          files: ["!$test", "!**/store/redisstore/**", "!**/internal/rig/**", "!**/example/**", "!**/bench/**"]
          deny:
            - {pkg: github.com/redis/go-redis, desc: only redisstore links go-redis}
            - {pkg: github.com/weir/weir/store/redisstore, desc: only the user's program chooses Redis}
        postgres:
          files: ["!$test", "!**/store/pgstore/**", "!**/internal/rig/**", "!**/example/**", "!**/bench/**"]
          deny:
            - {pkg: github.com/jackc/pgx, desc: only pgstore links pgx}
            - {pkg: github.com/weir/weir/store/pgstore, desc: only the user's program chooses PostgreSQL}
        rigs:
          files: ["!$test", "!**/internal/rig/**", "!**/bench/**"]
          deny:
            - {pkg: github.com/weir/weir/internal/rig, desc: nothing that a user links holds a test rig}
        chi-middleware:
          files: ["!$test", "!**/example/**", "!**/bench/**"]
          deny:
            - {pkg: github.com/go-chi/chi/v5/middleware, desc: it would publish /debug/pprof on every user's DefaultServeMux}
        yaml:
          files: ["!$test", "!**/policy/**"]
          deny:
            - {pkg: go.yaml.in/yaml, desc: only policy links YAML}
        prometheus:
          files: ["!$test", "!**/metrics/prom/**", "!**/example/**", "!**/bench/**"]
          deny:
            - {pkg: github.com/prometheus, desc: only prom links Prometheus}
        below-policy:
          files: ["!$test", "!**/policy/**", "!**/metrics/**", "!**/console/**", "!**/contrib/**", "!**/internal/rig/**", "!**/example/**", "!**/bench/**"]
          deny:
            - {pkg: github.com/weir/weir/policy, desc: imports point down the layers}
            - {pkg: github.com/weir/weir/metrics, desc: imports point down the layers}
            - {pkg: github.com/weir/weir/console, desc: imports point down the layers}
        below-http:
          files: ["!$test", "**/ratelimit/**", "**/idempotency/**", "**/headers/**", "**/store/**", "!**/bench/**"]
          deny:
            - {pkg: github.com/weir/weir/middleware, desc: imports point down the layers}
            - {pkg: github.com/weir/weir/retryclient, desc: imports point down the layers}
        no-http:
          files: ["!$test", "**/ratelimit/**", "**/idempotency/**", "**/store/**", "**/retryclient/retry/**", "**/retryclient/breaker/**", "!**/bench/**"]
          deny:
            - {pkg: net/http, desc: this package works without HTTP}
        stores:
          files: ["!$test", "**/store/**"]
          deny:
            - {pkg: github.com/weir/weir/ratelimit, desc: imports point down the layers}
            - {pkg: github.com/weir/weir/idempotency, desc: imports point down the layers}
            - {pkg: github.com/weir/weir/headers, desc: imports point down the layers}
        contracts:
          files: ["!$test", "**/store/*.go", "**/internal/quota/*.go"]
          list-mode: strict
          allow: [$gostd, github.com/weir/weir/internal/quota, github.com/weir/weir/internal/mend]
