package middleware

import (
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/weir/weir/internal/admit"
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

	// RefusalHooks and ShowKey are as in [RateLimitConfig].
	RefusalHooks []ratelimit.RefusalHook
	ShowKey      bool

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
	gate := &admit.Gate{Name: c.Name(), Log: cfg.Logger, Write: cfg.ErrorWriter, Refusals: refusalHooks("Concurrency", cfg.RefusalHooks)}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if cfg.Skip != nil && cfg.Skip(r) {
				next.ServeHTTP(w, r)
				return
			}
			key, err := cfg.Key(r)
			gate.Serve(w, r, next, []admit.Charge{{Charge: ratelimit.Charge{Key: key, Shadow: cfg.Shadow, MaxWait: cfg.MaxWait}, Cap: c, Err: err, ShowKey: cfg.ShowKey}})
		})
	}
}
