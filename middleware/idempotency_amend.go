package middleware

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/recorder"
)

// A handler that writes nothing is kept as a 200, but a framework may yet write its
// error, as Echo does. A duplicate gives it amendTime for that.
const amendTime = 50 * time.Millisecond

// amendmentOf names the record that overrules the blank result of req.
func amendmentOf(req idempotency.Request) idempotency.Request {
	req.Key += "\x00amended"
	return req
}

// Amend implements recorder.Work. The new response has no end to wait for, so it
// cannot be kept. An error counts as a failure, unless the handler must not run
// again. Then, as after a success, the record stays and only the status is added.
func (x *exchange) Amend(status int, h http.Header) {
	if attempt, _ := idempotency.AttemptFrom(x); x.verdict != recorder.Keep || attempt.Number == 0 {
		return
	}
	verdict, committed := x.Judge(status, h), !x.Expose()
	if committed || verdict == recorder.Keep && (status < 400 || x.atMostOnce()) {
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
			if now, _ := h.runner.Lookup(ctx, req.Scope, req.Key); now.Result != blank.Value {
				return "", idempotency.ErrInProgress
			}
		}
		amendment, err := h.runner.Lookup(ctx, req.Scope, amendmentOf(req).Key)
		return cmp.Or(amendment.Result, blank.Value), err
	})
	return result.(string), err
}
