package middleware

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/weir/weir/internal/refusal"
	"github.com/weir/weir/internal/reqstate"
	"github.com/weir/weir/ratelimit"
)

// ConcurrencyConfig configures [Concurrency]. The zero value caps by client IP.
type ConcurrencyConfig struct {
	// Key says whose slots a request uses. An empty key is refused with 400. Nil
	// means ByIP(IPConfig{}).
	Key KeyFunc

	// Skip exempts a request, which then takes no slot. Nil means that none is exempt.
	Skip func(*http.Request) bool

	// MaxWait holds a request for up to this long, until a slot is free. Zero
	// means that it is refused at once.
	MaxWait time.Duration

	// Shadow takes slots and tells the Cap's hooks, but never refuses or delays a
	// request. False enforces the cap.
	Shadow bool

	// ErrorWriter writes refusals. Nil means [WriteProblem].
	ErrorWriter ErrorWriter

	// Logger is told, at most once a second, of errors that the client may not
	// see. Nil means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

// Concurrency runs each request in one of its key's slots, which is freed when
// the handler returns or panics. A request that gets none is refused with 429,
// the code "concurrency_limited" and a Retry-After of one second.
//
// Concurrency panics if c is nil or MaxWait is negative.
func Concurrency(c *ratelimit.Cap, cfg ConcurrencyConfig) func(http.Handler) http.Handler {
	if c == nil {
		panic("middleware.Concurrency: the Cap is nil; make one with ratelimit.NewCap")
	}
	if cfg.MaxWait < 0 {
		panic(fmt.Sprintf("middleware.Concurrency: ConcurrencyConfig.MaxWait is %v; use a positive duration, or 0 for no wait", cfg.MaxWait))
	}
	if cfg.Key == nil {
		cfg.Key = ByIP(IPConfig{Logger: cfg.Logger})
	}
	g := &capGate{cfg, c, &faultLog{log: cfg.Logger, name: c.Name()}}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.serve(next, w, r) })
	}
}

// A capGate is one Concurrency wrapper.
type capGate struct {
	ConcurrencyConfig
	cap    *ratelimit.Cap
	faults *faultLog
}

func (g *capGate) serve(next http.Handler, w http.ResponseWriter, r *http.Request) {
	if g.Skip != nil && g.Skip(r) {
		next.ServeHTTP(w, r)
		return
	}
	slot, err := g.acquire(r)
	defer slot.Release()
	var refused *Error
	switch {
	case slot.Allowed:
	case slot.Unavailable():
		refused = limitUnavailable(slot.RetryAfter)
	case slot.RetryAfter > 0:
		refused = &Error{Status: http.StatusTooManyRequests, Code: "concurrency_limited", RetryAfter: slot.RetryAfter,
			Message: fmt.Sprintf("Too many requests at once: the concurrency limit is %d.", slot.Max)}
	case err != nil && !errors.Is(err, ratelimit.ErrCostTooHigh):
		refused = g.faults.public(r, err)
	case !g.Shadow:
		refuseForGood(g.ErrorWriter, w, r, "concurrency_limited", "The concurrency limit is 0, so waiting will not help.")
		return
	}
	if refused != nil && !g.Shadow {
		refusal.Before(g.ErrorWriter, w, r, refused)
		return
	}
	next.ServeHTTP(w, r)
}

func (g *capGate) acquire(r *http.Request) (ratelimit.Slot, error) {
	key, err := g.Key.required(r)
	switch {
	case err != nil:
		return ratelimit.Slot{}, err
	case g.Shadow:
		return g.cap.Acquire(reqstate.WithShadow(r.Context()), key)
	case g.MaxWait == 0:
		return g.cap.Acquire(r.Context(), key)
	}
	bounded, cancel := context.WithTimeout(r.Context(), g.MaxWait)
	defer cancel()
	slot, err := g.cap.Wait(bounded, key)
	if err != nil && slot.RetryAfter == 0 && bounded.Err() != nil && r.Context().Err() == nil {
		return g.cap.Acquire(r.Context(), key) // MaxWait ran out before the key's cap was known
	}
	return slot, err
}
