package ratelimit

import (
	"context"
	"time"
)

// A Charge is what one request spends of one key's allowance. Only Limiter and Key are needed.
type Charge struct {
	Limiter *Limiter
	Key     string
	// Cost is what the request spends. Zero means 1, unless Free is set.
	Cost int64
	Free bool

	// Shadow marks the events as reported but not enforced.
	Shadow bool
	// Label is the Name in events. Empty means the Limiter's. In [AllowAll], charges in
	// a row with the same Limiter and Label have one event, that of the tightest.
	Label string
	// Limits apply in place of the Limiter's own. Nil means those.
	Limits []Limit
	// MaxWait holds the request for up to this long, as [Limiter.WaitN] does,
	// instead of refusing it. Running out of it is a refusal, not an error. In
	// [AllowAll], it is that of the first charge to refuse that counts.
	MaxWait time.Duration

	_ [0]func()
}

// Allow is [Limiter.AllowN] for c.
func (c *Charge) Allow(ctx context.Context) (d Decision, err error) {
	err = c.allow(ctx, &d)
	return d, err
}

// allow writes its result in place. Its callers are small enough to inline, so
// the Decision is not copied on its way out.
func (c *Charge) allow(ctx context.Context, d *Decision) error {
	var call storeCall
	var err error
	if c.MaxWait > 0 {
		w := waiter{c: *c}
		err = w.waitAWhile(ctx)
		*d, call = w.d, w.call
	} else {
		err = c.decide(ctx, d, &call, take)
	}
	if len(c.Limiter.hooks) > 0 {
		c.Limiter.emit(ctx, outcomeOf(d, err), d, d.cost, &call, err)
	}
	return err
}

// Peek is [Limiter.Peek] for c.
func (c *Charge) Peek(ctx context.Context) (d Decision, err error) {
	if !c.Limiter.features.Peek {
		return d, unsupported("peek")
	}
	var call storeCall
	err = c.decide(ctx, &d, &call, peek)
	c.Limiter.emit(ctx, OutcomePeeked, &d, d.cost, &call, err)
	d.cost = notCharged
	return d, err
}

// begin makes d the request that c describes, with no answer yet.
func (c *Charge) begin(d *Decision) {
	*d = Decision{}
	c.describe(d)
}

func (c *Charge) describe(d *Decision) {
	if d.key, d.cost, d.label, d.shadow = c.Key, c.Cost, c.Label, c.Shadow; c.Cost == 0 && !c.Free {
		d.cost = 1
	}
}
