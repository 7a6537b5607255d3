package metrics

import (
	"context"

	"github.com/weir/weir/ratelimit/shed"
)

type shedSeries struct {
	requests [shed.PriorityCritical - shed.PriorityLow + 1]map[shed.Outcome]Counter
	wait     Histogram
}

func (m *Observer) initShed() {
	requests := m.counter("weir_shed_requests_total", "Requests that a Shedder admitted or refused.", "shedder", "priority", "outcome")
	wait := m.histogram("weir_shed_wait_seconds", "Time that admitted requests waited for a slot.", waitBuckets(), "shedder")
	m.shed = byName(func(name string) *shedSeries {
		s := &shedSeries{wait: wait.With(name)}
		for i := range s.requests {
			s.requests[i] = byWord(requests, []string{name, (shed.PriorityLow + shed.Priority(i)).String()},
				shed.OutcomeAdmitted, shed.OutcomeQueueFull, shed.OutcomeTimedOut, shed.OutcomeAbandoned)
		}
		return s
	})
}

// ObserveShed is a [shed.Hook]. For the limit and the queue, call [Observer.WatchShedder] too.
func (m *Observer) ObserveShed(_ context.Context, e shed.Event) {
	s := m.shed.get(e.Name)
	if c, ok := s.requests[min(max(e.Priority, shed.PriorityLow), shed.PriorityCritical)-shed.PriorityLow][e.Outcome]; ok {
		c.Inc()
	}
	if e.Outcome == shed.OutcomeAdmitted {
		s.wait.Observe(e.Waited.Seconds())
	}
}
