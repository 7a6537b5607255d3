package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

const (
	maxDebts     = 100_000 // keys; admissions for any more are not paid back
	debtsPerBeat = 10_000  // keys, which leaves the store time for other work
)

// A ledger holds what this replica admitted during an outage, until the store hears of it.
type ledger struct {
	any    atomic.Bool // debts is not empty; written under mu
	mu     sync.Mutex
	debts  map[string]*debt
	warned bool
}

// A debt is kept as limit state, so it expires as a charge in the store would have.
// Like the outage policy, it counts each charge once for every replica: a bucket
// then refills at this replica's share of the rate.
type debt struct {
	replicas int64
	all      quota.Book
	since    quota.Book    // what has been added during the payment
	paying   chan struct{} // closed when the payment under way ends; nil if there is none
}

// Owe records a charge that the store has not seen. The key is the back end's own
// name for the state of req's key.
func (f *Fleet) Owe(key string, req store.SettleRequest) {
	set := (*quota.Set)(req.Limits)
	replicas := int64(f.Replicas(set.Name()))
	defer f.Wake()
	l := &f.debts
	l.mu.Lock()
	defer l.mu.Unlock()
	d := l.debts[key]
	if d == nil {
		if len(l.debts) >= maxDebts {
			if !l.warned {
				f.cfg.Logger.Warn("weir: too many keys were admitted during the outage; the rest will not be charged to the store", "max_keys", maxDebts)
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
	now := req.UnixMicro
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

// Forgive drops key's debt.
func (f *Fleet) Forgive(key string) {
	f.debts.mu.Lock()
	defer f.debts.mu.Unlock()
	f.debts.remove(key)
}

// A Payment is one key's debt on its way to the store.
type Payment struct {
	// Charges are to be settled together, each at the store's present time.
	Charges []Charge

	ledger *ledger
	key    string
	debt   *debt
}

// A Charge is what is owed to one limit.
type Charge struct {
	Set    *quota.Set
	Amount quota.Amount
}

// Collect starts the payment of key's debt, or returns nil if it has none or that
// is under way. A back end calls it as it sends any step for key, and puts the
// charges ahead of that step. With no debts at all, it is one atomic load.
func (f *Fleet) Collect(key string) *Payment {
	l := &f.debts
	if !l.any.Load() {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	d := l.debts[key]
	if d == nil || d.paying != nil {
		return nil
	}
	p, now := &Payment{ledger: l, key: key, debt: d}, time.Now().UnixMicro()
	for _, m := range d.all.Meters {
		if n := (m.Used(now) + d.replicas - 1) / d.replicas; n > 0 {
			p.Charges = append(p.Charges, Charge{m.Rule.Alone(""), m.Rule.Only(min(n, quota.MaxCount))})
		}
	}
	if len(p.Charges) == 0 {
		l.remove(key)
		return nil
	}
	d.paying = make(chan struct{})
	return p
}

// Done ends p. A payment that is in doubt counts as made, so that none is made
// twice, and so does one to a key that cannot be read.
func (p *Payment) Done(err error) {
	l, d := p.ledger, p.debt
	l.mu.Lock()
	defer l.mu.Unlock()
	if !errors.Is(err, store.ErrNotApplied) || errors.Is(err, store.ErrUnreadable) {
		d.all = d.since
	}
	close(d.paying)
	d.since, d.paying = quota.Book{}, nil
	if len(d.all.Meters) == 0 && l.debts[p.key] == d {
		l.remove(p.key)
	}
}

func (l *ledger) someKeys() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	keys := make([]string, 0, min(len(l.debts), debtsPerBeat))
	for key := range l.debts {
		if keys = append(keys, key); len(keys) == debtsPerBeat {
			break
		}
	}
	return keys
}

// settled waits for the payments under way, and returns how many keys are then owed.
func (l *ledger) settled(ctx context.Context) int {
	l.mu.Lock()
	var payments []chan struct{}
	for _, d := range l.debts {
		if d.paying != nil {
			payments = append(payments, d.paying)
		}
	}
	l.mu.Unlock()
	for _, payment := range payments {
		select {
		case <-payment:
		case <-ctx.Done():
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.debts)
}

func (f *Fleet) payOff(ctx context.Context) error {
	owed := f.debts.settled(ctx)
	for before := owed + 1; 0 < owed && owed < before && ctx.Err() == nil; {
		f.cfg.Repay(ctx, f.debts.someKeys())
		before, owed = owed, f.debts.settled(ctx)
	}
	if owed > 0 {
		return fmt.Errorf("the store cannot be reached, so admissions from the outage are not charged (keys: %d)", owed)
	}
	return nil
}
