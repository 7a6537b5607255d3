package retryclient

import (
	"errors"
	"net/http"
	"net/http/httptrace"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/internal/schedule"
)

// attempt sends the request once and judges the outcome, or returns why the call stops short of that.
func (c *call) attempt() Reason {
	if ended := c.ended(); ended != nil {
		return c.abort(ended)
	}
	out, reason := c.prepare()
	if reason != "" {
		return reason
	}
	if c.target.Rewrite != nil {
		c.hostName = hostOf(out.URL)
	}
	began := c.start // good enough, unless anything has come between
	if guarded := c.guarded(); guarded || c.attempts > 0 || out != c.req {
		if guarded {
			if reason := c.admit(out); reason != "" {
				return reason
			}
		}
		began = c.t.now()
	}
	if c.host == nil {
		c.host = c.t.hosts.call(c.hostName, began)
	}
	if c.t.cfg.SendDeadline {
		tellDeadline(c.ctx, out)
	}
	c.attempts++
	a := Attempt{Request: out, MaybeRunning: c.maybeProcessed}
	c.send(&a, began)
	var ended error
	if a.Err != nil || a.Response.StatusCode >= 400 {
		ended = c.ended()
	}
	c.judge(&a, ended)
	if len(c.t.cfg.Hooks) > 0 {
		c.emit(KindAttempt, c.t.now()-began, "")
	}
	if ended != nil && (a.Err != nil || c.last.verdict.Action != Done) {
		return c.abort(ended)
	}
	return ""
}

// send fills in a, and what the call knows of the request's fate.
func (c *call) send(a *Attempt, now time.Duration) {
	out, ctx, answers := a.Request, c.ctx, c.host.answers.Load()
	sent := c.t.leaveSilentConnection(c.host, out)
	if out != c.req {
		ctx = out.Context()
	}
	var w *wire
	if c.body != nil || !c.idempotent() {
		w = new(wire)
		ctx = httptrace.WithClientTrace(ctx, w.trace())
	}
	upload := c.body.sending()
	if timeout := c.rules.Timeout(now - c.start); timeout != schedule.Forever || c.pass != nil {
		f := newFlight(ctx, sent, upload, c.pass)
		a.Response, a.Err = f.fly(c.t, now, timeout) //nolint:bodyclose // the call owns it
	} else {
		if w != nil {
			sent = sent.WithContext(ctx)
		}
		a.Response, a.Err = roundTrip(c.t.cfg.Transport, sent) //nolint:bodyclose // the call owns it
	}
	a.MaybeRunning = a.MaybeRunning || w.resent()
	if a.Err != nil {
		c.failed(a, w, answers)
		return
	}
	c.host.answered(a.Response)
	c.resp, c.respKept, c.err = a.Response, false, nil
	c.resp.Request = c.pass.remember(out) // the attempt's own context ends with the body
	if out != c.req && !sameOrigin(out.URL, c.req.URL) {
		markMoved(c.resp, c.req.URL)
	}
	c.maybeProcessed = a.MaybeRunning || c.resp.StatusCode < 400 || !turnedAway(c.resp)
}

func (c *call) failed(a *Attempt, w *wire, answers uint64) {
	if isTimeout(a.Err) {
		c.host.timedOut(answers)
	}
	if !w.neverSent(a.Request, a.Err) {
		c.maybeProcessed = true
		if !c.idempotent() {
			c.dropResponse() // an earlier refusal would say that nothing has happened
		}
	}
	a.Err = c.t.scrub(c.body.blame(a.Err), a.Request)
	c.err = a.Err
}

func (c *call) judge(a *Attempt, ended error) {
	c.last = result{err: a.Err}
	last := &c.last
	if a.Err == nil || ended == nil {
		last.verdict = c.t.cfg.Classify(*a)
	}
	if resp := a.Response; resp != nil {
		last.status = resp.StatusCode
		last.replayed = len(c.t.cfg.Hooks) > 0 && isReplayed(resp.Header)
		if last.verdict.Action != Done || last.status == http.StatusTooManyRequests {
			last.hint, last.hinted = headers.ParseWait(resp.Header, time.Now())
		}
	}
	if last.verdict.Action != Done {
		last.keyed = keyOf(a.Request) != ""
	} else if a.Err == nil && !last.verdict.Failure {
		c.host.budget.Succeeded()
	}
	if p := c.pass; p != nil {
		c.pass = nil
		p.report(c.ctx, a.Response, last, c.rules.Base)
	}
}

// roundTrip holds the inner transport to a RoundTripper's contract.
func roundTrip(inner http.RoundTripper, req *http.Request) (*http.Response, error) {
	resp, err := inner.RoundTrip(req)
	switch {
	case err != nil:
		if resp != nil && resp.Body != nil {
			resp.Body.Close()
		}
		return nil, err
	case resp == nil:
		return nil, errors.New("the inner Transport returned neither a response nor an error")
	case resp.Body == nil:
		resp.Body = http.NoBody
	}
	return resp, nil
}
