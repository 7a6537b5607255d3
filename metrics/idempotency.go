package metrics

import (
	"context"

	"github.com/weir/weir/idempotency"
)

type idempotencyMetrics struct {
	names                    names
	requests, reruns, losses Family[Counter]
	wait                     Family[Histogram]
}

func (m *Observer) initIdempotency() {
	i := &m.idempotency
	i.requests = m.counter("weir_idempotency_requests_total", "Requests with an idempotency key, by how they ended.", "runner", "outcome")
	i.reruns = m.counter("weir_idempotency_reruns_total", "Runs of a key whose earlier run failed or died.", "runner")
	i.losses = m.counter("weir_idempotency_losses_total", "Leases, results and a store's records that were lost, after which a key may run again.", "runner", "lost")
	i.wait = m.histogram("weir_idempotency_wait_seconds", "Time that duplicates waited for the first run, of those that waited.", waitBuckets(), "runner")
	i.names.create = func(name string) {
		for _, outcome := range []idempotency.Outcome{
			idempotency.OutcomeCompleted, idempotency.OutcomeFailed, idempotency.OutcomeRefused, idempotency.OutcomeUnprotected,
			idempotency.OutcomeReplayed, idempotency.OutcomeMismatch, idempotency.OutcomeInProgress, idempotency.OutcomeUnknown,
			idempotency.OutcomeUnavailable, idempotency.OutcomeExpired,
		} {
			i.requests.With(name, outcome.String())
		}
		i.reruns.With(name)
		i.losses.With(name, "lease")
		i.losses.With(name, "result")
		i.losses.With(name, "records")
		m.store.errors.With("idempotency", name)
	}
}

// ObserveIdempotency is an [idempotency.Hook].
func (m *Observer) ObserveIdempotency(_ context.Context, e idempotency.Event) {
	i := &m.idempotency
	name := i.names.label(e.Name)
	switch e.Kind {
	case idempotency.KindOutcome:
		i.requests.With(name, e.Outcome.String()).Inc()
		if e.Waited > 0 {
			i.wait.With(name).Observe(e.Waited.Seconds())
		}
		if e.Attempt > 1 {
			i.reruns.With(name).Inc()
		}
	case idempotency.KindStoreCall:
		m.store.observe("idempotency", name, e.StoreTime, e.StoreErr)
	case idempotency.KindLeaseLost:
		i.losses.With(name, "lease").Inc()
	case idempotency.KindResultLost:
		i.losses.With(name, "result").Inc()
	case idempotency.KindRecordsLost:
		i.losses.With(name, "records").Inc()
	}
}
