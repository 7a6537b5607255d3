# Alerting rules for Weir's metrics. metrics.md says what to do about each.
groups:
  - name: weir
    rules:
      - alert: WeirStoreFailing
        expr: |
          sum by (job, component, name) (rate(weir_store_errors_total[5m]))
            / sum by (job, component, name) (rate(weir_store_call_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of the store calls of {{ $labels.name }} fail.

      - alert: WeirStoreSlow
        expr: |
          histogram_quantile(0.99, sum by (job, name, le)
            (rate(weir_store_call_duration_seconds_bucket{component="ratelimit"}[5m]))) > 0.025
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The store calls of {{ $labels.name }} are near the default timeout.

      - alert: WeirLimitsDegraded
        expr: sum by (job, limiter) (rate(weir_ratelimit_decisions_total{degraded="true"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The outage policy decides for {{ $labels.limiter }}.

      - alert: WeirLimiterErrors
        expr: |
          sum by (job, limiter) (rate(weir_ratelimit_decisions_total{outcome="error"}[5m]))
            / sum by (job, limiter) (rate(weir_ratelimit_decisions_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the requests to {{ $labels.limiter }} get no decision.

      - alert: WeirIdempotencyUnavailable
        expr: sum by (job, runner) (rate(weir_idempotency_requests_total{outcome=~"unavailable|unprotected"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Requests to {{ $labels.runner }} are refused, or run with no claim.

      - alert: WeirIdempotencyAtRisk
        expr: |
          sum by (job, runner) (increase(weir_idempotency_losses_total[15m])) > 0
            or sum by (job, runner) (increase(weir_idempotency_requests_total{outcome="unknown"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A key of {{ $labels.runner }} may have run twice, or its outcome is unknown.

      - alert: WeirMemoryStoreFull
        expr: |
          increase(weir_memstore_dropped_keys_total[10m]) > 0
            or increase(weir_memstore_refused_claims_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The store {{ $labels.store }} is full.

      - alert: WeirShedding
        expr: |
          sum by (job, shedder) (rate(weir_shed_requests_total{outcome=~"queue_full|timed_out"}[5m]))
            / sum by (job, shedder) (rate(weir_shed_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the requests to {{ $labels.shedder }} are shed.

      - alert: WeirSheddingHighPriority
        expr: |
          sum by (job, shedder)
            (rate(weir_shed_requests_total{priority=~"high|critical", outcome=~"queue_full|timed_out"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: High-priority requests to {{ $labels.shedder }} are shed.

      - alert: WeirRetryBudgetSpent
        expr: sum by (job, target) (rate(weir_client_stops_total{reason="budget_spent"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Calls to {{ $labels.target }} fail faster than they may be retried.

      - alert: WeirBreakerOpen
        expr: sum by (job, target, kind) (weir_breakers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The breaker of {{ $labels.target }} has not closed.

      - alert: WeirPolicyFileBroken
        expr: min by (job, policy) (weir_policy_last_load_successful) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The file of {{ $labels.policy }} has a problem, and the next start will fail.
