package prom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/metrics"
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

// Metrics is a prometheus.Collector of everything that its Observer observes
// and watches. It is safe for concurrent use. Make one with [New].
type Metrics struct {
	*metrics.Observer
	collectors collectors
}

// New returns Metrics that are not yet registered.
func New(cfg Config) *Metrics {
	m := new(Metrics)
	m.Observer = metrics.NewObserver(&m.collectors, cfg.Targets)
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

// collectors is a metrics.Backend.
type collectors []prometheus.Collector

type family[S any] func(values ...string) S

func (f family[S]) With(values ...string) S { return f(values...) }

func (c *collectors) Counter(d metrics.Desc) metrics.Family[metrics.Counter] {
	v := prometheus.NewCounterVec(prometheus.CounterOpts{Name: d.Name, Help: d.Help}, d.Labels)
	*c = append(*c, v)
	return family[metrics.Counter](func(values ...string) metrics.Counter { return v.WithLabelValues(values...) })
}

func (c *collectors) Gauge(d metrics.Desc) metrics.Family[metrics.Gauge] {
	v := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: d.Name, Help: d.Help}, d.Labels)
	*c = append(*c, v)
	return family[metrics.Gauge](func(values ...string) metrics.Gauge { return v.WithLabelValues(values...) })
}

func (c *collectors) Histogram(d metrics.Desc, buckets []float64) metrics.Family[metrics.Histogram] {
	v := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: d.Name, Help: d.Help, Buckets: buckets}, d.Labels)
	*c = append(*c, v)
	return family[metrics.Histogram](func(values ...string) metrics.Histogram { return v.WithLabelValues(values...) })
}

func (c *collectors) WatchCounter(d metrics.Desc, read metrics.Reader) {
	*c = append(*c, watched{prometheus.NewDesc(d.Name, d.Help, d.Labels, nil), prometheus.CounterValue, read})
}

func (c *collectors) WatchGauge(d metrics.Desc, read metrics.Reader) {
	*c = append(*c, watched{prometheus.NewDesc(d.Name, d.Help, d.Labels, nil), prometheus.GaugeValue, read})
}

// watched collects a metric that is read at each scrape.
type watched struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	read metrics.Reader
}

func (w watched) Describe(ch chan<- *prometheus.Desc) { ch <- w.desc }

func (w watched) Collect(ch chan<- prometheus.Metric) {
	w.read(func(value float64, labels ...string) {
		ch <- prometheus.MustNewConstMetric(w.desc, w.kind, value, labels...)
	})
}
