package retryclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/weir/weir/internal/pace"
	"github.com/weir/weir/internal/schedule"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient/breaker"
)

const (
	// shortestHold keeps an attempt that passed straight through out of KindHold.
	shortestHold = 5 * time.Millisecond
	// breakerPoll is how soon an attempt that waits for a breaker sees that a probe has closed it.
	breakerPoll = time.Second
)

// permits are what an attempt holds so that it may be sent. They are taken in this order:
//
//	pacing → slots → the Limiter → the breaker
//
// The Limiter follows the slots so that its admissions cannot pile up behind them
// and leave in a burst. The breaker is last so that a probe never waits.
type permits struct {
	turn   *pace.Turn
	slots  []func()
	charge *charge
	ticket breaker.Ticket

	sent    bool            // the charge stands
	outcome breaker.Outcome // for the ticket
}

type charge struct {
	limiter *ratelimit.Limiter

	mu       sync.Mutex
	decision ratelimit.Decision
}

type chargeKey struct{}

// A refusal is why an attempt was not sent.
type refusal struct {
	reason     Reason
	err        error
	retryAfter time.Duration
	final      bool // waiting longer at this target would not help
}

func (t *target) forBreaker(host string) breaker.Target {
	return breaker.Target{Name: cmp.Or(t.Name, host), Provider: t.Provider}
}

// admit gets the permits, waiting for as long as the step and the limits allow.
func (a *attempt) admit() (r *refusal) {
	ctx := a.ctx
	limit := a.rules.Within(a.target.maxWait, a.elapsed())
	wait := a.step.Hold > 0 && a.target.gated
	if wait {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, min(limit, a.step.Hold))
		defer cancel()
	}
	for r = a.gather(ctx, wait); a.shouldGatherAgain(r, wait); r = a.gather(ctx, wait) {
		a.permits.release(a.ctx)
		a.permits = permits{}
		if r != nil && schedule.Sleep(ctx, min(r.retryAfter, breakerPoll)) != nil {
			break
		}
	}
	if r != nil && a.step.Hold >= limit {
		r.final = true
	}
	return r
}

// shouldGatherAgain reports whether a 429 came while the attempt waited for something
// else, or it is patient enough to wait for its breaker.
func (a *attempt) shouldGatherAgain(r *refusal, wait bool) bool {
	if r == nil {
		return a.permits.turn.Overtaken()
	}
	return r.reason == ReasonBreakerOpen && !r.final && wait
}

func (a *attempt) gather(ctx context.Context, wait bool) (r *refusal) {
	if r = a.t.checkBreaker(a.ctx, a.target, a.hostName); r != nil {
		return r
	}
	if r = a.takeTurn(ctx, wait); r != nil {
		return r
	}
	if err := a.takeSlots(ctx, wait); err != nil {
		return &refusal{reason: ReasonFull, err: err}
	}
	if fleet := cmp.Or(a.target.Cap, a.t.cfg.Cap); fleet != nil {
		if r = a.takeFleetSlot(ctx, fleet, wait); r != nil {
			return r
		}
	}
	if limiter := cmp.Or(a.target.Limiter, a.t.cfg.Limiter); limiter != nil {
		a.permits.charge, r = spend(ctx, limiter, cmp.Or(a.options.LimiterKey, a.target.Name, a.hostName), cmp.Or(a.options.Cost, 1), wait)
	}
	if breakers := a.t.cfg.Breakers; r == nil && breakers != nil {
		var err error
		a.permits.ticket, err = breakers.Allow(a.ctx, a.target.forBreaker(a.hostName))
		r = a.target.breakerRefusal(err)
	}
	return r
}

func (a *attempt) takeSlots(ctx context.Context, wait bool) error {
	for _, b := range [...]struct {
		key   bulkheadKey
		limit int
	}{
		{bulkheadKey{target: a.target.Name}, a.target.MaxConcurrent},
		{bulkheadKey{host: a.hostName}, a.t.cfg.MaxConcurrent},
	} {
		if b.limit > 0 {
			free, err := a.t.bulkheads.acquire(ctx, b.key, b.limit, a.target.maxWaiters, wait)
			if err != nil {
				return err
			}
			a.permits.slots = append(a.permits.slots, free)
		}
	}
	return nil
}

