package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/internal/limitop"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

// AllowAll makes several charges, such as a user's and an organisation's, all or
// none. It returns a Decision for each, in order, and they agree on Allowed. In a
// refusal, [Tightest] finds the one that refused. A key that had room says so by
// [Decision.HadRoom], and has that one's RetryAfter. Charges to one key of one Limiter
// count as one request with their costs added. The errors are those of [Limiter.AllowN].
//
// Up to 16 keys in one store, or all in memory, are charged in one atomic step. More
// keys, or keys on different servers, are looked at together and then charged one by one, the
// nearest to its limit first. That takes a round trip for the look and one for
// each key. It never admits too much, but a request that loses a race holds its
// earlier charges until they are refunded.
//
// While a store fails, each Limiter's own outage policy answers for its charge.
func AllowAll(ctx context.Context, charges ...Charge) ([]Decision, error) {
	g := &group{charges: slices.Clone(charges), ds: make([]Decision, len(charges)), calls: make([]storeCall, len(charges))}
	if i := slices.IndexFunc(charges, func(c Charge) bool { return c.Limiter == nil }); i >= 0 {
		return g.ds, fmt.Errorf("ratelimit: AllowAll's charge %d has no Limiter", i+1)
	}
	var err error
	if slices.ContainsFunc(charges, func(c Charge) bool { return c.MaxWait > 0 }) {
		err = g.wait(ctx)
	} else {
		err = g.decide(ctx, take)
	}
	g.emit(ctx, err)
	return g.ds, err
}

// emit tells the hooks of each charge. Neighbors with the same Limiter and Label are
// one request to them, which the tightest describes.
func (g *group) emit(ctx context.Context, err error) {
	for from, to := 0, 0; from < len(g.ds); from = to {
		c, call := &g.charges[from], &g.calls[from]
		for to++; to < len(g.ds) && c.Label != "" && g.charges[to].Label == c.Label && g.charges[to].Limiter == c.Limiter; to++ {
			if other := &g.calls[to]; call.err == nil && (other.err != nil || !call.made) {
				call = other
			}
		}
		if len(c.Limiter.hooks) > 0 {
			d := &g.ds[from+Tightest(g.ds[from:to])]
			c.Limiter.emit(ctx, outcomeOf(d, err), d, d.cost, call, err)
		}
	}
}

// Tightest returns the index of the Decision to tell a client of, among those
// from one AllowAll: the refusal with the longest wait, or else the admission with
// the least remaining. It returns -1 if there are none.
func Tightest(ds []Decision) int {
	rank := func(d *Decision) (refused, tightness int64) {
		switch {
		case d.source < impossible && (d.Allowed || d.spared):
			return 0, math.MinInt64
		case d.Allowed || d.spared:
			return 0, -d.Remaining
		}
		return 1, int64(cmp.Or(d.RetryAfter, math.MaxInt64))
	}
	best := min(len(ds)-1, 0)
	for i := range ds {
		refused, tightness := rank(&ds[i])
		bestRefused, bestTightness := rank(&ds[best])
		if cmp.Or(cmp.Compare(refused, bestRefused), cmp.Compare(tightness, bestTightness), cmp.Compare(ds[i].ResetAfter, ds[best].ResetAfter)) > 0 {
			best = i
		}
	}
	return best
}

// A group is one call of AllowAll. Its slices run in parallel.
type group struct {
	charges []Charge
	ds      []Decision
	calls   []storeCall
}

// A member is a key of a group whose state must be consulted.
type member struct {
	*Limiter
	d       *Decision
	call    *storeCall
	failure error // of an earlier call for this decision, which is not tried again
}

func (g *group) decide(ctx context.Context, how mode) error {
	members, err := g.prepare(ctx)
	if how == patient {
		ctx = context.WithoutCancel(ctx)
	}
	var wg sync.WaitGroup
	for i := range g.ds {
		if d := &g.ds[i]; d.Allowed && err == nil {
			d.plan.owner.alongside(&wg, func() { d.heedBlock(ctx) })
		}
	}
	wg.Wait()
	// A charge that is not pending may have been refused already.
	if err == nil && !slices.ContainsFunc(g.ds, func(d Decision) bool { return !d.Allowed && d.source != pending }) {
		err = charge(ctx, members, how)
	}
	g.finish(err)
	return err
}

