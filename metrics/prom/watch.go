package prom

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/ratelimit/shed"
	"github.com/weir/weir/store/memstore"
)

// A watchList collects the statistics that are read at each scrape.
type watchList struct {
	stores, shedders sync.Map // by label, since two series with one label would fail the whole scrape

	keys, slots, bytes, dropped, refused *prometheus.Desc
	limit, inFlight, queued              *prometheus.Desc
}

func (m *Metrics) initWatched() {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, labels, nil)
	}
	w := &m.watched
	w.keys = desc("weir_memstore_keys", "Keys that a memory store holds.", "store", "kind")
	w.slots = desc("weir_memstore_slots", "Slots held in a memory store.", "store")
	w.bytes = desc("weir_memstore_record_bytes", "Memory of idempotency records, as MaxRecordBytes counts it.", "store")
	w.dropped = desc("weir_memstore_dropped_keys_total", "Keys that a full store forgot before their allowance was whole.", "store")
	w.refused = desc("weir_memstore_refused_claims_total", "Idempotency claims that a full store refused.", "store")
	w.limit = desc("weir_shed_limit", "Requests that may be in flight.", "shedder")
	w.inFlight = desc("weir_shed_in_flight", "Requests in flight.", "shedder")
	w.queued = desc("weir_shed_queued", "Requests that wait for a slot.", "shedder")
	m.collectors = append(m.collectors, w)
}

// WatchStore reports what st holds, under name. It replaces a store that was
// watched under the same name. It panics if st is nil.
func (m *Metrics) WatchStore(name string, st *memstore.Store) {
	if st == nil {
		panic("prom: WatchStore was given a nil store; make one with memstore.New")
	}
	m.watched.stores.Store(validLabel(name), st)
}

// WatchShedder reports the limit and the queue of s. It replaces a Shedder with
// the same name, so give each its own. It panics if s is nil.
func (m *Metrics) WatchShedder(s *shed.Shedder) {
	if s == nil {
		panic("prom: WatchShedder was given a nil Shedder; make one with shed.New")
	}
	m.watched.shedders.Store(validLabel(s.Stats().Name), s)
}

func (w *watchList) Describe(ch chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{w.keys, w.slots, w.bytes, w.dropped, w.refused, w.limit, w.inFlight, w.queued} {
		ch <- d
	}
}

func (w *watchList) Collect(ch chan<- prometheus.Metric) {
	gauge := func(d *prometheus.Desc, value int64, labels ...string) {
		ch <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value), labels...)
	}
	for key, value := range w.stores.Range {
		name, st := key.(string), value.(*memstore.Store)
		limits, slots, records := st.LimitStats(), st.SlotStats(), st.RecordStats()
		gauge(w.keys, int64(limits.Keys), name, "limit")
		gauge(w.keys, int64(slots.Keys), name, "cap")
		gauge(w.keys, int64(records.Records), name, "record")
		gauge(w.slots, int64(slots.Slots), name)
		gauge(w.bytes, records.Bytes, name)
		ch <- prometheus.MustNewConstMetric(w.dropped, prometheus.CounterValue, float64(limits.Dropped), name)
		ch <- prometheus.MustNewConstMetric(w.refused, prometheus.CounterValue, float64(records.Refused), name)
	}
	for key, value := range w.shedders.Range {
		name, stats := key.(string), value.(*shed.Shedder).Stats()
		gauge(w.limit, int64(stats.Limit), name)
		gauge(w.inFlight, int64(stats.InFlight), name)
		gauge(w.queued, int64(stats.Queued), name)
	}
}
