// Package fleet helps replicas through an outage of the store that they share. It
// counts them by a heartbeat, and keeps what each admitted by itself until the
// store can be charged. A back end supplies the I/O, and so meets store.Fleet.
package fleet

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	beatEvery   = time.Second
	replicaLife = 10 * time.Second // after its last beat, a replica stops counting
	idleBeats   = 30               // with no use of the store, after which beats pause
	maxNames    = 4096             // any more count as having one replica

	leaveTimeout = 250 * time.Millisecond
)

// ErrGone is returned by Config.Report when the back end's client is closed. Beats
// then pause until the store is next used.
var ErrGone = errors.New("the client is closed")

// Config is a back end's side of a Fleet.
type Config struct {
	// Report tells the store that this replica serves names for life longer, or
	// with a zero life no longer. It returns how many replicas serve each, and 0
	// where the store did not say. It may block for as long as its client does.
	Report func(names []string, life time.Duration) ([]int, error)
	// Repay has [Fleet.Collect] called for each key and the payments made, behind
	// more urgent work. It returns when that is done or ctx ends.
	Repay func(ctx context.Context, keys []string)
	// Logger is told when debts are dropped.
	Logger *slog.Logger
}

// A Fleet is one replica's view. Between beats it has only a timer, and that of
// an idle store has not even that.
type Fleet struct {
	cfg   Config
	debts ledger
	used  atomic.Bool // since the last beat

	mu      sync.Mutex
	names   map[string]*headcount
	timer   *time.Timer // nil while paused
	idle    int
	stopped bool
}

// A headcount is the last few counts. The largest holds, since a store that has
// just come back has not yet heard from everyone.
type headcount [3]int

// New returns a Fleet that does nothing until Join or Owe.
func New(cfg Config) *Fleet { return &Fleet{cfg: cfg, names: map[string]*headcount{}} }

// Join counts this replica among those that serve name, until Close or until about
// 40 s after the last Wake.
func (f *Fleet) Join(name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.names[name] == nil && len(f.names) < maxNames {
		f.names[name] = &headcount{1}
		if f.timer != nil && f.timer.Stop() {
			f.timer = nil // beat now, not in a second
		}
	}
	f.resume()
}

// Replicas returns the last known number of replicas that serve name, at least 1.
func (f *Fleet) Replicas(name string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	if h := f.names[name]; h != nil {
		return slices.Max(h[:])
	}
	return 1
}

// Wake notes that the store is in use. It is cheap enough for every round trip.
func (f *Fleet) Wake() {
	if f.used.Load() {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.resume()
}

func (f *Fleet) resume() {
	f.used.Store(true)
	if f.timer == nil && !f.stopped && (len(f.names) > 0 || f.debts.any.Load()) {
		f.timer = time.AfterFunc(0, f.beat)
	}
}

func (f *Fleet) beat() {
	names, counts, err := f.report(replicaLife)
	reached := len(names) == 0
	f.mu.Lock()
	for i, n := range counts {
		if h := f.names[names[i]]; n > 0 {
			*h, reached = headcount{n, h[0], h[1]}, true
		}
	}
	f.schedule(errors.Is(err, ErrGone), len(f.names) > len(names))
	stopped := f.stopped
	f.mu.Unlock()

	if reached && !stopped && f.debts.any.Load() {
		ctx, cancel := context.WithTimeout(context.Background(), beatEvery)
		defer cancel()
		f.cfg.Repay(ctx, f.debts.someKeys())
	}
}

// schedule sets the timer for the next beat, or pauses.
func (f *Fleet) schedule(gone, newNames bool) {
	f.idle++
	if f.used.Swap(false) || f.debts.any.Load() {
		f.idle = 0
	}
	switch {
	case f.stopped || gone || f.idle > idleBeats:
		f.timer = nil
	case newNames:
		f.timer.Reset(0)
	default:
		f.timer.Reset(beatEvery)
	}
}

func (f *Fleet) report(life time.Duration) (names []string, counts []int, err error) {
	f.mu.Lock()
	names = slices.Collect(maps.Keys(f.names))
	f.mu.Unlock()
	if len(names) > 0 {
		counts, err = f.cfg.Report(names, life)
	}
	return names, counts, err
}

// Close pays back for as long as that makes progress and ctx lasts, stops the beats
// and leaves the count. If the store does not hear of that, the replica drops out
// after replicaLife. The error says how many keys are still owed.
func (f *Fleet) Close(ctx context.Context) error {
	err := f.payOff(ctx)
	f.mu.Lock()
	f.stopped = true
	if f.timer != nil {
		f.timer.Stop()
	}
	f.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	go func() { _, _, _ = f.report(0); cancel() }()
	<-ctx.Done()
	return err
}
