package redisstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

const (
	maxDebts     = 100_000 // keys; admissions for any more are not paid back
	debtsPerBeat = 10_000  // keys paid back at once, so that decisions still get through
)

// A ledger holds what this replica admitted during an outage, until Redis hears of it.
type ledger struct {
	batcher *batcher
	log     *slog.Logger

	any    atomic.Bool // debts is not empty; written under mu
	mu     sync.Mutex
	debts  map[string]*debt // by Redis key
	warned bool
}

// A debt is kept as limit state, so it expires as a charge in Redis would have.
// Like the outage policy, it counts each charge once for every replica: a bucket
// then refills at this replica's share of the rate.
type debt struct {
	replicas int64
	all      quota.Book
	since    quota.Book    // what has been added during the payment
	paying   chan struct{} // closed when the payment under way ends; nil if there is none
}

// Owe implements [store.Fleet].
func (s *Store) Owe(req store.SettleRequest) {
	set := (*quota.Set)(req.Limits)
	s.limits.debts.add(s.limitKey(set.Name(), req.Key), int64(s.Replicas(set.Name())), req)
	s.limits.census.wake()
}

func (l *ledger) add(key string, replicas int64, req store.SettleRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	d := l.debts[key]
	if d == nil {
		if len(l.debts) >= maxDebts {
			if !l.warned {
				l.log.Warn("redisstore: too many keys were admitted during the outage; the rest will not be charged to Redis", "max_keys", maxDebts)
			}
			l.warned = true
			return
		}
		if l.debts == nil {
			l.debts = map[string]*debt{}
		}
		d = &debt{replicas: replicas}
		l.debts[key] = d
		l.any.Store(true)
	}
	set, now := (*quota.Set)(req.Limits), req.UnixMicro
	if req.Cost < 0 {
		now = time.Now().UnixMicro()
	}
	change := quota.Amount{Cost: quota.Times(req.Cost, d.replicas), Requests: quota.Times(req.Requests, d.replicas)}
	d.all.Settle(set, now, req.UnixMicro, change)
	if d.paying != nil {
		d.since.Settle(set, now, req.UnixMicro, change)
	}
}

func (l *ledger) remove(key string) {
	if delete(l.debts, key); len(l.debts) == 0 {
		l.debts, l.warned = nil, false
		l.any.Store(false)
	}
}

// forgive drops key's debt.
func (l *ledger) forgive(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.remove(key)
}

// repay sends key's debt, if it has one, ahead of what is queued next.
func (l *ledger) repay(key string) {
	if !l.any.Load() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if d := l.debts[key]; d != nil {
		l.pay(key, d)
	}
}

// repayMany sends up to debtsPerBeat debts, and returns channels that close as each payment ends.
func (l *ledger) repayMany() (payments []chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, d := range l.debts {
		if l.pay(key, d); d.paying != nil {
			payments = append(payments, d.paying)
		}
		if len(payments) == debtsPerBeat {
			break
		}
	}
	return payments
}

func (l *ledger) pay(key string, d *debt) {
	if d.paying != nil {
		return
	}
	var jobs []*job
	now := time.Now().UnixMicro()
	for _, m := range d.all.Meters {
		if n := (m.Used(now) + d.replicas - 1) / d.replicas; n > 0 {
			set, _ := quota.NewSet("", m.Rule.Values) // valid, since it is a Rule's
			jobs = append(jobs, &job{key: key, step: settleStep(set, now, m.Rule.Only(min(n, quota.MaxCount)))})
		}
	}
	if len(jobs) == 0 {
		l.remove(key)
		return
	}
	d.paying = make(chan struct{})
	jobs[0].then = func(ans answer) { l.paid(key, d, ans.err) }
	l.batcher.post(jobs...)
}

// paid ends a payment. One that is in doubt counts as made, so that none is made twice.
func (l *ledger) paid(key string, d *debt, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !errors.Is(err, store.ErrNotApplied) {
		d.all = d.since
	}
	close(d.paying)
	d.since, d.paying = quota.Book{}, nil
	if len(d.all.Meters) == 0 && l.debts[key] == d {
		l.remove(key)
	}
}

func (l *ledger) size() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.debts)
}

// close pays back for as long as that makes progress.
func (l *ledger) close(ctx context.Context) error {
	for before := maxDebts + 1; l.size() < before && ctx.Err() == nil; {
		before = l.size()
		for _, payment := range l.repayMany() {
			select {
			case <-payment:
			case <-ctx.Done():
			}
		}
	}
	if n := l.size(); n > 0 {
		return fmt.Errorf("redisstore: Redis cannot be reached, so admissions from the outage are not charged (keys: %d)", n)
	}
	return nil
}
