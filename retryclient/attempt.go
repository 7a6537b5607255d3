package retryclient

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/reqstate"
	"github.com/weir/weir/internal/schedule"
)

// An attempt is one sending of a request. It goes
//
//	build → admit → send → judge → the response's body → release
//
// and can leave for release from any of them. It shares nothing that changes with
// another attempt, so two can live at once.
type attempt struct {
	*request
	step     schedule.Step
	target   *target
	rules    *schedule.Rules
	hostName string
	host     *host
	before   []schedule.Outcome // the call's history when it began
	admitted time.Duration      // since the call began
	earlier  int                // the call's attempts before this one
	doubted  atomic.Bool        // another attempt may have reached a server

	// What it owns.
	out     *http.Request
	upload  *upload   // nil if out has no body, or a bare one
	bare    io.Closer // a body that is not watched, until the inner transport has it
	permits permits
	wire    wire

	// How it ended: with resp or err.
	resp      *http.Response
	err       error
	verdict   Verdict
	outcome   schedule.Outcome
	took      time.Duration
	buffered  bool // resp's body is in memory
	secondary bool // resp is GitHub's secondary rate limit

	mu       sync.Mutex
	cancel   context.CancelCauseFunc
	timer    *time.Timer // nil while no time limit runs
	incoming io.Closer   // the inner transport's response body
	cutBy    error
	released bool
}

// send makes the attempt, and judges it.
func (a *attempt) send() {
	answers := a.host.answers.Load()
	if a.t.cfg.SendDeadline {
		tellDeadline(a.out)
	}
	a.resp, a.err = a.roundTrip() //nolint:bodyclose // the attempt owns it
	if a.err == nil {
		a.host.answered(a.resp)
		a.resp.Request = a.permits.remember(a.out) // the attempt's own context ends with the body
		a.outcome.Fate, a.outcome.Answer = fateOf(a.out, a.resp)
		a.outcome.Resent = a.wire.resent()
		a.timeBody()
		a.secondary = meetsSecondaryLimit(a.resp)
		a.verdict = a.classify()
		a.err = a.awaitFirstByte()
	} else if a.permits.sent = !a.wire.neverRan(a.err); a.permits.sent {
		a.outcome.Fate = schedule.Lost
	}
	if cause := a.stopTimer(); cause != nil || a.err != nil {
		a.fail(cause)
		if a.outcome.TimedOut = errors.Is(cause, ErrAttemptTimeout); isTimeout(a.err) {
			a.host.timedOut(answers)
		}
	}
	a.judge()
	if a.resp == nil || a.resp.Body == http.NoBody && a.upload == nil {
		a.release()
	} else {
		a.wrapResponse()
	}
}

// roundTrip holds the inner transport to the time limit, and to a RoundTripper's contract.
func (a *attempt) roundTrip() (*http.Response, error) {
	ctx := httptrace.WithClientTrace(a.out.Context(), a.wire.init(a.out, a.upload))
	if n := a.sentBefore(); n > 0 {
		ctx = reqstate.WithEarlierAttempts(ctx, n)
	}
	a.mu.Lock()
	if ctx, a.cancel = context.WithCancelCause(ctx); a.cutBy != nil {
		a.cancel(a.cutBy)
	}
	a.mu.Unlock()
	sent := a.out.WithContext(ctx)
	sent.Close = sent.Close || a.t.leaveSilentConnection(a.host, a.target.transport, sent)
	a.bare, a.permits.sent = nil, true
	a.startTimer(a.rules.Timeout(a.admitted, schedule.Timeouts(a.before)))
	resp, err := a.target.transport.RoundTrip(sent)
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
	a.mu.Lock()
	defer a.mu.Unlock()
	a.incoming = resp.Body
	return resp, nil
}

func (a *attempt) classify() Verdict {
	return a.t.cfg.Classify(Attempt{Request: a.out, Response: a.resp, Err: a.err, MaybeRunning: a.doubted.Load() || a.outcome.Resent, secondary: a.secondary})
}

