package middleware

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/internal/admit"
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

	// Also lists more charges, such as an organisation's beside its user's.
	// A request makes all of them or none, and the headers show the tightest. The
	// fields below apply to each. Nil means none.
	Also []Charge

	// Skip exempts a request, which is not counted and gets no headers.
	// [IsPreflight] is one. Nil means that none is exempt.
	Skip func(*http.Request) bool

	// CountStatus says whether a response with this status keeps its charge. If
	// not, the charge is refunded when the handler returns. A handler that panics,
	// or writes nothing once its context has ended, keeps it. Nil means that all do.
	CountStatus func(status int) bool

	// HandlerReportsCost lets the handler replace the charge by calling
	// [ReportCost], which overrides CountStatus. Under either, the headers show the
	// first charge, and a PerRequest limit keeps it. False ignores those calls.
	HandlerReportsCost bool

	// MaxWait delays a request for up to this long instead of refusing it. One
	// that would need longer is refused at once. The wait uses up the server's
	// WriteTimeout. Zero means no delay.
	MaxWait time.Duration

	// Shadow counts requests and tells the limiter's hooks, but never refuses or
	// delays one and sets no header. False enforces the limit.
	Shadow bool

	// Headers is the style of the rate-limit fields. Zero means X-RateLimit.
	Headers headers.Style

	// ErrorWriter writes refusals. Nil means [WriteProblem].
	ErrorWriter ErrorWriter

	// RefusalHooks are told of each 429, with its key. [ratelimit.LogRefusals] is one.
	RefusalHooks []ratelimit.RefusalHook

	// ShowKey tells those hooks that the key is no credential, so that logs and
	// pages may show it whole. False masks all but IP addresses.
	ShowKey bool

	// Logger is told, at most once a second, of errors that the client may not
	// see. Nil means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

// A Charge is a further allowance that [RateLimit] spends. Key, Cost and ShowKey
// are as in [RateLimitConfig].
type Charge struct {
	Limiter *ratelimit.Limiter
	Key     KeyFunc
	Cost    func(*http.Request) (int64, error)
	ShowKey bool

	// Skip exempts a request from this charge alone, such as that of a user with
	// no organisation. Nil means that none is exempt.
	Skip func(*http.Request) bool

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
// A refusal is 429 with the code "rate_limited" and a Retry-After. Where no wait
// can help, as at a count of 0 or for "cost_too_high", it has X-Should-Retry: false
// instead. A request whose limits could not be checked gets 503, "limit_unavailable",
// or 504 if its own deadline passed. An [*Error] from LimitsFor is sent as it is.
//
// In the IETF fields, a limit with no Name goes by the limiter's, followed by its
// position if there are several.
//
// Wrappers can be stacked, best with the same Headers: the client sees the tightest
// limit, and on a 429 the one that refused. A request that an inner wrapper refuses
// has still been charged by the outer ones, unless it found no slot at a
// [Concurrency]. To charge several keys all or none, use Also.
//
// RateLimit panics if a Limiter is nil or MaxWait is negative.
func RateLimit(limiter *ratelimit.Limiter, cfg RateLimitConfig) func(http.Handler) http.Handler {
	gate := cfg.gate("RateLimit", limiter)
	list := append([]Charge{{Limiter: limiter, Key: cfg.Key, Cost: cfg.Cost, ShowKey: cfg.ShowKey}}, cfg.Also...)
	if slices.ContainsFunc(list, func(c Charge) bool { return c.Limiter == nil }) {
		panic("middleware.RateLimit: a charge in RateLimitConfig.Also has no Limiter; make one with ratelimit.New")
	}
	for i := range list {
		if list[i].Key == nil {
			list[i].Key = ByIP(IPConfig{Logger: cfg.Logger})
		}
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if cfg.Skip != nil && cfg.Skip(r) {
				next.ServeHTTP(w, r)
				return
			}
			charges, n := make([]admit.Charge, 1), 0 // one stays on the stack
			if len(list) > 1 {
				charges = make([]admit.Charge, len(list))
			}
			for i := range list {
				if from := &list[i]; from.Skip == nil || !from.Skip(r) {
					cfg.price(&charges[n], from, r)
					n++
				}
			}
			gate.Serve(w, r, next, charges[:n])
		})
	}
}

