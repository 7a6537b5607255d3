package pgstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/internal/batch"
	"github.com/weir/weir/internal/fleet"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

var _ store.Fleet = (*Store)(nil)

// debtsPerTrip is as many keys as a repayment adds to one batch of decisions.
const debtsPerTrip = 500

// Join implements [store.Fleet]. A replica counts until it is closed, or until
// about 40 s after it last used the Store.
func (s *Store) Join(name string) { s.fleet.Join(name) }

// Replicas implements [store.Fleet].
func (s *Store) Replicas(name string) int { return s.fleet.Replicas(name) }

// Owe implements [store.Fleet].
func (s *Store) Owe(req store.SettleRequest) { s.fleet.Owe(limitKey(req.Limits.Name(), req.Key), req) }

// report is a heartbeat. Each replica holds a slot under each name that it serves.
func (s *Store) report(names []string, life time.Duration) ([]int, error) {
	counts := make([]int, len(names))
	call := &counterCall[slotSet]{overwrites: true, step: func(sets []*slotSet, now int64) {
		for i, set := range sets {
			set.expire(now)
			if set.free(s.replica); life > 0 {
				set.hold(s.replica, now+life.Microseconds())
			}
			counts[i] = len(set.ends)
		}
	}}
	for _, name := range names {
		call.keys = append(call.keys, keyOf('n', name, ""))
	}
	if err := s.slots.do(context.Background(), 0, call); errors.Is(err, errClosed) {
		return nil, fleet.ErrGone
	} else if err != nil {
		return nil, err
	}
	return counts, nil
}

// repay sends calls that do nothing, ahead of which go their keys' debts.
func (s *Store) repay(ctx context.Context, keys []string) {
	for some := range slices.Chunk(keys, debtsPerTrip) {
		err := s.limits.do(ctx, 0, &counterCall[quota.Book]{keys: some, step: func([]*quota.Book, int64) {}})
		if err != nil && !errors.Is(err, store.ErrUnreadable) {
			return
		}
	}
}

// sendWithDebts charges what was admitted for a key during an outage, ahead of any call on that key.
func (s *Store) sendWithDebts(calls []*counterCall[quota.Book]) batch.Trip {
	var all []*counterCall[quota.Book]
	for _, call := range calls {
		for _, key := range call.keys {
			if p := s.fleet.Collect(key); p != nil {
				pay := stepOn(key, func(b *quota.Book, now int64) {
					for _, c := range p.Charges {
						b.Settle(c.Set, now, now, c.Amount)
					}
				})
				all = append(all, pay)
				defer func() { p.Done(pay.Err) }()
			}
		}
	}
	return s.limits.send(append(all, calls...))
}