// fail makes the attempt one that ended in an error: cause if it was cut, or else its own.
func (a *attempt) fail(cause error) {
	if a.resp != nil { // its body can no longer be read
		a.resp.Body.Close()
		if a.resp = nil; a.outcome.Fate != schedule.NotRun {
			a.outcome.Fate = schedule.Lost
		}
	}
	if cause != nil {
		a.err = cause
	}
	a.err = a.t.scrub(a.upload.blame(a.wire.blame(a.err)), a.out)
	if a.verdict = (Verdict{Action: FailOver}); a.ended() == nil && !errors.Is(cause, errOvertaken) {
		a.verdict = a.classify()
	}
}

// judge completes the outcome, and tells those who keep count.
func (a *attempt) judge() {
	o := &a.outcome
	o.Target, o.At = a.step.Target, a.elapsed()
	a.took = o.At - a.admitted
	o.Action, o.ShortBackoff = schedule.Action(a.verdict.Action), a.verdict.ShortBackoff
	o.Keyed = a.keyed()
	if a.resp != nil {
		o.OverQuota = a.resp.StatusCode == http.StatusTooManyRequests || a.secondary
		if o.Action != schedule.Done || o.Fate == schedule.NotRun {
			a.readHint()
		}
		if o.Action == schedule.Done && !a.verdict.Failure {
			a.host.budget.Succeeded()
		}
	}
	a.report()
}

func (a *attempt) keyed() bool {
	return a.plan.Effect == schedule.Once && a.options.Safety == SafeByMethod && keyOf(a.out) != ""
}

// ifLost returns the outcome that the attempt would have if it were given up now.
func (a *attempt) ifLost() schedule.Outcome {
	return schedule.Outcome{Target: a.step.Target, At: a.elapsed(), Action: schedule.Retry, Fate: schedule.Lost, Keyed: a.keyed()}
}

// startTimer cuts the attempt, unless it is stopped within limit of the upload's latest progress.
func (a *attempt) startTimer(limit time.Duration) {
	if limit == schedule.Forever {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.timer = time.AfterFunc(limit, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.timer == nil {
			return
		}
		if stalled, ok := a.upload.stalled(); ok && stalled < limit {
			a.timer.Reset(limit - stalled)
		} else if left := a.left(); left > 0 && a.lastChance() {
			a.timer.Reset(left)
		} else {
			a.cutLocked(ErrAttemptTimeout)
		}
	})
}

// lastChance reports whether a default timeout should give way to the caller's deadline,
// because no attempt could follow this one.
func (a *attempt) lastChance() bool {
	if _, bounded := a.ctx.Deadline(); !bounded || !a.rules.Elastic || a.wire.connecting() {
		return false
	}
	now := schedule.Moment{Elapsed: a.elapsed(), Left: a.left(), BodySpent: a.body.spent()}
	return schedule.Next(&a.plan, append(slices.Clip(a.before), a.ifLost()), now).Return
}

// stopTimer returns why the attempt was cut, or nil if it was in time.
func (a *attempt) stopTimer() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
	return a.cutBy
}

// cut ends whatever the attempt is waiting for, from any goroutine.
func (a *attempt) cut(cause error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.cutLocked(cause)
}

func (a *attempt) cutLocked(cause error) {
	if a.cutBy != nil {
		return
	}
	if a.cutBy = cause; a.cancel != nil {
		a.cancel(cause)
	}
	if a.incoming != nil {
		go a.incoming.Close() // for a body that ignores the context; Close may wait for its Read
	}
}

// release gives back all that the attempt holds, but for an upload that is still
// running. It is safe to repeat.
func (a *attempt) release() { a.end(nil) }

// end is release, given why the response's body broke, if it did.
func (a *attempt) end(broken error) {
	_ = a.stopTimer() // whoever needed the cause has it
	a.mu.Lock()
	again := a.released
	a.released = true
	a.mu.Unlock()
	if again {
		return
	}
	if broken != nil {
		a.reportBroken(broken)
	}
	if a.cancel != nil {
		a.cancel(context.Canceled)
	}
	a.permits.release(a.ctx)
}

// discard ends an attempt whose outcome the caller will not get. It accepts nil.
func (a *attempt) discard() {
	if a == nil {
		return
	}
	if a.resp != nil {
		a.resp.Body.Close()
	}
	a.release()
	a.closeUpload()
}

func (a *attempt) closeUpload() {
	if a.upload.Close(); a.bare != nil {
		a.bare.Close()
		a.bare = nil
	}
}
