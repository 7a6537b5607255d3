package weirotel

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/weir/weir/metrics"
)

// A backend is a metrics.Backend. It keeps counters and gauges itself and lets the SDK
// read them, which costs a request less and shows a series that is still at zero.
type backend struct {
	meter metric.Meter
	err   error
}

func (b *backend) Counter(d metrics.Desc) metrics.Family[metrics.Counter] {
	f := &family[metrics.Counter]{create: func([]string) metrics.Counter { return new(value) }}
	b.WatchCounter(d, f.read)
	return f
}

func (b *backend) Gauge(d metrics.Desc) metrics.Family[metrics.Gauge] {
	f := &family[metrics.Gauge]{create: func([]string) metrics.Gauge { return new(value) }}
	b.WatchGauge(d, f.read)
	return f
}

func (b *backend) Histogram(d metrics.Desc, buckets []float64) metrics.Family[metrics.Histogram] {
	h, err := b.meter.Float64Histogram(d.Name, metric.WithDescription(d.Help), metric.WithUnit("s"), metric.WithExplicitBucketBoundaries(buckets...))
	b.err = errors.Join(b.err, err)
	return &family[metrics.Histogram]{create: func(labels []string) metrics.Histogram {
		return &histogram{h, []metric.RecordOption{attributes(d, labels)}}
	}}
}

func (b *backend) WatchCounter(d metrics.Desc, read metrics.Reader) {
	_, err := b.meter.Float64ObservableCounter(d.Name, metric.WithDescription(d.Help), callback(d, read))
	b.err = errors.Join(b.err, err)
}

func (b *backend) WatchGauge(d metrics.Desc, read metrics.Reader) {
	_, err := b.meter.Float64ObservableGauge(d.Name, metric.WithDescription(d.Help), callback(d, read))
	b.err = errors.Join(b.err, err)
}

func callback(d metrics.Desc, read metrics.Reader) metric.Float64ObservableOption {
	return metric.WithFloat64Callback(func(_ context.Context, o metric.Float64Observer) error {
		read(func(v float64, labels ...string) { o.Observe(v, attributes(d, labels)) })
		return nil
	})
}

func attributes(d metrics.Desc, labels []string) metric.MeasurementOption {
	set := make([]attribute.KeyValue, len(labels))
	for i, label := range labels {
		set[i] = attribute.String(d.Labels[i], label)
	}
	return metric.WithAttributeSet(attribute.NewSet(set...))
}

// separator cannot be in a label, which is valid UTF-8.
const separator = "\xff"

type family[S any] struct {
	create func(labels []string) S
	series sync.Map // by their joined labels
}

func (f *family[S]) With(labels ...string) S {
	key := strings.Join(labels, separator)
	s, ok := f.series.Load(key)
	if !ok {
		s, _ = f.series.LoadOrStore(key, f.create(labels))
	}
	return s.(S)
}

// read is the metrics.Reader of a family of values.
func (f *family[S]) read(report func(float64, ...string)) {
	for key, s := range f.series.Range {
		report(math.Float64frombits(s.(*value).bits.Load()), strings.Split(key.(string), separator)...)
	}
}

// A value is a counter or a gauge.
type value struct{ bits atomic.Uint64 }

func (v *value) Inc()          { v.Add(1) }
func (v *value) Dec()          { v.Add(-1) }
func (v *value) Set(x float64) { v.bits.Store(math.Float64bits(x)) }

func (v *value) Add(x float64) {
	for {
		if old := v.bits.Load(); v.bits.CompareAndSwap(old, math.Float64bits(math.Float64frombits(old)+x)) {
			return
		}
	}
}

type histogram struct {
	instrument metric.Float64Histogram
	options    []metric.RecordOption
}

func (h *histogram) Observe(x float64) { h.instrument.Record(context.Background(), x, h.options...) }
