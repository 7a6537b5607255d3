package middleware

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/recorder"
	"github.com/weir/weir/internal/work"
)

// A handler that writes nothing is kept as a 200, but a framework may yet write its
// error, as Echo does. A duplicate gives it amendTime for that, and longer while the
// first request shows, by a claim on its gate, that it is not over.
const (
	amendTime   = 50 * time.Millisecond
	longestGate = 5 * time.Second
	blindGate   = time.Second // once the client has gone, nothing marks the request's end
)

func gateOf(req idempotency.Request) idempotency.Request {
	return idempotency.Request{Scope: req.Scope, Key: req.Key + "\x00open"}
}

// holdGate claims the gate if the request outlasts its wrapper by much. A server ends
// the request's context when its outermost handler returns.
func (x *exchange) holdGate(request context.Context) {
	if request.Value(http.ServerContextKey) == nil {
		x.closeGate = func() {}
		return
	}
	limit, runner, gate := longestGate, x.handler.runner, gateOf(x.req)
	if request.Err() != nil {
		request, limit = context.Background(), blindGate
	}
	open, cancel := context.WithTimeout(request, limit)
	x.closeGate = cancel
	time.AfterFunc(amendTime/5, func() {
		defer cancel()
		if open.Err() == nil {
			_, _ = runner.Do(work.Aside(context.Background()), gate, func(context.Context) (string, error) {
				<-open.Done()
				return "", idempotency.ErrRefused
			})
		}
	})
}

// amendmentOf names the record that overrules the blank result of req.
func amendmentOf(req idempotency.Request) idempotency.Request {
	req.Key += "\x00amended"
	return req
}

// Amend implements recorder.Work. The new response has no end to wait for, so it
// cannot be kept. An error counts as a failure, unless the handler must not run
// again. Then, as after a success, the record stays and only the status is added.
func (x *exchange) Amend(status int, h http.Header) {
	if x.closeGate == nil {
		return
	}
	defer x.closeGate()
	verdict, committed := x.Judge(status, h), !x.Expose()
	if committed || verdict == recorder.Keep && (status < 400 || x.attempt().AtMostOnce) {
		x.record(amendmentOf(x.req), recorder.NotKept(status), nil)
	} else if _, err := x.handler.runner.Forget(context.WithoutCancel(x), x.req.Scope, x.req.Key); err == nil && verdict != recorder.Refuse {
		x.record(x.req, "", errNoResponse)
	}
}

// amended returns what to replay for a blank result. Duplicates share its calls.
func (h *idempotentHandler) amended(ctx context.Context, req idempotency.Request, blank idempotency.Result) (string, error) {
	ctx = context.WithoutCancel(ctx)
	result, err, _ := h.lookups.Do(strconv.Quote(req.Scope)+req.Key+string(req.Fingerprint[:]), func() (any, error) {
		if blank.Age.Abs() < amendTime {
			time.Sleep(amendTime)
		}
		if blank.Age.Abs() < longestGate {
			h.awaitGate(ctx, gateOf(req))
			if now, _ := h.runner.Lookup(ctx, req.Scope, req.Key); now.Result != blank.Value {
				return "", idempotency.ErrInProgress
			}
		}
		amendment, err := h.runner.Lookup(ctx, req.Scope, amendmentOf(req).Key)
		return cmp.Or(amendment.Result, blank.Value), err
	})
	return result.(string), err
}

func (h *idempotentHandler) awaitGate(ctx context.Context, gate idempotency.Request) {
	for end := time.Now().Add(longestGate); time.Now().Before(end); time.Sleep(amendTime) {
		if held, _ := h.runner.Lookup(ctx, gate.Scope, gate.Key); held.LeaseLeft == 0 {
			return
		}
	}
}
