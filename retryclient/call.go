package retryclient

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/internal/relay"
	"github.com/weir/weir/internal/reqstate"
	"github.com/weir/weir/internal/schedule"
)

// A call is one RoundTrip: a request, and what has become of its attempts.
type call struct {
	request
	history []schedule.Outcome
	event   Event    // the latest outcome, as hooks are told of it
	latest  *attempt // nil until one is made ready

	// What the caller gets if the call ends now: the response of kept, or else err.
	kept       *attempt
	keptAt     int // in history
	err        error
	retryAfter time.Duration
}

// run returns why the call gave up, or nothing if it is done.
func (c *call) run() Reason {
	c.turnTo(0)
	if stop := c.awaitRedirect(); stop != "" {
		return stop
	}
	for {
		now, gone := c.moment()
		step := schedule.Next(&c.plan, c.history, now)
		if step.Stop != "" {
			if gone != nil {
				c.drop(gone)
			}
			c.emit(KindStop, 0, Reason(step.Stop))
		}
		if step.Return {
			return Reason(step.Stop)
		}
		if !c.await(step) {
			continue
		}
		a := c.newAttempt(step)
		if r := c.admit(a); r != nil {
			c.skip(step.Target, r)
			continue
		}
		if a.target.hedge > 0 {
			c.race(a)
		} else {
			a.send()
			c.record(a)
		}
	}
}

func (c *call) moment() (now schedule.Moment, gone error) {
	now = schedule.Moment{Elapsed: c.elapsed(), BodySpent: c.body.spent()}
	now.Left = c.plan.Targets[0].Rules.Left(c.ctx, now.Elapsed)
	if gone = c.ended(); errors.Is(gone, context.Canceled) {
		now.Ended = schedule.Cancelled
	} else if gone != nil {
		now.Ended = schedule.Deadline
	}
	return now, gone
}

func (c *call) turnTo(target int) {
	c.event.Target, c.event.Host = c.chain[target].Name, c.hostAt(target)
}

// await does what comes between two attempts, and reports whether to make the next.
func (c *call) await(step schedule.Step) bool {
	if len(c.history) == 0 {
		return true
	}
	due := time.Now().Add(step.Wait)
	if step.Target != c.history[len(c.history)-1].Target {
		c.turnTo(step.Target)
		c.emit(KindFailOver, 0, "")
	}
	if step.Retry {
		if stop := c.bookRetry(step); stop != "" {
			c.history = append(c.history, schedule.Outcome{Target: step.Target, Action: schedule.FailOver, Skipped: stop})
			return false
		}
		c.emit(KindRetry, step.Wait, "")
	}
	c.bufferKept()
	return schedule.Sleep(c.ctx, time.Until(due)) == nil
}

// bookRetry returns why a retry is not worth waiting for, or takes it from the budget.
func (c *call) bookRetry(step schedule.Step) schedule.Stop {
	host := c.event.Host
	switch {
	case !c.chain[step.Target].rules.Patient && c.t.checkBreaker(c.ctx, c.chain[step.Target], host) != nil:
		return schedule.BreakerOpen
	case step.Budgeted && !c.t.hosts.get(host).budget.Retry(c.t.now()):
		return schedule.BudgetSpent
	}
	return ""
}

func (c *call) newAttempt(step schedule.Step) *attempt {
	c.latest = &attempt{
		request: &c.request, step: step, target: c.chain[step.Target], rules: c.plan.Targets[step.Target].Rules,
		hostName: c.event.Host, before: c.history, earlier: c.event.Attempt,
	}
	c.latest.doubted.Store(c.maybeProcessed())
	return c.latest
}

// admit makes a ready to be sent, or discards it.
func (c *call) admit(a *attempt) *refusal {
	r := a.build()
	if c.event.Host = a.hostName; r == nil {
		began := c.elapsed()
		r = a.admit()
		if a.admitted = c.elapsed(); a.admitted-began >= shortestHold {
			c.emit(KindHold, a.admitted-began, "")
		}
	}
	if r != nil {
		a.discard()
		return r
	}
	if a.host = c.t.hosts.get(a.hostName); schedule.Attempts(c.history, a.step.Target) == 0 {
		a.host.budget.Call(c.t.now())
	}
	return nil
}

// skip records why an attempt was not sent. An earlier attempt's error says more, and stays.
func (c *call) skip(target int, r *refusal) {
	o := schedule.Outcome{Target: target, At: c.elapsed(), Action: schedule.Retry, Skipped: schedule.Stop(r.reason), Hint: r.retryAfter}
	if r.final {
		o.Action = schedule.FailOver
	}
	c.history = append(c.history, o)
	c.event.Status, c.event.Replayed, c.event.Err = 0, false, r.err
	if c.err == nil || c.event.Attempt == 0 {
		c.err = r.err
	}
	if r.retryAfter > 0 && (c.retryAfter == 0 || r.retryAfter < c.retryAfter) {
		c.retryAfter = r.retryAfter
	}
}

