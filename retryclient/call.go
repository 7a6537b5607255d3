package retryclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/weir/weir/internal/reqstate"
	"github.com/weir/weir/internal/schedule"
)

// A call is one RoundTrip. At each target of its chain it goes round
//
//	prepare → admit → send → classify → wait
//
// until the verdict is Done or a Reason stops it. It then moves to the next
// target if that is safe, and otherwise gives up.
type call struct {
	t        *Transport
	req      *http.Request
	ctx      context.Context
	options  *Options
	start    time.Duration // on the Transport's clock
	addedKey string
	body     *replay // nil without a body
	home     string  // req's host
	owner    *target // the target that req's URL lies under, or nil

	target   *target
	rest     []*target // the targets after it
	rules    *schedule.Rules
	hostName string
	host     *host // nil until an attempt at this target is sent

	attempts       int
	maybeProcessed bool
	retriesSpent   bool
	last           result
	pass           *pass // of the attempt under way

	// What the caller gets if the call ends now: resp, or else err.
	resp       *http.Response
	respKept   bool // resp's body is in memory
	err        error
	retryAfter time.Duration
}

// A result is how the latest attempt ended, or in err alone why it was not sent.
type result struct {
	status   int
	err      error
	replayed bool
	keyed    bool
	verdict  Verdict
	hint     time.Duration
	hinted   bool
}

func (c *call) begin() error {
	t, req := c.t, c.req
	if o, ok := c.ctx.Value(optionsKey{}).(*Options); ok {
		if o.MaxAttempts < 0 || o.Cost < 0 {
			return errors.New("the request's Options have a negative MaxAttempts or Cost; use 0 to override nothing")
		}
		c.options = o
	}
	if t.cfg.AddIdempotencyKey {
		c.addedKey = keyToAdd(req)
	}
	c.start, c.home = t.now(), t.hosts.nameOf(req.URL)
	targets := t.targets.Load()
	if len(targets.all) > 0 {
		c.owner = targets.owner(c.home, req.URL)
	}
	first := c.owner
	if name := c.options.Target; name != "" {
		named := targets.byName[name]
		switch {
		case named == nil:
			return fmt.Errorf("the request's Options name the target %q, which the Transport does not have", name)
		case named.holds(req.URL):
			first, c.owner = named, named
		case req.Response == nil || named.base == nil && staysHome(req):
			first = named // a redirect that leads away takes no target, and so no credential, with it
		}
	}
	if first == nil {
		first = &t.untargeted
	}
	c.enter(first.chain)
	return nil
}

// staysHome reports whether every redirect that led to req kept to one origin.
func staysHome(req *http.Request) bool {
	for at := req; at.Response != nil; {
		if at = at.Response.Request; at == nil || !sameOrigin(at.URL, req.URL) {
			return false
		}
	}
	return true
}

func (c *call) enter(chain []*target) {
	c.target, c.rest, c.host, c.rules = chain[0], chain[1:], nil, &chain[0].rules
	if o := c.options; o.MaxAttempts != 0 || o.AttemptTimeout != 0 {
		own := schedule.Rules{MaxAttempts: o.MaxAttempts, AttemptTimeout: o.AttemptTimeout}.Over(*c.rules)
		c.rules = &own
	}
	if c.hostName = c.home; c.target.base != nil {
		c.hostName = hostOf(c.target.base)
	}
}

// run returns why the call gave up, or nothing if it is done.
func (c *call) run() Reason {
	for {
		reason := c.tryTarget()
		if reason == "" {
			return ""
		}
		c.emit(KindStop, 0, reason)
		if len(c.rest) == 0 || !c.canMove() {
			return reason
		}
		c.keepResponse()
		c.enter(c.rest)
		c.emit(KindFailOver, 0, "")
	}
}

func (c *call) canMove() bool {
	return c.safeToMove() && c.body.canRepeat() && c.ended() == nil && c.left() > 0
}

// hasAlternative reports whether a later target could take the request now.
func (c *call) hasAlternative() bool {
	for _, next := range c.rest {
		if c.t.cfg.Breakers == nil || c.t.cfg.Breakers.Check(c.ctx, next.forBreaker("")) == nil {
			return c.canMove()
		}
	}
	return false
}

func (c *call) tryTarget() Reason {
	for n := 1; ; n++ {
		if reason := c.attempt(); reason != "" || c.last.verdict.Action == Done {
			c.retriesSpent = c.retriesSpent || reason != "" && n > 2
			return reason
		}
		wait, reason := c.nextWait(n)
		if reason != "" {
			c.retriesSpent = c.retriesSpent || n > 1 || reason == ReasonBudgetSpent
			return reason
		}
		c.emit(KindRetry, wait, "")
		due := time.Now().Add(wait)
		c.keepResponse()
		if err := schedule.Sleep(c.ctx, time.Until(due)); err != nil {
			return c.abort(err)
		}
	}
}

