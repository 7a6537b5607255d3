package retryclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient/breaker"
)

// shortestHold keeps an attempt that passed straight through out of KindHold.
const shortestHold = 5 * time.Millisecond

// A pass is what an attempt holds so that it may be sent. It is taken in this order:
//
//	pacing → slots → the Limiter → the breaker
//
// The Limiter follows the slots so that its admissions cannot pile up behind them
// and leave in a burst. The breaker is last so that a probe never waits.
type pass struct {
	turn    *turn
	slots   []func()
	freeing sync.Once
	charge  *charge
	ticket  breaker.Ticket
}

type charge struct {
	limiter *ratelimit.Limiter

	mu       sync.Mutex
	decision ratelimit.Decision
}

type chargeKey struct{}

// A refusal is why an attempt got no pass.
type refusal struct {
	reason     Reason
	err        error
	retryAfter time.Duration
}

func (t *target) forBreaker(host string) breaker.Target {
	return breaker.Target{Name: cmp.Or(t.Name, host), Provider: t.Provider}
}

func (c *call) guarded() bool {
	cfg, to := &c.t.cfg, c.target
	return cfg.Pace || cfg.Breakers != nil || cfg.Limiter != nil || cfg.Cap != nil || cfg.MaxConcurrent > 0 ||
		to.Limiter != nil || to.Cap != nil || to.MaxConcurrent > 0
}

