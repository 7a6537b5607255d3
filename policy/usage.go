package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/ratelimit"
)

// maxCalls bounds the store calls that one method has in flight.
const maxCalls = 16

// ErrBadQuery marks an error in what a Policy was asked, such as a key's name that no
// rule uses. Its text names the mend, and holds no key's value.
var ErrBadQuery = errors.New("policy: bad query")

// A Usage is where one key stands in one allowance, across all replicas.
type Usage struct {
	// Rules are the routes of the rules that spend it, the broadest first.
	Rules []string
	// Plan is empty for a rule's own limits. Shadow says that they are not enforced.
	Plan   string
	Shadow bool
	// Limits has an entry for each limit, in the file's order.
	Limits []ratelimit.Usage
	// Slots are in use, of MaxSlots, which is -1 where there is no cap.
	Slots, MaxSlots int
	// LockedOutFor and BlockedFor are how long the key is still refused, whatever remains.
	LockedOutFor, BlockedFor time.Duration

	_ [0]func()
}

// Usage returns an entry for each allowance of a key, and spends nothing. The key is
// given by its name in the file and its value, such as "account" and "acme". An
// address stands for its "ip" key. A join goes by the name and value that a
// [ratelimit.Refusal] has for it, and not by those of its parts.
//
// Only a request shows which plan "plan: auto" chooses. So name the caller's in plans;
// with none, there is an entry for every plan.
//
// While the store fails it returns an error, whatever the outage policy.
func (p *Policy) Usage(ctx context.Context, name, value string, plans ...string) ([]Usage, error) {
	claims, err := p.claimsOf(p.current.Load(), name, value, plans)
	if err != nil {
		return nil, err
	}
	var accounts []claim // a claim for each allowance, with all of its parts that any rule uses
	var list []Usage
	at := map[string]int{}
	for _, cl := range claims {
		i, seen := at[cl.own]
		if !seen {
			i, at[cl.own], accounts, list = len(list), len(list), append(accounts, cl), append(list, Usage{})
		}
		most := cmp.Or(accounts[i].most, cl.most)
		if accounts[i].limits == nil || cl.limits != nil && cl.d.plan == autoPlan { // it sees the home too
			accounts[i] = cl
		}
		if accounts[i].most = most; !slices.Contains(list[i].Rules, cl.u.route) {
			list[i].Rules = append(list[i].Rules, cl.u.route)
		}
	}
	var calls errgroup.Group
	calls.SetLimit(maxCalls)
	for i := range accounts {
		calls.Go(func() error { return p.measure(ctx, &accounts[i], &list[i]) })
	}
	if err := calls.Wait(); err != nil {
		return nil, err
	}
	return list, nil
}

// measure fills in u, but for its Rules.
func (p *Policy) measure(ctx context.Context, cl *claim, u *Usage) (err error) {
	u.Plan, u.Shadow, u.MaxSlots = cl.plan, cl.u.shadow, noCap
	for _, c := range p.limitCharges(cl) {
		list, err := c.Usage(ctx)
		if err != nil {
			return err
		}
		u.LockedOutFor, u.BlockedFor = max(u.LockedOutFor, list[0].LockedOutFor), max(u.BlockedFor, list[0].BlockedFor)
		for i := range cl.limits {
			if len(u.Limits) == i {
				u.Limits = append(u.Limits, list[i])
			} else if list[i].Used > u.Limits[i].Used {
				u.Limits[i] = list[i]
			}
			u.Limits[i].LockedOutFor, u.Limits[i].BlockedFor = u.LockedOutFor, u.BlockedFor
		}
	}
	if cl.most != nil {
		u.Slots, u.MaxSlots, err = (&ratelimit.SlotRequest{Cap: p.caps[cl.d.onOutage], Key: cl.own, Max: cl.most, Label: cl.u.label}).Usage(ctx)
	}
	return err
}

// limitCharges returns what a request with this claim asks of a limiter.
func (p *Policy) limitCharges(cl *claim) (list []ratelimit.Charge) {
	for _, c := range p.charges(nil, []claim{*cl}) {
		if c.Limiter != nil {
			list = append(list, c.Charge)
		}
	}
	return list
}

// claimsOf returns what the rules ask of one key, under each of plans or else under all.
func (p *Policy) claimsOf(s *snapshot, name, value string, plans []string) (claims []claim, err error) {
	if value == "" {
		return nil, fmt.Errorf("%w: the key's value is empty", ErrBadQuery)
	}
	if len(plans) == 0 {
		plans = slices.Sorted(maps.Keys(s.plans))
	}
	callers := make([]*caller, max(len(plans), 1))
	for i := range callers {
		q := Query{Keys: map[string]string{name: value}}
		if i < len(plans) {
			q.Plan = plans[i]
		}
		if callers[i], err = p.callerOf(s, q); err != nil {
			return nil, err
		}
	}
	for _, u := range s.rulings {
		for _, c := range callers {
			if claims = c.claims(claims, u); !slices.ContainsFunc(u.demands(), func(d demand) bool { return d.plan == autoPlan }) {
				break
			}
		}
	}
	return slices.DeleteFunc(claims, func(cl claim) bool { return cl.err != nil }), nil
}