// nextWait returns the pause after the nth attempt at this target, or why it was the last.
func (c *call) nextWait(n int) (time.Duration, Reason) {
	last := &c.last
	named := last.status == http.StatusTooManyRequests && last.hinted
	switch {
	case !c.safeToRetry():
		return 0, ReasonUnsafe
	case last.verdict.Action != Retry:
		return 0, ReasonNotRetryable
	case n >= c.rules.MaxAttempts:
		return 0, ReasonAttemptsSpent
	case !c.body.canRepeat():
		return 0, ReasonBodySpent
	case named && last.hint > 0 && c.hasAlternative():
		return 0, ReasonNoQuota
	case c.t.cfg.Breakers != nil && c.t.cfg.Breakers.Check(c.ctx, c.target.forBreaker(c.hostName)) != nil:
		return 0, ReasonBreakerOpen
	}
	if last.verdict.ShortBackoff {
		n = 1
	}
	wait, stop := c.rules.Wait(n-1, last.hint, c.left())
	if stop == "" && !named && !c.host.budget.Retry(c.t.now()) {
		stop = schedule.BudgetSpent
	}
	return wait, Reason(stop)
}

func (c *call) left() time.Duration { return c.rules.Left(c.ctx, c.t.now()-c.start) }

// ended returns why the caller no longer wants an answer, or nil.
func (c *call) ended() error {
	if err := c.ctx.Err(); err != nil {
		return err
	}
	cancel := c.req.Cancel //nolint:staticcheck // http.Client's Timeout still closes it, at the context's deadline
	if cancel == nil {
		return nil
	}
	select {
	case <-cancel:
		if c.left() <= 0 {
			return context.DeadlineExceeded
		}
		return context.Canceled
	default:
		return nil
	}
}

// abort ends the call for a caller that has gone.
func (c *call) abort(ended error) Reason {
	c.dropResponse()
	c.err = ended
	if cause := context.Cause(c.ctx); cause != nil && !errors.Is(cause, ended) {
		c.err = fmt.Errorf("%w: %w", ended, cause)
	}
	if errors.Is(ended, context.Canceled) {
		return ReasonCancelled
	}
	return ReasonDeadline
}

// skip records why an attempt was not sent. An earlier attempt's error says more, and stays.
func (c *call) skip(reason Reason, err error, retryAfter time.Duration) Reason {
	c.last = result{err: err}
	if ended := c.ended(); ended != nil {
		return c.abort(ended)
	}
	if deadline, ok := c.ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return c.abort(context.DeadlineExceeded) // its timer is about to fire
	}
	if c.err == nil || c.attempts == 0 {
		c.err = err
	}
	if retryAfter > 0 && (c.retryAfter == 0 || retryAfter < c.retryAfter) {
		c.retryAfter = retryAfter
	}
	return reason
}

func (c *call) finish(gaveUp Reason) (resp *http.Response, err error) {
	resp = c.resp
	if resp == nil {
		err = &Error{
			Err: c.err, Attempts: c.attempts, MaybeProcessed: c.maybeProcessed,
			IdempotencyKey: cmp.Or(c.addedKey, keyOf(c.req)), RetryAfter: c.retryAfter,
		}
	}
	if gaveUp != "" || c.last.verdict.Failure || resp != nil && resp.StatusCode >= 500 {
		if answer := c.lastResort(gaveUp, err); answer != nil {
			return answer, nil
		}
		if c.retriesSpent || resp != nil && resp.StatusCode >= 500 && forbidsRetry(resp) {
			reqstate.MarkRetriesSpent(c.ctx)
		}
	}
	c.resp = nil
	return resp, err
}

func forbidsRetry(resp *http.Response) bool {
	should, said := shouldRetry(resp.Header)
	return said && !should
}

func (c *call) lastResort(gaveUp Reason, err error) *http.Response {
	if c.t.cfg.LastResort == nil || gaveUp == ReasonCancelled {
		return nil
	}
	answer := c.t.cfg.LastResort(c.req, c.resp, err)
	if answer == nil {
		return nil
	}
	if answer == c.resp {
		c.resp = nil
		return answer
	}
	c.keepResponse() // frees its connection for reuse
	own := *answer   // a cache may hand one response to several callers
	own.Request = c.req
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
	if c.pass != nil {
		c.pass.abandon(c.ctx)
	}
	if c.resp != nil {
		c.dropResponse()
	}
	if c.body != nil {
		c.body.finish()
	}
}
