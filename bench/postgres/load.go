package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/pgstore"
)

const (
	replicaCount = 3

	loadQuota = 1000 // of one key, which all replicas ask for throughout
	loadSlots = 2000 // keys with a cap of 1, likewise
)

// A load is what three replicas with default settings did, all at once.
type load struct {
	decisions, degraded, busy, admitted, slots atomic.Int64
	calls, unavailable, twice                  atomic.Int64
	ran                                        sync.Map       // keys
	working                                    sync.WaitGroup // replicas
}

// ownLoad checks that Weir's own traffic never makes a healthy database count as down.
func ownLoad(url string, d time.Duration) {
	var l load
	var replicas sync.WaitGroup
	l.working.Add(replicaCount)
	until := time.Now().Add(d)
	for range replicaCount {
		replicas.Go(l.replica(url, until))
	}
	replicas.Wait()
	fmt.Printf("\nThree replicas under their own load, for %v\n  %d decisions: %d degraded, %d refused as busy\n"+
		"  %d admitted of a quota of %d; %d slots of %d\n  %d idempotent calls: %d refused, %d ran twice\n",
		d, l.decisions.Load(), l.degraded.Load(), l.busy.Load(), l.admitted.Load(), loadQuota, l.slots.Load(), loadSlots,
		l.calls.Load(), l.unavailable.Load(), l.twice.Load())
	if l.degraded.Load()+l.twice.Load() > 0 || l.admitted.Load() > loadQuota || l.slots.Load() > loadSlots {
		log.Fatal("a promise was broken")
	}
}

// replica returns the function that runs one.
func (l *load) replica(url string, until time.Time) func() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, url)
	check(err)
	st, err := pgstore.New(pool, pgstore.Config{})
	check(err)
	limiter, limiterErr := ratelimit.New(ratelimit.Config{Name: "load", Store: st, Limits: []ratelimit.Limit{{Count: loadQuota, Period: 5000 * time.Hour}}})
	capped, capErr := ratelimit.NewCap(ratelimit.CapConfig{Name: "load", Store: st, Max: 1})
	runner, runnerErr := idempotency.New(idempotency.Config{Name: "load", Store: st})
	check(errors.Join(limiterErr, capErr, runnerErr))

	var slot atomic.Int64
	medium, large := noise(256<<10), noise(1<<20)
	jobs := []struct {
		callers int
		job     func()
	}{
		{30, func() {
			d, err := limiter.Allow(ctx, "hot")
			l.decided(&l.admitted, d.Allowed, d.Degraded, d.Unavailable(), err)
		}},
		{30, func() {
			d, err := limiter.Allow(ctx, rand.Text())
			l.decided(new(atomic.Int64), d.Allowed, d.Degraded, d.Unavailable(), err)
		}},
		{30, func() { // held to the end, and so renewed
			s, err := capped.Acquire(ctx, fmt.Sprint(slot.Add(1)%loadSlots))
			l.decided(&l.slots, s.Allowed, s.Degraded, s.Unavailable(), err)
		}},
		{70, func() {
			l.do(runner, rand.Text(), func(ctx context.Context) (string, error) {
				tx, err := st.Tx(ctx)
				check(err)
				return charge(ctx, tx)
			})
		}},
		{10, func() { l.do(runner, "replayed", func(context.Context) (string, error) { return medium, nil }) }},
		{4, func() { l.do(runner, rand.Text(), func(context.Context) (string, error) { return large, nil }) }},
	}
	return func() {
		var wg sync.WaitGroup
		for _, j := range jobs {
			for range j.callers {
				wg.Go(func() {
					for time.Now().Before(until) {
						j.job()
						time.Sleep(time.Millisecond) // some answers need no round trip
					}
				})
			}
		}
		wg.Wait()
		l.working.Done()
		l.working.Wait() // or another could take the slots that this one gives up
		check(errors.Join(capped.Shutdown(ctx), runner.Shutdown(ctx), st.Close()))
		pool.Close()
	}
}

func (l *load) decided(admitted *atomic.Int64, allowed, degraded, unavailable bool, err error) {
	check(err)
	switch l.decisions.Add(1); {
	case unavailable: // the default outage policy never says so
		l.busy.Add(1)
	case degraded:
		l.degraded.Add(1)
	case allowed:
		admitted.Add(1)
	}
}

func (l *load) do(runner *idempotency.Runner, key string, work func(context.Context) (string, error)) {
	l.calls.Add(1)
	_, err := runner.Do(context.Background(), idempotency.Request{Scope: "acct_1", Key: key}, func(ctx context.Context) (string, error) {
		if _, again := l.ran.LoadOrStore(key, true); again {
			l.twice.Add(1)
		}
		return work(ctx)
	})
	if errors.Is(err, idempotency.ErrUnavailable) {
		l.unavailable.Add(1)
	} else {
		check(err)
	}
}

// noise does not compress.
func noise(size int) string {
	var b strings.Builder
	for b.Len() < size {
		b.WriteString(rand.Text())
	}
	return b.String()
}
