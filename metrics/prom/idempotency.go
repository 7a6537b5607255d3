package prom

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/idempotency"
)

type idempotencyMetrics struct {
	names                    names
	requests, reruns, losses *prometheus.CounterVec
	wait                     *prometheus.HistogramVec
}

func (m *Metrics) initIdempotency() {
	i := &m.idempotency
	i.requests = m.counter("weir_idempotency_requests_total", "Requests with an idempotency key, by how they ended.", "runner", "outcome")
	i.reruns = m.counter("weir_idempotency_reruns_total", "Runs of a key whose earlier run failed or died.", "runner")
	i.losses = m.counter("weir_idempotency_losses_total", "Leases and results that were lost, after which a key may run again.", "runner", "lost")
	i.wait = m.histogram("weir_idempotency_wait_seconds", "Time that duplicates waited for the first run, of those that waited.", waitBuckets(), "runner")
	i.names.create = func(name string) {
		for _, outcome := range []idempotency.Outcome{
			idempotency.OutcomeCompleted, idempotency.OutcomeFailed, idempotency.OutcomeRefused, idempotency.OutcomeUnprotected,
			idempotency.OutcomeReplayed, idempotency.OutcomeMismatch, idempotency.OutcomeInProgress, idempotency.OutcomeUnknown,
			idempotency.OutcomeUnavailable, idempotency.OutcomeExpired,
		} {
			i.requests.WithLabelValues(name, outcome.String())
		}
		i.reruns.WithLabelValues(name)
		i.losses.WithLabelValues(name, "lease")
		i.losses.WithLabelValues(name, "result")
		m.store.errors.WithLabelValues("idempotency", name)
	}
}

// ObserveIdempotency is an [idempotency.Hook].
func (m *Metrics) ObserveIdempotency(_ context.Context, e idempotency.Event) {
	i := &m.idempotency
	name := i.names.label(e.Name)
	switch e.Kind {
	case idempotency.KindOutcome:
		i.requests.WithLabelValues(name, e.Outcome.String()).Inc()
		if e.Waited > 0 {
			i.wait.WithLabelValues(name).Observe(e.Waited.Seconds())
		}
		if e.Attempt > 1 {
			i.reruns.WithLabelValues(name).Inc()
		}
	case idempotency.KindStoreCall:
		m.store.observe("idempotency", name, e.StoreTime, e.StoreErr)
	case idempotency.KindLeaseLost:
		i.losses.WithLabelValues(name, "lease").Inc()
	case idempotency.KindResultLost:
		i.losses.WithLabelValues(name, "result").Inc()
	}
}
