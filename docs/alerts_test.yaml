# For `promtool test rules`. In each case the alert fires for "bad", and not for "good".
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'weir_store_errors_total{component="ratelimit", name="bad"}', values: 0+10x20}
      - {series: 'weir_store_call_duration_seconds_count{component="ratelimit", name="bad"}', values: 0+100x20}
      - {series: 'weir_store_errors_total{component="ratelimit", name="good"}', values: 0+1x20}
      - {series: 'weir_store_call_duration_seconds_count{component="ratelimit", name="good"}', values: 0+100x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: WeirStoreFailing
        exp_alerts:
          - exp_labels: {component: ratelimit, name: bad, severity: critical}
            exp_annotations: {summary: "Over 5% of the store calls of bad fail."}

  - interval: 1m
    input_series:
      - {series: 'weir_store_call_duration_seconds_bucket{component="ratelimit", name="bad", le="0.025"}', values: 0+90x20}
      - {series: 'weir_store_call_duration_seconds_bucket{component="ratelimit", name="bad", le="0.05"}', values: 0+100x20}
      - {series: 'weir_store_call_duration_seconds_bucket{component="ratelimit", name="bad", le="+Inf"}', values: 0+100x20}
      - {series: 'weir_store_call_duration_seconds_bucket{component="ratelimit", name="good", le="0.025"}', values: 0+100x20}
      - {series: 'weir_store_call_duration_seconds_bucket{component="ratelimit", name="good", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: WeirStoreSlow
        exp_alerts:
          - exp_labels: {name: bad, severity: warning}
            exp_annotations: {summary: "The store calls of bad are near the default timeout."}

  - interval: 1m
    input_series:
      - {series: 'weir_ratelimit_decisions_total{limiter="bad", degraded="true"}', values: 0+5x20}
      - {series: 'weir_ratelimit_decisions_total{limiter="good", degraded="false"}', values: 0+5x20}
      - {series: 'weir_ratelimit_decisions_total{limiter="good", degraded="true"}', values: 0x13 3x7}
    alert_rule_test:
      - eval_time: 15m
        alertname: WeirLimitsDegraded
        exp_alerts:
          - exp_labels: {limiter: bad, severity: warning}
            exp_annotations: {summary: "The outage policy decides for bad."}

  - interval: 1m
    input_series:
      - {series: 'weir_ratelimit_decisions_total{limiter="bad", outcome="error"}', values: 0+5x20}
      - {series: 'weir_ratelimit_decisions_total{limiter="good", outcome="error"}', values: 0+1x20}
      - {series: 'weir_ratelimit_decisions_total{limiter="good", outcome="refused"}', values: 0+100x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: WeirLimiterErrors
        exp_alerts:
          - exp_labels: {limiter: bad, severity: warning}
            exp_annotations: {summary: "Over 5% of the requests to bad get no decision."}

  - interval: 1m
    input_series:
      - {series: 'weir_idempotency_requests_total{runner="bad", outcome="unavailable"}', values: 0+1x20}
      - {series: 'weir_idempotency_requests_total{runner="good", outcome="replayed"}', values: 0+1x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: WeirIdempotencyUnavailable
        exp_alerts:
          - exp_labels: {runner: bad, severity: critical}
            exp_annotations: {summary: "Requests to bad are refused, or run with no claim."}

  - interval: 1m
    input_series:
      - {series: 'weir_idempotency_losses_total{runner="bad", lost="lease"}', values: 0x13 1x7}
      - {series: 'weir_idempotency_losses_total{runner="good", lost="lease"}', values: 4x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: WeirIdempotencyAtRisk
        exp_alerts:
          - exp_labels: {runner: bad, severity: critical}
            exp_annotations: {summary: "A key of bad may have run twice, or its outcome is unknown."}

  - interval: 1m
    input_series:
      - {series: 'weir_idempotency_requests_total{runner="bad", outcome="unknown"}', values: 0x13 1x7}
      - {series: 'weir_idempotency_losses_total{runner="bad", lost="lease"}', values: 0x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: WeirIdempotencyAtRisk
        exp_alerts:
          - exp_labels: {runner: bad, severity: critical}
            exp_annotations: {summary: "A key of bad may have run twice, or its outcome is unknown."}

  - interval: 1m
    input_series:
      - {series: 'weir_memstore_dropped_keys_total{store="bad"}', values: 0x20}
      - {series: 'weir_memstore_refused_claims_total{store="bad"}', values: 0+1x20}
      - {series: 'weir_memstore_dropped_keys_total{store="good"}', values: 7x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: WeirMemoryStoreFull
        exp_alerts:
          - exp_labels: {store: bad, severity: warning}
            exp_annotations: {summary: "The store bad is full."}

  - interval: 1m
    input_series:
      - {series: 'weir_shed_requests_total{shedder="bad", outcome="timed_out"}', values: 0+5x20}
      - {series: 'weir_shed_requests_total{shedder="bad", outcome="admitted"}', values: 0+100x20}
      - {series: 'weir_shed_requests_total{shedder="good", outcome="abandoned"}', values: 0+5x20}
      - {series: 'weir_shed_requests_total{shedder="good", outcome="admitted"}', values: 0+100x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: WeirShedding
        exp_alerts:
          - exp_labels: {shedder: bad, severity: warning}
            exp_annotations: {summary: "Over 1% of the requests to bad are shed."}

  - interval: 1m
    input_series:
      - {series: 'weir_shed_requests_total{shedder="bad", priority="high", outcome="queue_full"}', values: 0+1x20}
      - {series: 'weir_shed_requests_total{shedder="good", priority="low", outcome="queue_full"}', values: 0+50x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: WeirSheddingHighPriority
        exp_alerts:
          - exp_labels: {shedder: bad, severity: critical}
            exp_annotations: {summary: "High-priority requests to bad are shed."}

  - interval: 1m
    input_series:
      - {series: 'weir_client_stops_total{target="bad", reason="budget_spent"}', values: 0+1x20}
      - {series: 'weir_client_stops_total{target="good", reason="cancelled"}', values: 0+1x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: WeirRetryBudgetSpent
        exp_alerts:
          - exp_labels: {target: bad, severity: warning}
            exp_annotations: {summary: "Calls to bad fail faster than they may be retried."}

  - interval: 1m
    input_series:
      - {series: 'weir_breakers{target="bad", kind="target", state="open"}', values: 1x12 0 1x7}
      - {series: 'weir_breakers{target="bad", kind="target", state="half_open"}', values: 0x12 1 0x7}
      - {series: 'weir_breakers{target="good", kind="target", state="open"}', values: 1x10 0x10}
    alert_rule_test:
      - eval_time: 15m
        alertname: WeirBreakerOpen
        exp_alerts:
          - exp_labels: {kind: target, target: bad, severity: warning}
            exp_annotations: {summary: "The breaker of bad has not closed."}

  - interval: 1m
    input_series:
      - {series: 'weir_policy_last_load_successful{policy="bad", instance="a"}', values: 0x20}
      - {series: 'weir_policy_last_load_successful{policy="bad", instance="b"}', values: 1x20}
      - {series: 'weir_policy_last_load_successful{policy="good"}', values: 0 0 1x18}
    alert_rule_test:
      - eval_time: 15m
        alertname: WeirPolicyFileBroken
        exp_alerts:
          - exp_labels: {policy: bad, severity: warning}
            exp_annotations: {summary: "The file of bad has a problem, and the next start will fail."}
