package metrics

import (
	"slices"
	"strings"
	"sync"
	"time"
)

// An Observer turns hooks and statistics into the metrics of a [Backend]. It
// is safe for concurrent use.
type Observer struct {
	backend Backend
	listed  []string

	store       storeMetrics
	limits      limitMetrics
	caps        capMetrics
	idempotency idempotencyMetrics
	shed        shedMetrics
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

const (
	other    = "other"
	maxNames = 1000
)

// names bounds the values of one label, since a policy file or SetTargets can
// bring new ones for as long as the process runs.
type names struct {
	// create makes a name's series at zero. Without that, increase() would miss
	// the first of a rare event, which is the one to alert on.
	create func(label string)

	mu     sync.Mutex // held to add a name
	labels sync.Map
	count  int
}

// label returns name as a label's value, or "other" past maxNames.
func (n *names) label(name string) string {
	if label, ok := n.labels.Load(name); ok {
		return label.(string)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.count >= maxNames {
		return other
	}
	label := validLabel(name)
	if _, known := n.labels.LoadOrStore(name, label); !known {
		n.count++
		n.create(label)
	}
	return label
}

// validLabel mends text on which the Prometheus client would panic.
func validLabel(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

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

func (s storeMetrics) observe(component, name string, took time.Duration, err error) {
	s.latency.With(component, name).Observe(took.Seconds())
	if err != nil {
		s.errors.With(component, name).Inc()
	}
}