func (a *attempt) takeFleetSlot(ctx context.Context, fleet *ratelimit.Cap, wait bool) *refusal {
	ask := fleet.Acquire
	if wait {
		ask = fleet.Wait
	}
	slot, err := ask(ctx, cmp.Or(a.target.Name, a.hostName))
	switch {
	case err != nil:
		return &refusal{reason: ReasonFull, err: fmt.Errorf("%w: %w", ErrNoSlot, err), final: ctx.Err() == nil}
	case !slot.Allowed:
		return &refusal{reason: ReasonFull, err: ErrNoSlot, retryAfter: slot.RetryAfter}
	}
	a.permits.slots = append(a.permits.slots, slot.Release)
	return nil
}

func (t *Transport) checkBreaker(ctx context.Context, to *target, host string) *refusal {
	if t.cfg.Breakers == nil {
		return nil
	}
	return to.breakerRefusal(t.cfg.Breakers.Check(ctx, to.forBreaker(host)))
}

func (t *target) breakerRefusal(err error) *refusal {
	if open, ok := errors.AsType[*breaker.OpenError](err); ok {
		return &refusal{reason: ReasonBreakerOpen, err: open, retryAfter: open.RetryAfter, final: !t.rules.Patient}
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
		return nil, &refusal{reason: ReasonFull, err: fmt.Errorf("%w: %w", ErrNoSlot, err), retryAfter: d.RetryAfter, final: true}
	case err != nil:
		hopeless := ctx.Err() == nil && !errors.Is(err, ratelimit.ErrDeadline)
		return nil, &refusal{reason: ReasonNoQuota, err: fmt.Errorf("%w: %w", ErrNoQuota, err), retryAfter: d.RetryAfter, final: hopeless}
	case !d.Allowed:
		return nil, &refusal{reason: ReasonNoQuota, err: ErrNoQuota, retryAfter: d.RetryAfter}
	}
	return &charge{limiter: limiter, decision: d}, nil
}

// report tells the pacer and the breaker how the attempt ended. A success stands only
// once its body has ended, but others wait for a probe, so that counts at once.
func (a *attempt) report() {
	p, shed := &a.permits, false
	if p.turn != nil {
		result := a.paceResult()
		a.outcome.Paced, p.turn = p.turn.Done(result), nil
		shed = a.rules.Patient && result.Kind == pace.Refused // finding the limit is no failure
	}
	switch {
	case shed:
	case a.verdict.Failure:
		p.outcome = breaker.OutcomeFailure
	case a.resp != nil && !a.outcome.OverQuota && a.verdict.Action != Retry:
		if p.outcome = breaker.OutcomeSuccess; !p.ticket.Probe() {
			return
		}
	}
	p.ticket.Done(a.ctx, p.outcome)
	p.ticket = breaker.Ticket{}
}

// reportBroken tells the breaker and the hooks that the response's body broke. One
// download counts once, however often it is resumed.
func (a *attempt) reportBroken(err error) {
	if a.permits.outcome = breaker.OutcomeFailure; a.resumes {
		a.permits.outcome = breaker.OutcomeNeutral
	}
	a.tell(a.describe(a.t.scrub(err, a.out)), KindBrokenBody, 0, "")
}

func (a *attempt) describe(err error) Event {
	return Event{Host: a.hostName, Target: a.target.Name, Attempt: a.earlier + 1, Status: a.resp.StatusCode, Err: err}
}

// release gives back whatever has been taken and not yet reported.
func (p *permits) release(ctx context.Context) {
	p.turn.GiveBack()
	for _, free := range p.slots {
		free()
	}
	if p.charge != nil && !p.sent {
		_ = p.charge.limiter.Refund(ctx, &p.charge.decision) // a lost refund only spends quota, and the Limiter reports it
	}
	p.ticket.Done(ctx, p.outcome)
}

// remember returns the request to put in the response, from which Settle finds the charge.
func (p *permits) remember(out *http.Request) *http.Request {
	if p.charge == nil {
		return out
	}
	return out.WithContext(context.WithValue(out.Context(), chargeKey{}, p.charge))
}

// Settle corrects what the attempt that got resp was charged at its Limiter, once
// the true cost is known, as [ratelimit.Limiter.Settle] does. It does nothing if
// no Limiter was asked.
func Settle(ctx context.Context, resp *http.Response, cost int64) error {
	if resp == nil || resp.Request == nil {
		return nil
	}
	if c, ok := resp.Request.Context().Value(chargeKey{}).(*charge); ok {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.limiter.Settle(ctx, &c.decision, cost)
	}
	return nil
}