// prepare adds the cost of a repeated key to its first charge, and returns the rest that are pending.
func (g *group) prepare(ctx context.Context) ([]member, error) {
	members := make([]member, 0, len(g.ds))
	for i := range g.charges {
		g.charges[i].begin(&g.ds[i])
	}
	for i := range g.charges {
		d := &g.ds[i]
		if err := g.charges[i].prepare(ctx, d); err != nil {
			return nil, err
		} else if d.source != pending {
			continue
		}
		first := g.firstOf(i)
		if d.repeat = first != d; !d.repeat {
			members = append(members, member{Limiter: d.plan.owner, d: d, call: &g.calls[i]})
		} else if first.cost = min(first.cost, quota.MaxCount) + min(d.cost, quota.MaxCount); !first.plan.needsState(first.cost) {
			return nil, first.decideAlone()
		}
	}
	return members, nil
}

// firstOf returns the earliest decision with the key and limits of the i-th.
func (g *group) firstOf(i int) *Decision {
	d := &g.ds[i]
	return &g.ds[slices.IndexFunc(g.ds, func(other Decision) bool { return other.key == d.key && other.plan == d.plan })]
}

// finish gives repeated keys their answers, and has the decisions agree.
func (g *group) finish(err error) {
	for i := range g.ds {
		if d := &g.ds[i]; d.repeat {
			first, own := g.firstOf(i), *d
			*d = *first
			d.repeat, d.cost, d.label, d.shadow = true, own.cost, own.label, own.shadow
			first.cost -= own.cost
		}
	}
	if err == nil && !slices.ContainsFunc(g.ds, func(d Decision) bool { return !d.Allowed }) {
		return
	}
	for i := range g.ds {
		switch d := &g.ds[i]; {
		case err != nil && !errors.Is(err, ErrCostTooHigh):
			g.charges[i].begin(d)
		case d.source != impossible && d.RetryAfter == 0:
			d.Allowed, d.spared = false, true
		}
	}
	for i, wait := 0, g.ds[Tightest(g.ds)].RetryAfter; i < len(g.ds); i++ {
		if g.ds[i].spared {
			g.ds[i].RetryAfter = wait
		}
	}
}

// charge charges every member, or none.
func charge(ctx context.Context, members []member, how mode) error {
	if how == patient && slices.ContainsFunc(members, func(m member) bool { return m.d.plan.locks }) {
		if err := look(ctx, members); err != nil || slices.ContainsFunc(members, member.refused) {
			return err
		}
	}
	switch len(members) {
	case 0:
		return nil
	case 1:
		return members[0].step(ctx, take)
	}
	err := chargeTogether(ctx, members)
	if err != nil && !errors.Is(err, store.ErrApart) && !errors.Is(err, errSkipped) && !errors.Is(err, store.ErrUnreadable) {
		for i := range members {
			members[i].failure = err
		}
	}
	if err == nil {
		return nil
	}
	return chargeApart(ctx, members)
}

// chargeTogether makes one store call for all.
func chargeTogether(ctx context.Context, members []member) error {
	first := &members[0]
	multi, ok := first.store.(store.MultiLimiter)
	charges := make([]store.Charge, len(members))
	for i, m := range members {
		if !ok || i == limitop.MaxCharges || m.failure != nil || slices.ContainsFunc(members[:i], m.overlaps) {
			return store.ErrApart
		}
		charges[i].Store = m.store
		charges[i].TakeRequest = store.TakeRequest{Limits: m.d.plan.set, Key: m.d.key, Cost: m.d.cost}
	}
	err := first.guard.call(ctx, first.d.key, first.guard.timeout, first.call, func(ctx context.Context) error {
		charges[0].Timeout = first.call.timeout
		results, err := multi.TakeAll(ctx, charges)
		if err == nil && len(results) != len(charges) {
			err = fmt.Errorf("the store answered %d of %d charges", len(results), len(charges))
		}
		for i := 0; err == nil && i < len(members); i++ {
			err, first.call.wrote = members[i].d.fill(results[i], nil), results[i].Allowed
		}
		return err
	})
	for i := 0; err == nil && i < len(members); i++ {
		err = members[i].conclude(ctx, members[i].d, members[i].call, take, nil)
	}
	return err
}

