package prom

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Config configures Metrics. The zero value is ready to use.
type Config struct {
	// Targets are the hosts and breakers that get series of their own. A
	// request may go to any host, and a breaker have any name, so those not
	// listed count together as "other". Calls to a retryclient.Target have its
	// name whether it is listed or not. Nil means none.
	Targets []string

	_ [0]func()
}

// Metrics is a prometheus.Collector of everything that it observes and
// watches. It is safe for concurrent use. Make one with [New].
type Metrics struct {
	collectors []prometheus.Collector
	listed     []string

	store       storeMetrics
	limits      limitMetrics
	caps        capMetrics
	idempotency idempotencyMetrics
	shed        shedMetrics
	client      clientMetrics
	policy      policyMetrics
	watched     watchList
}

// New returns Metrics that are not yet registered.
func New(cfg Config) *Metrics {
	m := &Metrics{listed: slices.Clone(cfg.Targets)}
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

// Describe implements prometheus.Collector.
func (m *Metrics) Describe(ch chan<- *prometheus.Desc) {
	for _, c := range m.collectors {
		c.Describe(ch)
	}
}

// Collect implements prometheus.Collector.
func (m *Metrics) Collect(ch chan<- prometheus.Metric) {
	for _, c := range m.collectors {
		c.Collect(ch)
	}
}

func (m *Metrics) counter(name, help string, labels ...string) *prometheus.CounterVec {
	v := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	m.collectors = append(m.collectors, v)
	return v
}

func (m *Metrics) gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	v := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	m.collectors = append(m.collectors, v)
	return v
}

func (m *Metrics) histogram(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	v := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
	m.collectors = append(m.collectors, v)
	return v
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
	latency *prometheus.HistogramVec
	errors  *prometheus.CounterVec
}

func (m *Metrics) initStore() {
	m.store = storeMetrics{
		latency: m.histogram("weir_store_call_duration_seconds", "Time that calls to the store took, failed ones included.",
			[]float64{.0001, .0005, .001, .0025, .005, .01, .025, .05, .25, 1}, "component", "name"),
		errors: m.counter("weir_store_errors_total", "Calls to the store that failed or timed out.", "component", "name"),
	}
}

func (s storeMetrics) observe(component, name string, took time.Duration, err error) {
	s.latency.WithLabelValues(component, name).Observe(took.Seconds())
	if err != nil {
		s.errors.WithLabelValues(component, name).Inc()
	}
}