// admit gets c.pass for out, waiting only if no later target could take the request.
func (c *call) admit(out *http.Request) Reason {
	began, wait := c.t.now(), !c.hasAlternative()
	ctx := c.ctx
	if wait {
		limit := c.t.cfg.MaxWait
		if c.rules.MaxElapsed > 0 {
			limit = min(limit, c.rules.MaxElapsed-(began-c.start))
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	var r *refusal
	for {
		c.pass = new(pass)
		// A 429 may have come while this request waited for something else.
		if r = c.gather(ctx, out, wait); r != nil || !c.pass.turn.overtaken() {
			break
		}
		c.pass.abandon(c.ctx)
	}
	if r == nil && c.t.cfg.Breakers != nil {
		var err error
		c.pass.ticket, err = c.t.cfg.Breakers.Allow(c.ctx, c.target.forBreaker(c.hostName))
		r = breakerRefusal(err)
	}
	if held := c.t.now() - began; held >= shortestHold {
		c.emit(KindHold, held, "")
	}
	if r == nil {
		return ""
	}
	c.pass.abandon(c.ctx)
	c.pass = nil
	return c.skip(r.reason, r.err, r.retryAfter)
}

func (c *call) gather(ctx context.Context, out *http.Request, wait bool) (r *refusal) {
	t := c.t
	if t.cfg.Breakers != nil {
		if r = breakerRefusal(t.cfg.Breakers.Check(c.ctx, c.target.forBreaker(c.hostName))); r != nil {
			return r
		}
	}
	cost := cmp.Or(c.options.Cost, 1)
	if t.cfg.Pace {
		if c.pass.turn, r = t.pacers.get(t.paceKey(c.hostName, out)).acquire(ctx, cost, wait); r != nil {
			return r
		}
	}
	if err := c.takeSlots(ctx, wait); err != nil {
		return &refusal{reason: ReasonFull, err: err}
	}
	if fleet := cmp.Or(c.target.Cap, t.cfg.Cap); fleet != nil {
		if r = c.takeFleetSlot(ctx, fleet, wait); r != nil {
			return r
		}
	}
	if limiter := cmp.Or(c.target.Limiter, t.cfg.Limiter); limiter != nil {
		c.pass.charge, r = spend(ctx, limiter, cmp.Or(c.options.LimiterKey, c.target.Name, c.hostName), cost, wait)
	}
	return r
}

func (c *call) takeSlots(ctx context.Context, wait bool) error {
	for _, b := range [...]struct {
		key   bulkheadKey
		limit int
	}{
		{bulkheadKey{target: c.target.Name}, c.target.MaxConcurrent},
		{bulkheadKey{host: c.hostName}, c.t.cfg.MaxConcurrent},
	} {
		if b.limit > 0 {
			free, err := c.t.bulkheads.acquire(ctx, b.key, b.limit, wait)
			if err != nil {
				return err
			}
			c.pass.slots = append(c.pass.slots, free)
		}
	}
	return nil
}

func (c *call) takeFleetSlot(ctx context.Context, fleet *ratelimit.Cap, wait bool) *refusal {
	ask := fleet.Acquire
	if wait {
		ask = fleet.Wait
	}
	slot, err := ask(ctx, cmp.Or(c.target.Name, c.hostName))
	switch {
	case err != nil:
		return &refusal{ReasonFull, fmt.Errorf("%w: %w", ErrNoSlot, err), slot.RetryAfter}
	case !slot.Allowed:
		return &refusal{ReasonFull, ErrNoSlot, slot.RetryAfter}
	}
	c.pass.slots = append(c.pass.slots, slot.Release)
	return nil
}

func breakerRefusal(err error) *refusal {
	if open, ok := errors.AsType[*breaker.OpenError](err); ok {
		return &refusal{ReasonBreakerOpen, open, open.RetryAfter}
	}
	return nil
}

func spend(ctx context.Context, limiter *ratelimit.Limiter, key string, cost int64, wait bool) (*charge, *refusal) {
	ask := limiter.AllowN
	if wait {
		ask = limiter.WaitN
	}
	d, err := ask(ctx, key, cost)
	switch {
	case errors.Is(err, ratelimit.ErrQueueFull):
		return nil, &refusal{ReasonFull, fmt.Errorf("%w: %w", ErrNoSlot, err), d.RetryAfter}
	case err != nil:
		return nil, &refusal{ReasonNoQuota, fmt.Errorf("%w: %w", ErrNoQuota, err), d.RetryAfter}
	case !d.Allowed:
		return nil, &refusal{ReasonNoQuota, ErrNoQuota, d.RetryAfter}
	}
	return &charge{limiter: limiter, decision: d}, nil
}

// report tells the pacer and the breaker how the attempt ended.
func (p *pass) report(ctx context.Context, resp *http.Response, r *result, backoff time.Duration) {
	p.turn.done(resp, r, backoff)
	switch {
	case r.verdict.Failure:
		p.ticket.Done(ctx, breaker.OutcomeFailure)
	case resp == nil || resp.StatusCode == http.StatusTooManyRequests || r.verdict.Action == Retry:
		p.ticket.Done(ctx, breaker.OutcomeNeutral)
	default:
		p.ticket.Done(ctx, breaker.OutcomeSuccess)
	}
}

// abandon gives back all that an attempt took, when it has no outcome.
func (p *pass) abandon(ctx context.Context) {
	p.turn.giveBack()
	p.freeSlots()
	if p.charge != nil {
		_ = p.charge.settle(ctx, 0) // a lost refund only spends quota, and the Limiter reports it
	}
	p.ticket.Done(ctx, breaker.OutcomeNeutral)
}

func (p *pass) freeSlots() {
	if p != nil {
		p.freeing.Do(func() {
			for _, free := range p.slots {
				free()
			}
		})
	}
}

// remember returns the request to put in the response, from which Settle finds the charge.
func (p *pass) remember(out *http.Request) *http.Request {
	if p == nil || p.charge == nil {
		return out
	}
	return out.WithContext(context.WithValue(out.Context(), chargeKey{}, p.charge))
}

func (c *charge) settle(ctx context.Context, cost int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.limiter.Settle(ctx, &c.decision, cost)
}

// Settle corrects what the attempt that got resp was charged at its Limiter, once
// the true cost is known, as [ratelimit.Limiter.Settle] does. It does nothing if
// no Limiter was asked.
func Settle(ctx context.Context, resp *http.Response, cost int64) error {
	if resp == nil || resp.Request == nil {
		return nil
	}
	if c, ok := resp.Request.Context().Value(chargeKey{}).(*charge); ok {
		return c.settle(ctx, cost)
	}
	return nil
}
