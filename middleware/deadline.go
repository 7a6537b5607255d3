package middleware

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/refusal"
	"github.com/weir/weir/internal/relay"
	"github.com/weir/weir/internal/reqstate"
)

const (
	clientTimeoutField = "X-Request-Timeout-Ms"
	envoyTimeoutField  = "X-Envoy-Expected-Rq-Timeout-Ms"
)

// DeadlineConfig configures [Deadline]. The zero value is ready to use.
type DeadlineConfig struct {
	// IgnoreHeaders keeps the whole budget, whatever the request asks for.
	// False means that its timeout headers can shorten the budget.
	IgnoreHeaders bool

	// ErrorWriter writes refusals. Nil means [WriteProblem].
	ErrorWriter ErrorWriter

	_ [0]func()
}

// Deadline gives each request's context a deadline, budget from now. The
// headers X-Request-Timeout-Ms and X-Envoy-Expected-Rq-Timeout-Ms can shorten
// the budget and never lengthen it. If one is not a number, the answer is 400
// with the code "invalid_timeout".
//
// Envoy's timeout starts, as in Envoy, when the upload has ended. A body of up to
// 32 KiB is read first for that; with any other, it starts when the handler has
// read to the end, and then ends the context without showing in its Deadline.
//
// The handler keeps its goroutine, so it must watch its context. If it returns
// after the deadline with nothing written, the answer is 504 with the code
// "deadline_exceeded". So it is when no time was left, and then the handler
// does not run. Deadline also does the work of [StopRetryStorms].
//
// Deadlines nest: the earliest wins, and only the outermost reads the headers.
// A client cannot cut short a handler that runs under [Idempotency]. The exception
// is a key that is not in Idempotency-Key, with another package's timeout or
// cancellation between the two wrappers.
//
// Deadline panics unless budget is positive.
func Deadline(budget time.Duration, cfg DeadlineConfig) func(http.Handler) http.Handler {
	if budget <= 0 {
		panic(fmt.Sprintf("middleware.Deadline: the budget is %v; use a positive duration, such as 10*time.Second", budget))
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, asked := r.Context(), timeouts{budget, budget}
			if ctx.Value(timeoutReadKey{}) == nil {
				ctx = context.WithValue(ctx, timeoutReadKey{}, true)
				if _, detached := idempotency.AttemptFrom(ctx); !cfg.IgnoreHeaders && !detached {
					if err := errors.Join(shorten(&asked.client, r, clientTimeoutField), shorten(&asked.envoy, r, envoyTimeoutField)); err != nil {
						refusal.Before(cfg.ErrorWriter, w, r, refusal.Public(err))
						return
					}
				}
			}
			ctx, handler, cancel := asked.apply(ctx, budget, next, r)
			defer cancel()
			serveInTime(ctx, handler, cfg.ErrorWriter, w, r)
		})
	}
}

// timeoutReadKey marks a context under a Deadline. If an inner one read the
// headers again, it would cut short a handler that Idempotency has detached.
type timeoutReadKey struct{}

func serveInTime(ctx context.Context, next http.Handler, write ErrorWriter, w http.ResponseWriter, r *http.Request) {
	if pastDeadline(ctx) {
		refusal.Before(write, w, r, outOfTime())
		return
	}
	ctx, retriesSpent := reqstate.TrackRetries(ctx)
	if relay.Watch(ctx, next, w, r) != 0 || !pastDeadline(ctx) {
		return
	}
	delete(w.Header(), "Content-Encoding") // of the answer that the handler did not finish
	if retriesSpent.Load() {
		w.Header().Set("X-Should-Retry", "false")
	}
	refusal.After(write, w, r, outOfTime())
}

func outOfTime() *Error {
	return &Error{Status: http.StatusGatewayTimeout, Code: "deadline_exceeded", Message: "The request ran out of time."}
}

// pastDeadline reads the clock too, since a dial can time out before ctx.Err is set.
func pastDeadline(ctx context.Context) bool {
	deadline, _ := ctx.Deadline()
	return time.Until(deadline) <= 0 || errors.Is(ctx.Err(), context.DeadlineExceeded)
}

// shorten lowers timeout to the shortest that r has in the named header.
func shorten(timeout *time.Duration, r *http.Request, name string) error {
	for _, line := range r.Header[name] {
		for text := range strings.SplitSeq(line, ", ") { // as a proxy joins repeated lines
			if text = strings.TrimSpace(text); text == "" {
				continue
			}
			ms, err := strconv.ParseFloat(text, 64)
			if err != nil && !errors.Is(err, strconv.ErrRange) || math.IsNaN(ms) {
				return &Error{Status: http.StatusBadRequest, Code: "invalid_timeout", Message: name + " must be a number of milliseconds, such as 1500."}
			}
			if ms == 0 && name == envoyTimeoutField { // to Envoy, zero is no timeout
				continue
			}
			if nanos := max(ms, 0) * float64(time.Millisecond); nanos < float64(*timeout) {
				*timeout = time.Duration(nanos)
			}
		}
	}
	return nil
}
