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
// The handler keeps its goroutine, so it must watch its context. If it returns
// after the deadline with nothing written, the answer is 504 with the code
// "deadline_exceeded". So it is when no time was left, and then the handler
// does not run. Deadline also does the work of [StopRetryStorms].
//
// Deadlines nest: the earliest wins, and only the outermost reads the headers.
// A client cannot cut short a handler that runs under [Idempotency].
// Deadline panics unless budget is positive.
func Deadline(budget time.Duration, cfg DeadlineConfig) func(http.Handler) http.Handler {
	if budget <= 0 {
		panic(fmt.Sprintf("middleware.Deadline: the budget is %v; use a positive duration, such as 10*time.Second", budget))
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, asked := r.Context(), budget
			if ctx.Value(timeoutReadKey{}) == nil {
				ctx = context.WithValue(ctx, timeoutReadKey{}, true)
				if _, detached := idempotency.AttemptFrom(ctx); !cfg.IgnoreHeaders && !detached {
					var invalid *Error
					if asked, invalid = askedTimeout(r.Header, budget); invalid != nil {
						refusal.Before(cfg.ErrorWriter, w, r, invalid)
						return
					}
				}
			}
			ctx, cancel := withBudget(ctx, budget, asked)
			defer cancel()
			late := Error{Status: http.StatusGatewayTimeout, Code: "deadline_exceeded", Message: "The request ran out of time."}
			if pastDeadline(ctx) {
				refusal.Before(cfg.ErrorWriter, w, r, &late)
				return
			}
			ctx, retriesSpent := reqstate.TrackRetries(ctx)
			if relay.Watch(ctx, next, w, r) != 0 || !pastDeadline(ctx) {
				return
			}
			delete(w.Header(), "Content-Encoding")
			if retriesSpent.Load() {
				w.Header().Set("X-Should-Retry", "false")
			}
			refusal.After(cfg.ErrorWriter, w, r, &late)
		})
	}
}

// timeoutReadKey marks a context under a Deadline. If an inner one read the
// headers again, it would cut short a handler that Idempotency has detached.
type timeoutReadKey struct{}

// withBudget applies the shorter of the server's budget and the client's, and
// records what the deadline would be without the client's.
func withBudget(ctx context.Context, budget, asked time.Duration) (context.Context, context.CancelFunc) {
	now := time.Now()
	server := now.Add(budget)
	if outer, ok := reqstate.ServerDeadline(ctx); ok && outer.Before(server) {
		server = outer
	}
	ctx, cancel := context.WithDeadline(ctx, now.Add(asked))
	if recorded, _ := reqstate.ServerDeadline(ctx); !recorded.Equal(server) {
		deadline, _ := ctx.Deadline()
		ctx = reqstate.WithShortenedDeadline(ctx, reqstate.ShortenedDeadline{Client: deadline, Server: server})
	}
	return ctx, cancel
}

// pastDeadline reads the clock, since a dial can time out before ctx.Err is set.
func pastDeadline(ctx context.Context) bool {
	deadline, _ := ctx.Deadline()
	return time.Until(deadline) <= 0
}

// askedTimeout returns the shortest of budget and the timeouts in h.
func askedTimeout(h http.Header, budget time.Duration) (time.Duration, *Error) {
	for _, name := range []string{"X-Request-Timeout-Ms", "X-Envoy-Expected-Rq-Timeout-Ms"} {
		for _, line := range h[name] {
			for text := range strings.SplitSeq(line, ", ") { // as a proxy joins repeated lines
				if text = strings.TrimSpace(text); text == "" {
					continue
				}
				ms, err := strconv.ParseFloat(text, 64)
				if err != nil && !errors.Is(err, strconv.ErrRange) || math.IsNaN(ms) {
					return 0, &Error{
						Status:  http.StatusBadRequest,
						Code:    "invalid_timeout",
						Message: name + " must be a number of milliseconds, such as 1500.",
					}
				}
				if ms == 0 && name != "X-Request-Timeout-Ms" { // to Envoy, zero is no timeout
					continue
				}
				if nanos := max(ms, 0) * float64(time.Millisecond); nanos < float64(budget) {
					budget = time.Duration(nanos)
				}
			}
		}
	}
	return budget, nil
}
