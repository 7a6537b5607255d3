package middleware

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/fingerprint"
	"github.com/weir/weir/internal/recorder"
	"github.com/weir/weir/internal/relay"
	"github.com/weir/weir/internal/work"
)

// verdictErrors is how work tells the Runner each verdict.
var verdictErrors = [...]error{recorder.Fail: errNoResponse, recorder.Void: errNoResponse, recorder.Refuse: idempotency.ErrRefused}

var errNoResponse = errors.New("the handler gave no response to keep")

// An exchange is one run of the handler under a claim. It is the handler's context,
// and its recorder's Work.
type exchange struct {
	context.Context
	work.Control

	handler  *idempotentHandler
	req      idempotency.Request
	body     *fingerprint.Body
	request  http.Request // the handler's copy
	recorder recorder.Recorder
	returned atomic.Bool

	status  int // as last judged
	verdict recorder.Verdict
	ended   error // why the context had ended, if the handler left no response

	closeGate func() // set if a record holds the 200 of a handler that wrote nothing
}

// heldKeyOf asks a context for the key that a runner holds for its request.
type heldKeyOf struct{ runner *idempotency.Runner }

func (x *exchange) Value(key any) any {
	if key == (heldKeyOf{x.handler.runner}) && !x.returned.Load() {
		return x.req.Key
	}
	return x.Context.Value(key)
}

// run is the Runner's work.
func (x *exchange) run(w http.ResponseWriter, r *http.Request) (result string, err error) {
	defer x.returned.Store(true)
	x.Control, x.request = work.From(x.Context), *r.WithContext(x)
	if r.Body != http.NoBody {
		x.request.Body = x.body
	}
	x.recorder.Start(w, x, x.handler.cfg.MaxResponseBytes)
	relay.ServeCopy(x.handler.next, relay.Writer(&x.recorder), &x.request, r)
	result, x.verdict = x.recorder.Seal(r, x.handler.cfg.ReplayCookies)
	if x.verdict == recorder.Void {
		x.ended = context.Cause(x)
	}
	return result, verdictErrors[x.verdict]
}

// finish sends the response once the Runner has settled, or says why there is none.
func (x *exchange) finish(r *http.Request, result string, err error) error {
	if x.verdict == recorder.Void || x.verdict == recorder.Keep && err != nil {
		x.recorder.Discard()
		switch {
		case x.verdict == recorder.Keep:
			return err
		case x.ended == nil:
			return recorder.ErrNotWhole
		case x.attempt().AtMostOnce:
			return idempotency.ErrUnknown
		}
		return x.ended
	}
	if x.verdict == recorder.Refuse && x.status/100 == 3 {
		x.record(redirectOf(x.req), result, nil)
	}
	if x.verdict == recorder.Keep && x.recorder.Silent() && x.attempt().Number > 0 {
		x.holdGate(r.Context())
	}
	x.recorder.Finish()
	return nil
}

// redirectOf names the record of the redirect that req got. The key itself is left
// to the request that follows, so a retry of req needs this to find its way there.
func redirectOf(req idempotency.Request) idempotency.Request {
	req.Key += "\x00" + string(req.Fingerprint[:])
	return req
}

// record settles req with no handler. The Runner logs a store that fails.
func (x *exchange) record(req idempotency.Request, result string, err error) {
	_, _ = x.handler.runner.Do(work.Aside(x), req, func(context.Context) (string, error) { return result, err })
}

func (x *exchange) attempt() idempotency.Attempt {
	attempt, _ := idempotency.AttemptFrom(x)
	return attempt
}

// Judge implements recorder.Work.
func (x *exchange) Judge(status int, h http.Header) recorder.Verdict {
	x.status = status
	outcome := x.handler.cfg.Outcome(status, h)
	switch {
	case status >= 500 || outcome != idempotency.OutcomeCompleted:
		x.SetWrites(work.WritesUndone)
	case status < 400:
		x.SetWrites(work.WritesNeeded)
	}
	switch {
	case outcome == idempotency.OutcomeRefused,
		status/100 == 4 && x.body.Broken.Load(): // it is about an upload that broke off, not about the request
		return recorder.Refuse
	case outcome == idempotency.OutcomeCompleted, x.attempt().AtMostOnce:
		return recorder.Keep
	}
	return recorder.Fail
}
