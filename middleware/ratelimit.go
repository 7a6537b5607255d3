package middleware

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/internal/refusal"
	"github.com/weir/weir/internal/reqstate"
	"github.com/weir/weir/ratelimit"
)

// RateLimitConfig configures [RateLimit]. The zero value limits by client IP.
type RateLimitConfig struct {
	// Key says whose allowance a request spends. An empty key is refused with
	// 400. Nil means ByIP(IPConfig{}).
	Key KeyFunc

	// Cost says how much a request spends. Its errors are treated as a
	// KeyFunc's are. Nil means 1.
	Cost func(*http.Request) (int64, error)

	// Skip exempts a request, which is not counted and gets no headers.
	// [IsPreflight] is one. Nil means that none is exempt.
	Skip func(*http.Request) bool

	// CountStatus says whether a response with this status keeps its charge. If
	// not, the charge is refunded when the handler returns. A handler that panics,
	// or writes nothing once its context has ended, keeps it. Nil means that all do.
	CountStatus func(status int) bool

	// HandlerReportsCost lets the handler replace the charge by calling
	// [ReportCost], which overrides CountStatus. False ignores those calls.
	HandlerReportsCost bool

	// MaxWait delays a request for up to this long instead of refusing it. One
	// that would need longer is refused at once. Zero means no delay.
	MaxWait time.Duration

	// Shadow counts requests and tells the limiter's hooks, but never refuses or
	// delays one and sets no header. False enforces the limit.
	Shadow bool

	// Headers is the style of the rate-limit fields. Zero means X-RateLimit.
	Headers headers.Style

	// ErrorWriter writes refusals. Nil means [WriteProblem].
	ErrorWriter ErrorWriter

	// Logger is told, at most once a second, of errors that the client may not
	// see. Nil means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

// LimitByIP limits each client IP address, counting in this process. It trusts
// no proxy; behind one, use [RateLimit] with [ByIP]. It panics if there is no
// limit or one is invalid.
func LimitByIP(limits ...ratelimit.Limit) func(http.Handler) http.Handler {
	limiter, err := ratelimit.New(ratelimit.Config{Limits: limits})
	if err != nil {
		panic(fmt.Sprintf("middleware.LimitByIP: %v", err))
	}
	return RateLimit(limiter, RateLimitConfig{})
}

// RateLimit asks limiter about each request, and tells the client what is left.
// A refusal is 429 with the code "rate_limited" and a Retry-After.
//
// Wrappers can be stacked: the client sees the tightest limit, and on a 429 the
// one that refused. A request that an inner wrapper refuses has still been
// charged by the outer ones.
//
// RateLimit panics if limiter is nil or MaxWait is negative.
func RateLimit(limiter *ratelimit.Limiter, cfg RateLimitConfig) func(http.Handler) http.Handler {
	g := newRateGate("RateLimit", limiter, cfg)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.serve(next, w, r) })
	}
}

// IsPreflight reports whether r is a CORS preflight, which a browser sends by
// itself and with no credentials. It is meant for a Skip field. Any client can
// send such a request, so the handler behind must do no work for OPTIONS.
func IsPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.Header.Get("Origin") != "" && r.Header.Get("Access-Control-Request-Method") != ""
}

// A rateGate is one RateLimit wrapper.
type rateGate struct {
	RateLimitConfig
	limiter *ratelimit.Limiter
	faults  *faultLog
	fields  headers.Writer
	limited *refusal.Prepared // the default 429, made once because a flood is all 429s
}

func newRateGate(caller string, limiter *ratelimit.Limiter, cfg RateLimitConfig) *rateGate {
	if limiter == nil {
		panic("middleware." + caller + ": the Limiter is nil; make one with ratelimit.New")
	}
	if cfg.MaxWait < 0 {
		panic(fmt.Sprintf("middleware.%s: RateLimitConfig.MaxWait is %v; use a positive duration, or 0 for no delay", caller, cfg.MaxWait))
	}
	if cfg.Key == nil {
		cfg.Key = ByIP(IPConfig{Logger: cfg.Logger})
	}
	return &rateGate{
		RateLimitConfig: cfg, limiter: limiter, limited: refusal.Prepare(*rateLimited(0)),
		faults: &faultLog{log: cfg.Logger, name: limiter.Name()}, fields: headers.Writer{Style: cfg.Headers},
	}
}

func (g *rateGate) serve(next http.Handler, w http.ResponseWriter, r *http.Request) {
	if g.Skip != nil && g.Skip(r) {
		next.ServeHTTP(w, r)
		return
	}
	var d ratelimit.Decision
	cost := int64(1)
	key, err := g.Key.required(r)
	if err == nil && g.Cost != nil {
		cost, err = g.Cost(r)
	}
	switch {
	case err != nil:
	case g.Shadow:
		d, err = g.limiter.AllowN(reqstate.WithShadow(r.Context()), key, cost)
	case g.MaxWait > 0:
		d, err = g.wait(r.Context(), key, cost)
	default:
		d, err = g.limiter.AllowN(r.Context(), key, cost)
	}
	switch {
	case !g.answer(w, r, &d, cost, err):
	case d.Allowed && (g.CountStatus != nil || g.HandlerReportsCost):
		g.serveAndSettle(next, w, r, d)
	default:
		next.ServeHTTP(w, r)
	}
}

func (g *rateGate) wait(ctx context.Context, key string, cost int64) (ratelimit.Decision, error) {
	bounded, cancel := context.WithTimeout(ctx, g.MaxWait)
	defer cancel()
	d, err := g.limiter.WaitN(bounded, key, cost)
	if errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, ratelimit.ErrDeadline) && bounded.Err() != nil && ctx.Err() == nil {
		// MaxWait ran out before this request had a decision to be answered with.
		return g.limiter.AllowN(ctx, key, cost)
	}
	return d, err
}
