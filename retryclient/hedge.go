package retryclient

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/schedule"
)

// A Hedge races a second attempt against one that is slow. The first good answer wins,
// and the other attempt is cancelled and its response closed.
//
// Only a request that is safe to repeat is hedged. The second attempt goes to the first
// untried fallback that may have it, or else to the same target. It counts toward
// MaxAttempts, draws on the Budget and on quotas, and is left out if it would have to
// wait. Transport and Classify then run on goroutines of the attempts' own.
type Hedge struct {
	// After is how long the first attempt runs alone. About the 95th percentile of the
	// target's latency is a good choice. Zero means that there is no second.
	After time.Duration

	_ [0]func()
}

var errOvertaken = fmt.Errorf("another attempt answered first: %w", context.Canceled)

// mayBeOvertaken reports whether the attempt may outlive its call, and so must not
// use the caller's request.
func (a *attempt) mayBeOvertaken() bool {
	return slices.ContainsFunc(a.chain, func(t *target) bool { return t.hedge > 0 })
}

// A finisher is an attempt whose goroutine has ended.
type finisher struct {
	attempt  *attempt
	returned bool
	panicked any
}

func (a *attempt) sendBeside(finished chan<- finisher) {
	f := finisher{attempt: a}
	defer func() {
		f.panicked = recover()
		finished <- f
	}()
	a.send()
	f.returned = true
}

// race sends first, and a hedge if that is slow. It records them so that the best comes last.
func (c *call) race(first *attempt) {
	finished, running := make(chan finisher, 2), []*attempt{first}
	var best *attempt
	defer func() { // also after a panic
		if c.latest != best {
			best.discard()
		}
		for _, a := range running {
			a.cut(errOvertaken)
			go func() { (<-finished).attempt.discard() }()
		}
	}()
	c.latest = nil
	go first.sendBeside(finished)
	slow := time.NewTimer(first.target.hedge)
	defer slow.Stop()
	for len(running) > 0 && (best == nil || !best.wins()) {
		select {
		case <-slow.C:
			if second := c.hedge(first); second != nil {
				running, c.latest = append(running, second), nil
				go second.sendBeside(finished)
			}
		case f := <-finished:
			a := f.attempt
			if running = slices.DeleteFunc(running, func(r *attempt) bool { return r == a }); !f.returned {
				a.discard()
				panic(f.panicked)
			}
			if best == nil || a.rank() >= best.rank() {
				a, best = best, a
			}
			if a != nil {
				c.record(a)
			}
		}
	}
	for _, a := range running {
		c.record(&attempt{request: a.request, target: a.target, hostName: a.hostName, outcome: a.ifLost(), err: errOvertaken, took: c.elapsed() - a.admitted})
	}
	c.record(best)
}

// hedge returns an admitted attempt to run beside first, or nil.
func (c *call) hedge(first *attempt) *attempt {
	if !c.body.shareable() || c.ended() != nil {
		return nil
	}
	for _, target := range schedule.Hedges(&c.plan, c.history, first.ifLost()) {
		c.turnTo(target)
		a := c.newAttempt(schedule.Step{Target: target})
		a.earlier++
		if c.admit(a) != nil {
			continue
		}
		if !first.host.budget.Retry(c.t.now()) {
			a.discard()
			break
		}
		first.doubted.Store(true)
		a.doubted.Store(true)
		c.emit(KindHedge, first.target.hedge, "")
		return a
	}
	return nil
}

// wins reports whether the attempt's answer is worth cancelling the other for. The
// refusal of a write is not: it may be the other's doing, as a 404 to a DELETE is. Nor is
// a fallback's, which may lack what the first target has.
func (a *attempt) wins() bool {
	return a.resp != nil && a.verdict.Action == Done && !a.verdict.Failure &&
		(a.outcome.Answer == schedule.Settled || a.plan.Effect == schedule.Read && a.step.Target == 0)
}

func (a *attempt) rank() int {
	switch {
	case a.wins():
		return 2
	case a.resp != nil && a.verdict.Action == Done:
		return 1
	}
	return 0
}
