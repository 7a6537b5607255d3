package metrics

import (
	"slices"
	"time"
)

// An Observer turns hooks and statistics into the metrics of a [Backend]. It
// is safe for concurrent use.
type Observer struct {
	backend Backend
	listed  []string

	store       storeMetrics
	limits      *table[string, *limitSeries]
	caps        *table[string, *capSeries]
	idempotency *table[string, *runnerSeries]
	shed        *table[string, *shedSeries]
	client      clientMetrics
	policy      policyMetrics
	watched     watchList
}

// NewObserver declares every metric to backend. Targets are the hosts and
// breakers that get series of their own; the rest count together as "other".
func NewObserver(backend Backend, targets []string) *Observer {
	m := &Observer{backend: backend, listed: slices.Clone(targets)}
	m.initStore()
	m.initLimits()
	m.initCaps()
	m.initIdempotency()
	m.initShed()
	m.initClient()
	m.initPolicy()
	m.initWatched()
	return m
}

func (m *Observer) counter(name, help string, labels ...string) Family[Counter] {
	return m.backend.Counter(Desc{Name: name, Help: help, Labels: labels})
}

func (m *Observer) gauge(name, help string, labels ...string) Family[Gauge] {
	return m.backend.Gauge(Desc{Name: name, Help: help, Labels: labels})
}

func (m *Observer) histogram(name, help string, buckets []float64, labels ...string) Family[Histogram] {
	return m.backend.Histogram(Desc{Name: name, Help: help, Labels: labels}, buckets)
}

func waitBuckets() []float64 { return []float64{.001, .005, .025, .1, .25, .5, 1, 2.5, 10, 60} }

type storeMetrics struct {
	latency Family[Histogram]
	errors  Family[Counter]
}

func (m *Observer) initStore() {
	m.store = storeMetrics{
		latency: m.histogram("weir_store_call_duration_seconds", "Time that calls to the store took, failed ones included.",
			[]float64{.0001, .0005, .001, .0025, .005, .01, .025, .05, .25, 1}, "component", "name"),
		errors: m.counter("weir_store_errors_total", "Calls to the store that failed or timed out.", "component", "name"),
	}
}

type storeSeries struct {
	latency Histogram
	errors  Counter
}

func (s storeMetrics) of(component, name string) storeSeries {
	return storeSeries{s.latency.With(component, name), s.errors.With(component, name)}
}

func (s *storeSeries) observe(took time.Duration, err error) {
	s.latency.Observe(took.Seconds())
	if err != nil {
		s.errors.Inc()
	}
}
