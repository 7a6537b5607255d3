package metrics

import (
	"context"

	"github.com/weir/weir/ratelimit/shed"
)

type shedMetrics struct {
	names    names
	requests Family[Counter]
	wait     Family[Histogram]
}

func (m *Observer) initShed() {
	s := &m.shed
	s.requests = m.counter("weir_shed_requests_total", "Requests that a Shedder admitted or refused.", "shedder", "priority", "outcome")
	s.wait = m.histogram("weir_shed_wait_seconds", "Time that admitted requests waited for a slot.", waitBuckets(), "shedder")
	s.names.create = func(name string) {
		for priority := shed.PriorityLow; priority <= shed.PriorityCritical; priority++ {
			for _, outcome := range []shed.Outcome{shed.OutcomeAdmitted, shed.OutcomeQueueFull, shed.OutcomeTimedOut, shed.OutcomeAbandoned} {
				s.requests.With(name, priority.String(), outcome.String())
			}
		}
	}
}

// ObserveShed is a [shed.Hook]. For the limit and the queue, call [Observer.WatchShedder] too.
func (m *Observer) ObserveShed(_ context.Context, e shed.Event) {
	s := &m.shed
	name := s.names.label(e.Name)
	s.requests.With(name, e.Priority.String(), e.Outcome.String()).Inc()
	if e.Outcome == shed.OutcomeAdmitted {
		s.wait.With(name).Observe(e.Waited.Seconds())
	}
}
