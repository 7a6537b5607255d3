package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/weir/weir/internal/admit"
	"github.com/weir/weir/internal/refusal"
	"github.com/weir/weir/internal/relay"
	"github.com/weir/weir/ratelimit/shed"
)

// ShedConfig configures [Shed]. The zero value is ready to use.
type ShedConfig struct {
	// Priority ranks a request. It runs before the request has a slot, so it
	// must be cheap, and it should trust nothing that any client can claim.
	// Nil means that every request has shed.PriorityNormal.
	Priority func(*http.Request) shed.Priority

	// Tenant says whose request this is. Under overload, the tenants of one
	// priority then share the slots fairly, so one that floods the service slows
	// and loses only its own requests. Their turns are kept in the Shedder's
	// queue. Like Priority, it must be cheap and trust no client's claim. An
	// empty key is refused with 400. Nil means that all are one tenant.
	Tenant KeyFunc

	// Skip exempts a request, which then takes no slot. Use it for health
	// checks, and for streams that stay open. Nil means that none is exempt.
	Skip func(*http.Request) bool

	// RetryAfter is the shortest wait that a refusal asks for. Each asks for
	// a random one up to four times as long, so that the clients do not all
	// come back together. Zero means 1 s.
	RetryAfter time.Duration

	// ErrorWriter writes refusals. Nil means [WriteProblem].
	ErrorWriter ErrorWriter

	// Logger is told, at most once a second, of errors from Tenant that the
	// client may not see. Nil means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

// errNotServed tells the Shedder that a request was no part of its throughput.
var errNotServed = errors.New("the handler failed")

// Shed runs each request in one of s's slots. A request that gets none, or
// whose context ends while it waits, never reaches the handler: the answer is
// 503 with the code "overloaded" and a Retry-After, so it is safe to repeat.
// Shed also does the work of [StopRetryStorms].
//
// Under an adaptive limit, time spent reading the body, writing the response or
// on a hijacked connection is the client's: see [shed.Slot].
//
// A request must not meet the same Shedder twice, since it would hold one slot
// and wait for another. Shed panics if s is nil or RetryAfter is negative.
func Shed(s *shed.Shedder, cfg ShedConfig) func(http.Handler) http.Handler {
	if s == nil {
		panic("middleware.Shed: the Shedder is nil; make one with shed.New")
	}
	if cfg.RetryAfter < 0 {
		panic(fmt.Sprintf("middleware.Shed: ShedConfig.RetryAfter is %v; use a positive duration, or 0 for 1s", cfg.RetryAfter))
	}
	cfg.RetryAfter = min(cmp.Or(cfg.RetryAfter, time.Second), math.MaxInt64/4)
	unranked := &admit.Gate{Name: s.Stats().Name, Log: cfg.Logger, Write: cfg.ErrorWriter}
	return func(next http.Handler) http.Handler {
		watched := watchClient(next)
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if cfg.Skip != nil && cfg.Skip(r) {
				relay.Watch(r.Context(), next, w, r)
				return
			}
			req, err := cfg.rank(r)
			if err != nil {
				unranked.Serve(w, r, next, []admit.Charge{{Err: err}}) // which refuses it, as for any key
				return
			}
			err = s.Serve(r.Context(), req, func(ctx context.Context) error {
				if status := relay.Watch(ctx, watched, w, r); status >= 500 || status == 0 && ctx.Err() != nil {
					return errNotServed
				}
				return nil
			})
			if err != nil && !errors.Is(err, errNotServed) {
				refusal.Before(cfg.ErrorWriter, w, r, &Error{
					Status:     http.StatusServiceUnavailable,
					Code:       "overloaded",
					Message:    "The server is overloaded, and did not process the request.",
					RetryAfter: cfg.jitteredWait(),
				})
			}
		})
	}
}

func (cfg *ShedConfig) rank(r *http.Request) (req shed.Request, err error) {
	if cfg.Priority != nil {
		req.Priority = cfg.Priority(r)
	}
	if cfg.Tenant != nil {
		req.Tenant, err = cfg.Tenant.required(r)
	}
	return req, err
}

// jitteredWait is in whole seconds, since rounding up later would all but rule out the shortest.
func (cfg *ShedConfig) jitteredWait() time.Duration {
	least, most := int64((cfg.RetryAfter-1)/time.Second)+1, int64(4*cfg.RetryAfter/time.Second)
	return time.Duration(least+rand.N(max(most-least, 0)+1)) * time.Second
}
