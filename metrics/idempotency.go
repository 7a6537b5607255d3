package metrics

import (
	"context"

	"github.com/weir/weir/idempotency"
)

type runnerSeries struct {
	requests map[idempotency.Outcome]Counter
	losses   map[idempotency.Kind]Counter
	reruns   Counter
	wait     func() Histogram
	store    storeSeries
}

func (m *Observer) initIdempotency() {
	requests := m.counter("weir_idempotency_requests_total", "Requests with an idempotency key, by how they ended.", "runner", "outcome")
	reruns := m.counter("weir_idempotency_reruns_total", "Runs of a key whose earlier run failed or died.", "runner")
	losses := m.counter("weir_idempotency_losses_total", "Losses of a lease, a result or the store's records, after which a key may run again.", "runner", "lost")
	wait := m.histogram("weir_idempotency_wait_seconds", "Time that duplicates waited for the first run, of those that waited.", waitBuckets(), "runner")
	m.idempotency = byName(func(name string) *runnerSeries {
		return &runnerSeries{
			requests: byWord(requests, []string{name},
				idempotency.OutcomeCompleted, idempotency.OutcomeFailed, idempotency.OutcomeRefused, idempotency.OutcomeUnprotected,
				idempotency.OutcomeReplayed, idempotency.OutcomeMismatch, idempotency.OutcomeInProgress, idempotency.OutcomeUnknown,
				idempotency.OutcomeUnavailable, idempotency.OutcomeExpired),
			losses: map[idempotency.Kind]Counter{
				idempotency.KindLeaseLost:   losses.With(name, "lease"),
				idempotency.KindResultLost:  losses.With(name, "result"),
				idempotency.KindRecordsLost: losses.With(name, "records"),
			},
			reruns: reruns.With(name), wait: onUse(wait, name), store: m.store.of("idempotency", name),
		}
	})
}

// ObserveIdempotency is an [idempotency.Hook].
func (m *Observer) ObserveIdempotency(_ context.Context, e idempotency.Event) {
	s := m.idempotency.get(e.Name)
	switch e.Kind {
	case idempotency.KindOutcome:
		if c, ok := s.requests[e.Outcome]; ok {
			c.Inc()
		}
		if e.Waited > 0 {
			s.wait().Observe(e.Waited.Seconds())
		}
		if e.Attempt > 1 {
			s.reruns.Inc()
		}
	case idempotency.KindStoreCall:
		s.store.observe(e.StoreTime, e.StoreErr)
	default:
		if c, ok := s.losses[e.Kind]; ok {
			c.Inc()
		}
	}
}