// record takes in an attempt that has been judged.
func (c *call) record(a *attempt) {
	c.history, c.latest = append(c.history, a.outcome), a
	e := &c.event
	e.Attempt++
	e.Target, e.Host, e.Status, e.Replayed, e.Err = a.target.Name, a.hostName, 0, false, a.err
	if a.resp == nil {
		a.closeUpload()
		c.err = a.err
	} else {
		c.kept.discard()
		c.kept, c.keptAt = a, len(c.history)-1
		e.Status, e.Replayed = a.resp.StatusCode, isReplayed(a.resp.Header)
	}
	c.emit(KindAttempt, a.took, "")
}

func (c *call) bufferKept() {
	if c.kept != nil && !c.kept.buffer() {
		c.drop(fmt.Errorf("a response with status %d was too large or slow to keep", c.kept.resp.StatusCode))
	}
}

// drop makes err the call's outcome, in place of any response.
func (c *call) drop(err error) {
	c.kept.discard()
	c.kept, c.err = nil, err
}

// finish returns what the caller gets.
func (c *call) finish(gaveUp Reason) (resp *http.Response, err error) {
	if c.kept != nil && !c.plan.Hides(c.history, c.keptAt) {
		resp = c.answer()
	} else {
		err = c.failure()
	}
	failed := c.latest != nil && c.latest.verdict.Failure || resp != nil && resp.StatusCode >= 500
	if gaveUp != "" || failed {
		if answer := c.lastResort(gaveUp, resp, err); answer != nil {
			return answer, nil
		}
		if c.retriesSpent() || resp != nil && resp.StatusCode >= 500 && forbidsRetry(resp) {
			reqstate.MarkRetriesSpent(c.ctx)
		}
	}
	c.kept, c.latest = nil, nil
	return resp, err
}

// answer returns the kept response. It can prove that nothing ran only if it stands
// alone, since a proxy passes it on as the answer to the whole call.
func (c *call) answer() *http.Response {
	resp, doubt := c.kept.resp, c.plan.Doubt(c.history, c.keptAt)
	if doubt != schedule.NotRun && resp.Header != nil {
		resp.Header.Del(headers.NotProcessed)
		if resp.StatusCode == http.StatusTooManyRequests {
			resp.Header.Set(headers.NotProcessed, "false")
		}
	}
	c.kept.handOver(doubt)
	c.kept.makeResumable()
	return resp
}

func (c *call) failure() *Error {
	e := &Error{Attempts: c.event.Attempt, MaybeProcessed: c.maybeProcessed(), IdempotencyKey: c.key, RetryAfter: c.retryAfter}
	for _, o := range c.history {
		if o.MayHaveRun() {
			e.IdempotencyKey = c.keyAt(o.Target)
		}
	}
	if a := c.kept; a != nil {
		e.RetryAfter = max(e.RetryAfter, a.outcome.Hint)
		if a.buffer() {
			e.Response = a.resp
		}
		hidden := fmt.Errorf("answered %d, but another attempt may have been processed", a.resp.StatusCode)
		if c.err != nil {
			hidden = fmt.Errorf("%w: %w", hidden, c.err)
		}
		c.err = hidden
	}
	e.Err = c.err
	return e
}

func (c *call) maybeProcessed() bool { return c.plan.Doubt(c.history, -1) != schedule.NotRun }

func (c *call) retriesSpent() bool {
	for _, o := range c.history {
		if o.Skipped == schedule.BudgetSpent || schedule.Attempts(c.history, o.Target) > 1 {
			return true
		}
	}
	return false
}

func forbidsRetry(resp *http.Response) bool {
	should, said := shouldRetry(resp.Header)
	return said && !should
}

func (c *call) lastResort(gaveUp Reason, resp *http.Response, err error) *http.Response {
	if c.t.cfg.LastResort == nil || gaveUp == ReasonCancelled {
		return nil
	}
	answer := c.t.cfg.LastResort(c.in, resp, err)
	switch answer {
	case nil:
		return nil
	case resp:
		c.kept, c.latest = nil, nil
		return answer
	}
	c.bufferKept() // frees its connection for reuse
	own := *answer // a cache may hand one response to several callers
	own.Request = c.in
	if own.Body == nil {
		own.Body = http.NoBody
	}
	if own.Header == nil {
		own.Header = http.Header{}
	}
	c.emit(KindLastResort, 0, "")
	return &own
}

// cleanUp frees what the caller was not given, also after a panic in a user's function.
func (c *call) cleanUp() {
	c.latest.discard()
	c.kept.discard()
	c.body.release()
	if !onlyReads(c.in.Method) && c.maybeProcessed() {
		relay.MarkProcessed(c.ctx)
	}
}