// overlaps reports whether two members, under different limits, have one key's state.
func (m member) overlaps(other member) bool {
	return m.d.key == other.d.key && m.guard.name == other.guard.name && (!reflect.ValueOf(m.store).Comparable() || m.store == other.store)
}

func (m member) refused() bool { return !m.d.Allowed }

// chargeApart looks before it charges, so that a caller who is being refused takes
// nothing from the other keys. It charges the likeliest to refuse first, for the same reason.
func chargeApart(ctx context.Context, members []member) (err error) {
	if err := look(ctx, members); err != nil {
		return err
	}
	slices.SortStableFunc(members, func(a, b member) int { return cmp.Compare(a.room(), b.room()) })
	var charged []*member
	refused := members[0].refused()
	for i := 0; err == nil && i < len(members); i++ {
		// Only a charge can start a lockout.
		if m := &members[i]; !refused || m.refused() && m.d.plan.locks {
			if err = m.step(ctx, take); m.d.Allowed {
				charged = append(charged, m)
			}
			refused = refused || !m.d.Allowed
		}
	}
	for i := 0; refused && i < len(charged); i++ {
		d := *charged[i].d
		_ = charged[i].Refund(ctx, &d) // the hooks are told of a failure, which only admits less
	}
	return err
}

// room is how many such requests the look found room for, or -1 if it found none.
func (m member) room() int64 {
	switch {
	case m.refused():
		return -1
	case m.d.source < fromStore:
		return math.MaxInt64
	}
	return m.d.Remaining / max(m.d.cost, 1)
}

// alongside starts a call to l's store beside the others in wg, so that a frozen store costs them one Timeout.
func (l *Limiter) alongside(wg *sync.WaitGroup, call func()) {
	if l.guard.inProcess {
		call()
	} else {
		wg.Go(call)
	}
}

// look peeks at every member at once.
func look(ctx context.Context, members []member) error {
	var wg sync.WaitGroup
	errs := make([]error, len(members))
	for i := range members {
		if m := &members[i]; m.features.Peek || m.failure != nil {
			m.alongside(&wg, func() { errs[i] = m.step(ctx, peek) })
		} else {
			m.d.Allowed = true // until its charge says otherwise
		}
	}
	wg.Wait()
	return cmp.Or(errs...)
}

func (m *member) step(ctx context.Context, how mode) error {
	if m.failure != nil {
		return m.conclude(ctx, m.d, m.call, how, m.failure)
	}
	err := m.ask(ctx, m.d, m.call, how)
	if m.d.Degraded || m.d.Unavailable() {
		if m.failure = m.call.err; !errors.Is(m.failure, store.ErrBusy) && !errors.Is(m.failure, store.ErrUnreadable) {
			m.failure = errSkipped // whatever became of this call, no charge follows it
		}
	}
	return err
}

// wait decides, and holds a refused request in the line of the key that refused it.
func (g *group) wait(ctx context.Context) error {
	if err := g.decide(ctx, patient); err != nil || len(g.ds) == 0 || g.ds[0].Allowed {
		return err
	}
	i := Tightest(g.ds)
	w := waiter{c: g.charges[i], d: g.ds[i], seen: time.Now(), group: g, member: i}
	if w.d.RetryAfter == 0 {
		return nil
	}
	err := w.waitAWhile(ctx)
	if err != nil {
		g.finish(err)
	} else if !g.ds[i].spared && !w.d.Allowed {
		g.ds[i] = w.d // its wait may allow for the line
	}
	return err
}
