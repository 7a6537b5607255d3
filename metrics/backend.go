package metrics

// A Backend keeps metrics. [NewObserver] calls it once for each.
type Backend interface {
	Counter(Desc) Family[Counter]
	Gauge(Desc) Family[Gauge]
	Histogram(d Desc, buckets []float64) Family[Histogram]

	// WatchCounter and WatchGauge declare a metric whose series are read each
	// time that the back end collects.
	WatchCounter(Desc, Reader)
	WatchGauge(Desc, Reader)
}

// A Desc describes a metric, under the name that Prometheus would show.
type Desc struct {
	Name, Help string
	Labels     []string

	_ [0]func()
}

// A Family is the series of one metric. It and its series must be safe for concurrent use.
type Family[S any] interface {
	// With returns the series with these values, one for each of Desc.Labels.
	// The first call makes it, at zero.
	With(values ...string) S
}

// A Counter is a series that only rises.
type Counter interface {
	Inc()
	Add(float64)
}

// A Gauge is a series that rises and falls.
type Gauge interface {
	Counter
	Dec()
	Set(float64)
}

// A Histogram is a series that counts values by their size.
type Histogram interface{ Observe(float64) }

// A Reader reports the present value of each series of a metric.
type Reader func(report func(value float64, labels ...string))
