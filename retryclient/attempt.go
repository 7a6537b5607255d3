package retryclient

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"sync"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/retryclient/internal/schedule"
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
	began := c.start
	if guarded := c.guarded(); guarded || c.attempts > 0 {
		if guarded {
			if reason := c.admit(out); reason != "" {
				return reason
			}
		}
		began = time.Now()
	}
	if c.host == nil {
		c.host = c.t.hosts.get(c.hostName, began)
		c.host.budget.Call(began.Sub(c.t.hosts.epoch))
	}
	if c.t.cfg.SendDeadline {
		tellDeadline(c.ctx, out)
	}
	c.attempts++
	o := Outcome{Request: out, MaybeRunning: c.maybeProcessed}
	c.send(&o)
	var ended error
	if o.Err != nil || o.Response.StatusCode >= 400 {
		ended = c.ended()
	}
	c.judge(&o, ended)
	if len(c.t.cfg.Hooks) > 0 {
		c.emit(KindAttempt, time.Since(began), "")
	}
	if ended != nil && (o.Err != nil || c.last.verdict.Action != Done) {
		return c.abort(ended)
	}
	return ""
}

// send fills in o, and what the call knows of the request's fate.
func (c *call) send(o *Outcome) {
	var (
		out, answers = o.Request, c.host.answers.Load()
		ctx          = out.Context()
		w            *wire
		f            *flight
	)
	sent := c.t.leaveSilentConnection(c.host, out)
	if c.body != nil || !c.idempotent() {
		w = new(wire)
		ctx = httptrace.WithClientTrace(ctx, w.trace())
	}
	if timeout := c.rules.Timeout(c.start); timeout != schedule.Forever || c.pass != nil {
		f = newFlight(ctx, sent, timeout, c.body.sending(), c.pass)
		o.Response, o.Err = f.fly(c.t.cfg.Transport) //nolint:bodyclose // the call owns it
	} else {
		if w != nil {
			sent = sent.WithContext(ctx)
		}
		c.body.sending()
		o.Response, o.Err = roundTrip(c.t.cfg.Transport, sent) //nolint:bodyclose // the call owns it
	}
	o.MaybeRunning = o.MaybeRunning || w.resent()
	if o.Err != nil {
		c.failed(o, w, answers)
		return
	}
	c.host.answered(o.Response)
	c.resp, c.respKept, c.err = o.Response, false, nil
	c.resp.Request = c.pass.remember(out) // the attempt's own context ends with the body
	if out != c.req && !sameOrigin(out.URL, c.req.URL) {
		delete(c.resp.Header, "Set-Cookie") // http.Client's jar would file it under the caller's URL
	}
	c.maybeProcessed = o.MaybeRunning || c.resp.StatusCode < 400 || !turnedAway(c.resp)
}

func (c *call) failed(o *Outcome, w *wire, answers uint64) {
	if isTimeout(o.Err) {
		c.host.timedOut(answers)
	}
	if !w.neverSent(o.Request, o.Err) {
		c.maybeProcessed = true
		if !c.idempotent() {
			c.dropResponse() // an earlier refusal would say that nothing has happened
		}
	}
	o.Err = c.t.scrub(c.body.blame(o.Err), o.Request)
	c.err = o.Err
}

func (c *call) judge(o *Outcome, ended error) {
	c.last = result{err: o.Err}
	last := &c.last
	if o.Err == nil || ended == nil {
		last.verdict = c.t.cfg.Classify(*o)
	}
	if resp := o.Response; resp != nil {
		last.status = resp.StatusCode
		last.replayed = len(c.t.cfg.Hooks) > 0 && isReplayed(resp.Header)
		if last.verdict.Action != Done || last.status == http.StatusTooManyRequests {
			last.hint, last.hinted = headers.ParseWait(resp.Header, time.Now())
		}
	}
	if last.verdict.Action != Done {
		last.keyed = keyOf(o.Request) != ""
	} else if o.Err == nil && !last.verdict.Failure {
		c.host.budget.Succeeded()
	}
	if p := c.pass; p != nil {
		c.pass = nil
		p.report(c.ctx, o.Response, last, c.rules.Base)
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

// A flight is an attempt with a time limit or a slot. Its context and its slots
// last until the response's body ends; its time limit, until the headers.
type flight struct {
	req      http.Request
	body     responseBody
	timeout  time.Duration
	progress *progress // nil if no upload is watched

	mu       sync.Mutex
	timer    *time.Timer // nil once the headers have come
	timedOut bool
}

func newFlight(ctx context.Context, req *http.Request, timeout time.Duration, upload *progress, p *pass) *flight {
	f := &flight{timeout: timeout, progress: upload}
	ctx, f.body.cancel = context.WithCancelCause(ctx)
	f.req, f.body.pass = *req.WithContext(ctx), p
	return f
}

func (f *flight) fly(inner http.RoundTripper) (resp *http.Response, err error) {
	if f.timeout != schedule.Forever {
		f.mu.Lock()
		f.timer = time.AfterFunc(f.timeout, f.expire)
		f.mu.Unlock()
	}
	defer func() {
		switch timedOut := f.land(); {
		case timedOut:
			if resp != nil { // it came as the context ended, so its body cannot be read
				resp.Body.Close()
			}
			resp, err = nil, ErrAttemptTimeout
			f.body.release()
		case resp == nil || resp.Body == http.NoBody && f.progress == nil:
			f.body.release()
		default:
			f.body.wrap(resp)
		}
	}()
	return roundTrip(inner, &f.req)
}

func (f *flight) land() (timedOut bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.timer != nil {
		f.timer.Stop()
		f.timer = nil
	}
	return f.timedOut
}

func (f *flight) expire() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.timer == nil {
		return
	}
	if stalled, ok := f.progress.stalled(); ok && stalled < f.timeout {
		f.timer.Reset(f.timeout - stalled)
		return
	}
	f.timedOut = true
	f.body.cancel(ErrAttemptTimeout)
}
