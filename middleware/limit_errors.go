package middleware

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/refusal"
	"github.com/weir/weir/ratelimit"
)

func limitUnavailable(wait time.Duration) *Error {
	return &Error{Status: http.StatusServiceUnavailable, Code: "limit_unavailable", RetryAfter: max(wait, time.Second),
		Message: "The server could not check its limits, and did not process the request."}
}

// refuseForGood sends a 429 that no wait can help, and tells SDKs not to retry it.
func refuseForGood(write ErrorWriter, w http.ResponseWriter, r *http.Request, code, message string) {
	w.Header().Set("X-Should-Retry", "false")
	refusal.Before(write, w, r, &Error{Status: http.StatusTooManyRequests, Code: code, Message: message})
}

// A faultLog takes the errors that kept a limiter or a cap from deciding.
type faultLog struct {
	log  *slog.Logger // nil means the default at the time
	name string
	last atomic.Int64 // the epoch second of the last line
}

// public returns what the client may see of err, and logs what it may not.
func (f *faultLog) public(r *http.Request, err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok && e != nil {
		return e
	}
	switch ended := r.Context().Err(); {
	case errors.Is(ended, context.DeadlineExceeded) && errors.Is(err, ended):
		return &Error{Status: http.StatusGatewayTimeout, Code: "deadline_exceeded", Message: "The request ran out of time."}
	case ended != nil && errors.Is(err, ended):
		return limitUnavailable(0) // if anyone still listens, it must not look like an empty 200
	}
	f.report(r.Context(), "a request could not be checked against its limit", err)
	if errors.Is(err, ratelimit.ErrNoLimits) {
		return limitUnavailable(0)
	}
	return refusal.Public(err)
}

// report logs at most one line a second, since clients set the pace.
func (f *faultLog) report(ctx context.Context, message string, err error) {
	if now := time.Now().Unix(); f.last.Swap(now) != now {
		cmp.Or(f.log, slog.Default()).ErrorContext(ctx, message, "name", f.name, "error", err)
	}
}
