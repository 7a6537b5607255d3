package main

import (
	"net/http"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/ratelimit/shed"
)

// routes puts the wrappers in the order that docs/wrapper-order.md explains.
func (a *app) routes() http.Handler {
	r := chi.NewRouter()

	// Probes and scrapes must get through an overload, so nothing limits them.
	r.Get("/healthz", a.health.Live)
	r.Get("/readyz", a.health.Ready)
	r.Handle("/metrics", promhttp.Handler())

	r.Route("/v1", func(r chi.Router) {
		r.Use(middleware.Deadline(15*time.Second, middleware.DeadlineConfig{}))
		r.Use(middleware.RateLimit(a.limiter, middleware.RateLimitConfig{Key: a.byIP, RefusalHooks: []ratelimit.RefusalHook{a.console.ObserveRefusal}}))
		r.Use(middleware.Shed(a.shedder, middleware.ShedConfig{Priority: paymentsFirst}))
		if a.policy != nil {
			r.Use(a.policy.Wrap)
		}
		once := middleware.Idempotency(a.runner, middleware.IdempotencyConfig{
			Scope:       byAccount,
			Required:    true,
			Fingerprint: middleware.FingerprintJSON,
		})

		payments := payments{a.ledger}
		r.Get("/ping", ping)
		r.Get("/payments", payments.count)
		r.With(once).Post("/payments", payments.create)
	})
	return r
}

func paymentsFirst(r *http.Request) shed.Priority {
	if r.Method == http.MethodPost {
		return shed.PriorityHigh
	}
	return shed.PriorityNormal
}

// byAccount stands in for authentication: it takes any bearer token for an
// account of its own. A real API checks the token, and returns its account's id.
func byAccount(r *http.Request) (string, error) {
	switch words := strings.Fields(r.Header.Get("Authorization")); {
	case len(words) == 0:
		return "guest", nil
	case len(words) == 2 && strings.EqualFold(words[0], "Bearer"):
		return "account:" + words[1], nil
	}
	return "", &middleware.Error{
		Status:  http.StatusUnauthorized,
		Code:    "invalid_token",
		Message: `Send "Authorization: Bearer TOKEN", or no Authorization to be a guest.`,
	}
}
