package metrics

import (
	"sync"

	"github.com/weir/weir/ratelimit/shed"
	"github.com/weir/weir/store/memstore"
)

// A watchList holds what is read at each collection.
type watchList struct {
	stores, shedders sync.Map // by label, since two series with one label would fail a whole scrape
}

// each reads one series from everything in watched.
func each[T any](watched *sync.Map, value func(T) int64, labels ...string) Reader {
	return func(report func(float64, ...string)) {
		for name, v := range watched.Range {
			report(float64(value(v.(T))), append([]string{name.(string)}, labels...)...)
		}
	}
}

func (m *Observer) initWatched() {
	type memory = *memstore.Store
	b, stores, shedders := m.backend, &m.watched.stores, &m.watched.shedders
	desc := func(name, help string, labels ...string) Desc { return Desc{Name: name, Help: help, Labels: labels} }

	b.WatchGauge(desc("weir_memstore_keys", "Keys that a memory store holds.", "store", "kind"), func(report func(float64, ...string)) {
		each(stores, func(st memory) int64 { return int64(st.LimitStats().Keys) }, "limit")(report)
		each(stores, func(st memory) int64 { return int64(st.SlotStats().Keys) }, "cap")(report)
		each(stores, func(st memory) int64 { return int64(st.RecordStats().Records) }, "record")(report)
	})
	b.WatchGauge(desc("weir_memstore_slots", "Slots held in a memory store.", "store"),
		each(stores, func(st memory) int64 { return int64(st.SlotStats().Slots) }))
	b.WatchGauge(desc("weir_memstore_record_bytes", "Memory of idempotency records, as MaxRecordBytes counts it.", "store"),
		each(stores, func(st memory) int64 { return st.RecordStats().Bytes }))
	b.WatchCounter(desc("weir_memstore_dropped_keys_total", "Keys that a full store forgot before their allowance was whole.", "store"),
		each(stores, func(st memory) int64 { return st.LimitStats().Dropped }))
	b.WatchCounter(desc("weir_memstore_refused_claims_total", "Idempotency claims that a full store refused.", "store"),
		each(stores, func(st memory) int64 { return st.RecordStats().Refused }))

	b.WatchGauge(desc("weir_shed_limit", "Requests that may be in flight.", "shedder"),
		each(shedders, func(s *shed.Shedder) int64 { return int64(s.Stats().Limit) }))
	b.WatchGauge(desc("weir_shed_in_flight", "Requests in flight.", "shedder"),
		each(shedders, func(s *shed.Shedder) int64 { return int64(s.Stats().InFlight) }))
	b.WatchGauge(desc("weir_shed_queued", "Requests that wait for a slot.", "shedder"),
		each(shedders, func(s *shed.Shedder) int64 { return int64(s.Stats().Queued) }))
}

// WatchStore reports what st holds, under name. It replaces a store that was
// watched under the same name. It panics if st is nil.
func (m *Observer) WatchStore(name string, st *memstore.Store) {
	if st == nil {
		panic("metrics: WatchStore was given a nil store; make one with memstore.New")
	}
	m.watched.stores.Store(validLabel(name), st)
}

// WatchShedder reports the limit and the queue of s. It replaces a Shedder with
// the same name, so give each its own. It panics if s is nil.
func (m *Observer) WatchShedder(s *shed.Shedder) {
	if s == nil {
		panic("metrics: WatchShedder was given a nil Shedder; make one with shed.New")
	}
	m.watched.shedders.Store(validLabel(s.Stats().Name), s)
}