// price works out in c what r spends.
func (cfg *RateLimitConfig) price(c *admit.Charge, from *Charge, r *http.Request) {
	c.Limiter, c.ShowKey, c.Shadow, c.MaxWait, c.Counts = from.Limiter, from.ShowKey, cfg.Shadow, cfg.MaxWait, cfg.CountStatus
	if c.Key, c.Err = from.Key(r); c.Key != "" && c.Err == nil && from.Cost != nil {
		c.Cost, c.Err = from.Cost(r)
		c.Free = true
	}
}

func (cfg *RateLimitConfig) gate(caller string, limiter *ratelimit.Limiter) *admit.Gate {
	if limiter == nil {
		panic("middleware." + caller + ": the Limiter is nil; make one with ratelimit.New")
	}
	if cfg.MaxWait < 0 {
		panic(fmt.Sprintf("middleware.%s: RateLimitConfig.MaxWait is %v; use a positive duration, or 0 for no delay", caller, cfg.MaxWait))
	}
	return &admit.Gate{
		Name: limiter.Name(), Log: cfg.Logger, Fields: headers.Writer{Style: cfg.Headers}, Write: cfg.ErrorWriter, ReportsCost: cfg.HandlerReportsCost,
		Refusals: refusalHooks(caller, cfg.RefusalHooks),
	}
}

func refusalHooks(caller string, hooks []ratelimit.RefusalHook) []ratelimit.RefusalHook {
	if slices.ContainsFunc(hooks, func(h ratelimit.RefusalHook) bool { return h == nil }) {
		panic("middleware." + caller + ": RefusalHooks holds a nil hook; leave it out")
	}
	return slices.Clone(hooks)
}

// IsPreflight reports whether r is a CORS preflight, which a browser sends by
// itself and with no credentials. It is meant for a Skip field. Any client can
// send such a request, so the handler behind must do no work for OPTIONS.
func IsPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.Header.Get("Origin") != "" && r.Header.Get("Access-Control-Request-Method") != ""
}

// ReportCost gives a request's true cost, such as the tokens that a model used,
// to each wrapper around it that has HandlerReportsCost set. They settle at the
// last cost reported when the handler returns or panics, even if the client has
// gone. So a streaming handler can report its total as it goes.
//
// ctx is the request's context, or one derived from it. ReportCost returns false,
// and does nothing, if the cost is negative or no wrapper is waiting for it.
func ReportCost(ctx context.Context, cost int64) bool { return admit.ReportCost(ctx, cost) }

// A DecisionWriter answers as [RateLimit] would, for a handler that asks a
// limiter itself. It takes what the limiter returned and sets the headers. Then
// it either reports true, or writes the refusal and reports false. Of the
// decisions from [ratelimit.AllowAll], give it the [ratelimit.Tightest].
type DecisionWriter func(w http.ResponseWriter, r *http.Request, d ratelimit.Decision, err error) (proceed bool)

// NewDecisionWriter returns the writer of limiter's decisions. Of cfg it uses
// Headers, Shadow, ErrorWriter, RefusalHooks, ShowKey and Logger.
// It panics if limiter is nil.
func NewDecisionWriter(limiter *ratelimit.Limiter, cfg RateLimitConfig) DecisionWriter {
	gate := cfg.gate("NewDecisionWriter", limiter)
	return func(w http.ResponseWriter, r *http.Request, d ratelimit.Decision, err error) bool {
		return gate.Answer(w, r, &admit.Charge{Charge: ratelimit.Charge{Limiter: limiter, Free: true, Shadow: cfg.Shadow}, Err: err, ShowKey: cfg.ShowKey}, d)
	}
}
