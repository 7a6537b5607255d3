package console

import (
	"sync"
	"sync/atomic"
	"time"
)

// The console remembers ten minutes, in steps of ten seconds.
const (
	step  = 10 * time.Second
	steps = 60
)

// A series is one of the things that are counted.
type series int

const (
	allowed series = iota
	refused
	degraded
	shedded
	storeFailed
	allSeries
)

// A tally counts events in steps of time. Reading the clock would cost a request
// more than counting it, so the first event of a step opens it, and a timer closes it.
type tally struct {
	open atomic.Int64 // the number of the open step, or 0
	_    [56]byte     // every event reads open, and writes live
	live [allSeries]atomic.Int64

	mu     sync.Mutex
	closed [steps]struct {
		number int64
		counts [allSeries]int64
	}
}

func stepAt(t time.Time) int64 { return t.Unix() / int64(step/time.Second) }

func (t *tally) add(s series) {
	t.live[s].Add(1)
	t.now()
}

// now returns the number of the present step.
func (t *tally) now() int64 {
	if number := t.open.Load(); number != 0 {
		return number
	}
	return t.openStep()
}

func (t *tally) openStep() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now := time.Now(); t.open.CompareAndSwap(0, stepAt(now)) {
		time.AfterFunc(now.Truncate(step).Add(step).Sub(now), t.closeStep)
	}
	return t.open.Load()
}

func (t *tally) closeStep() {
	t.mu.Lock()
	defer t.mu.Unlock()
	number := t.open.Swap(0) // first, so that an event which misses this step opens the next
	kept := &t.closed[number%steps]
	if kept.number != number {
		kept.number, kept.counts = number, [allSeries]int64{}
	}
	for s := range t.live {
		kept.counts[s] += t.live[s].Swap(0)
	}
}

// read returns the counts of s, oldest first. The last step is not over yet.
func (t *tally) read(s series) (counts [steps]int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	first := stepAt(time.Now()) - steps + 1
	add := func(number, n int64) {
		if i := number - first; i >= 0 && i < steps {
			counts[i] += n
		}
	}
	for _, kept := range t.closed {
		add(kept.number, kept.counts[s])
	}
	add(t.open.Load(), t.live[s].Load())
	return counts
}
