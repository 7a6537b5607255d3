package memstore

import (
	"container/heap"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/internal/shares"
	"github.com/weir/weir/internal/watch"
	"github.com/weir/weir/store"
)

const (
	// recordOverhead is about what a record takes besides its result, its places
	// in the index and the queue included.
	recordOverhead = 256

	// recordsPerSweep bounds the expired records that one call drops, and so its pause.
	recordsPerSweep = 1024
)

// A recordTable holds records by key and in order of expiry.
type recordTable struct {
	now      func() time.Duration
	log      *slog.Logger
	watchers watch.Set[store.RecordKey]

	mu sync.Mutex
	// A map gives memory back only by being copied. The index is in parts so
	// that no copy is long.
	index      [64]recordIndex
	queue      recordQueue
	bytes      int64
	room       shares.Room
	latest     time.Duration // no record expires after it
	refused    int64
	quietUntil time.Duration // before it, the log is not told again of a full store
}

type recordIndex struct {
	records map[store.RecordKey]*record
	peak    int
}

func newRecordTable(cfg Config) *recordTable {
	t := &recordTable{room: shares.Room{Size: cfg.MaxRecordBytes}, log: cfg.Logger, quietUntil: math.MinInt64}
	if cfg.Now == nil {
		start := time.Now()
		t.now = func() time.Duration { return time.Since(start) }
		return t
	}
	// A test may set its clock only after New.
	start := sync.OnceValue(cfg.Now)
	t.now = func() time.Duration { from := start(); return cfg.Now().Sub(from) }
	return t
}

// lock takes the lock, drops some expired records, and returns the time.
func (t *recordTable) lock() time.Duration {
	t.mu.Lock()
	now := t.now()
	if t.due(now) && t.latest <= now {
		clear(t.index[:])
		t.queue, t.bytes, t.room = nil, 0, shares.Room{Size: t.room.Size}
	}
	for n := 0; n < recordsPerSweep && t.due(now); n++ {
		t.remove(t.queue[0])
	}
	return now
}

func (t *recordTable) due(now time.Duration) bool {
	return len(t.queue) > 0 && t.queue[0].expires <= now
}

func (t *recordTable) part(key store.RecordKey) *recordIndex {
	return &t.index[int(key[0])%len(t.index)]
}

// find returns the record of key, or nil if there is none within its TTL.
func (t *recordTable) find(key store.RecordKey, now time.Duration) *record {
	r := t.part(key).records[key]
	if r != nil && r.expires <= now {
		t.remove(r)
		return nil
	}
	return r
}

func (t *recordTable) count(r *record, bytes int) {
	t.bytes += int64(bytes)
	t.room.Add(r.scope, int64(bytes))
}

func (t *recordTable) add(r *record) {
	part := t.part(r.key)
	if part.records == nil {
		part.records = map[store.RecordKey]*record{}
	}
	part.records[r.key] = r
	part.peak = max(part.peak, len(part.records))
	heap.Push(&t.queue, r)
	t.count(r, recordOverhead)
	t.latest = max(t.latest, r.expires)
}

// move puts r in a state, and starts its TTL anew.
func (t *recordTable) move(r *record, state store.RecordState, c store.RecordClaim, now time.Duration) {
	r.state, r.expires = state, now+c.TTL
	if state == store.RecordRunning {
		r.leaseEnds = now + c.Lease
		r.expires += c.Lease
	} else {
		t.watchers.Wake(r.key)
	}
	heap.Fix(&t.queue, r.index)
	t.latest = max(t.latest, r.expires)
}

func (t *recordTable) remove(r *record) {
	const small = 64 // not worth a copy
	t.count(r, -recordOverhead-len(r.result))
	heap.Remove(&t.queue, r.index)
	if cap(t.queue) > small && len(t.queue) < cap(t.queue)/4 {
		t.queue = slices.Clone(t.queue)
	}
	part := t.part(r.key)
	delete(part.records, r.key)
	if part.peak > small && len(part.records) < part.peak/4 {
		part.records, part.peak = maps.Collect(maps.All(part.records)), len(part.records)
	}
}

// A recordQueue is a heap with the record that expires first on top.
type recordQueue []*record

func (q recordQueue) Len() int           { return len(q) }
func (q recordQueue) Less(i, j int) bool { return q[i].expires < q[j].expires }

func (q recordQueue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = i, j
}

func (q *recordQueue) Push(x any) {
	r := x.(*record)
	r.index = len(*q)
	*q = append(*q, r)
}

func (q *recordQueue) Pop() any {
	last := len(*q) - 1
	r := (*q)[last]
	(*q)[last], *q = nil, (*q)[:last]
	return r
}
