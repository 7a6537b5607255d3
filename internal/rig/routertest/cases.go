package routertest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/ratelimit/shed"
)

const (
	user = "/users/1"
	key  = "Idempotency-Key"
)

var quiet = slog.New(slog.DiscardHandler)

func cases() map[string]func(*rig) {
	table := map[string]func(*rig){
		"a refusal stops the chain and is logged":        refusalStopsTheChain,
		"ByRoute gives the framework's route":            byRouteGivesTheRoute,
		"a request with no route keeps its 404":          noRouteKeepsIts404,
		"keys and scopes read what authentication saved": keysReadAuthentication,
		"ByIP ignores forwarded addresses":               byIPIgnoresForwarding,
		"a stream arrives as it is written":              streamArrivesAsWritten,
		"a handler can hijack":                           handlerCanHijack,
		"a panic frees what the request held":            panicFreesEverything,
		"a handler that gives up gets 504":               lateHandlerGets504,
		"a handler reports its cost":                     handlerReportsCost,
		"a policy file applies":                          policyApplies,
		"a wrapper from elsewhere works":                 foreignWrappersWork,
	}
	for way, answer := range map[string]func(Call, int){
		"a bare status": Call.Status,
		"a body":        func(c Call, status int) { c.JSON(status, "no") },
		"an error":      func(c Call, status int) { c.Fail(status, errors.New("no")) },
	} {
		table["a decline by "+way+" is replayed"] = func(r *rig) { declineIsReplayed(r, answer) }
		table["a failure by "+way+" runs again"] = func(r *rig) { failureRunsAgain(r, answer) }
		table["a login failed by "+way+" is counted"] = func(r *rig) { failedLoginsAreCounted(r, answer) }
	}
	return table
}

func ok(c Call) { c.JSON(http.StatusOK, "ok") }

func limit(n int64, cfg middleware.RateLimitConfig) Wrapper {
	cfg.Logger = quiet
	return middleware.RateLimit(must(ratelimit.New(ratelimit.Config{Limits: []ratelimit.Limit{ratelimit.PerDay(n)}})), cfg)
}

func (r *rig) once() Wrapper {
	runner := must(idempotency.New(idempotency.Config{Logger: quiet}))
	return middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: r.Account, Logger: quiet})
}

// all is every wrapper, in the documented order, with room for one request at a time.
func (r *rig) all() []Wrapper {
	return []Wrapper{
		middleware.Deadline(time.Hour, middleware.DeadlineConfig{}),
		middleware.Shed(must(shed.New(shed.Config{Limit: 1, MaxWaiters: -1})), middleware.ShedConfig{Tenant: r.Account}),
		limit(100, middleware.RateLimitConfig{CountStatus: func(int) bool { return true }}),
		middleware.Concurrency(must(ratelimit.NewCap(ratelimit.CapConfig{Max: 1})), middleware.ConcurrencyConfig{}),
		r.once(),
	}
}

func declineIsReplayed(r *rig, answer func(Call, int)) {
	r.serve(func(c Call) {
		c.Writer().Header().Set("X-Decline", string(must(io.ReadAll(c.Request().Body))))
		answer(c, http.StatusPaymentRequired)
	}, r.all()...)
	first, second := r.want(402, user, key, "k"), r.want(402, user, key, "k")
	if second.body != first.body || second.Get("Content-Type") != first.Get("Content-Type") ||
		second.Get("X-Decline") != "order" || second.Get("Idempotent-Replayed") != "true" {
		r.Errorf("got %v, want a replay of %v", second, first)
	}
	r.want(422, "/users/2", key, "k")
	r.wantRuns(1)
}

func failureRunsAgain(r *rig, answer func(Call, int)) {
	r.serve(func(c Call) { answer(c, http.StatusBadGateway) }, r.once())
	r.want(502, user, key, "k")
	r.want(502, user, key, "k")
	r.wantRuns(2)
}

func failedLoginsAreCounted(r *rig, answer func(Call, int)) {
	r.serve(func(c Call) {
		if c.Request().Header.Get("Password") != "right" {
			answer(c, http.StatusUnauthorized)
		}
	}, limit(2, middleware.RateLimitConfig{CountStatus: func(status int) bool { return status == http.StatusUnauthorized }}))
	for range 3 {
		r.want(200, user, "Password", "right")
	}
	r.want(401, user)
	r.want(401, user)
	r.want(429, user)
}

func refusalStopsTheChain(r *rig) {
	r.start(App{Handle: ok, Everywhere: []Wrapper{limit(1, middleware.RateLimitConfig{})}, OnRoute: r.all()})
	if got := r.want(200, user).Get("X-Ratelimit-Remaining"); got != "0" {
		r.Errorf("got %q remaining, want the tighter limit's 0", got)
	}
	got := r.want(429, user)
	if got.Get("Retry-After") == "" || got.Get("Weir-Not-Processed") != "true" || strings.Count(got.body, "\n") != 1 || !strings.Contains(got.body, "rate_limited") {
		r.Errorf("got %v, want Weir's refusal alone", got)
	}
	r.wantRuns(1)
}

func byRouteGivesTheRoute(r *rig) {
	keys := make(chan string, 2)
	r.serve(ok, limit(1, middleware.RateLimitConfig{Key: func(req *http.Request) (string, error) {
		route, err := middleware.ByRoute()(req)
		keys <- route + " " + req.PathValue("id")
		return route, err
	}}))
	r.want(200, user)
	r.want(429, "/users/2")
	if first, second := <-keys, <-keys; first != r.Route+" 1" || second != r.Route+" 2" {
		r.Errorf("got the routes and parameters %q and %q, want %s with 1 and 2", first, second, r.Route)
	}
}

func noRouteKeepsIts404(r *rig) {
	r.start(App{Handle: ok})
	plain := r.want(404, "/none")
	r.start(App{Handle: ok, Everywhere: []Wrapper{limit(1, middleware.RateLimitConfig{CountStatus: func(status int) bool { return status == 404 }})}})
	r.want(200, user)
	if got := r.want(404, "/none"); got.body != plain.body {
		r.Errorf("got %q, want the framework's own %q", got.body, plain.body)
	}
	r.want(429, "/other")
}

func keysReadAuthentication(r *rig) {
	r.serve(func(c Call) { c.JSON(http.StatusCreated, c.Request().Header.Get("X-Account")) },
		limit(1, middleware.RateLimitConfig{Key: r.Account}), r.once())
	r.want(201, user, key, "k")
	if got := r.want(201, user, key, "k", "X-Account", "bob"); !strings.Contains(got.body, "bob") {
		r.Errorf("bob got %q", got.body)
	}
	r.want(429, user)
	r.want(400, user, "X-Account", "")
}

func byIPIgnoresForwarding(r *rig) {
	r.serve(ok, limit(1, middleware.RateLimitConfig{}))
	r.want(200, user, "X-Forwarded-For", "203.0.113.1", "X-Real-Ip", "203.0.113.1")
	r.want(429, user, "X-Forwarded-For", "203.0.113.2", "X-Real-Ip", "203.0.113.2")
}

func streamArrivesAsWritten(r *rig) {
	more := make(chan bool)
	defer close(more)
	r.serve(func(c Call) {
		first := true
		c.Stream(func(w io.Writer) bool {
			goOn := first || <-more
			first = false
			fmt.Fprint(w, goOn, ";")
			return goOn
		})
	}, r.all()...)
	resp := r.open(user, key, "k")
	defer resp.Body.Close()
	if got := string(must(io.ReadAll(io.LimitReader(resp.Body, 5)))); got != "true;" {
		r.Fatalf("got %q before the stream's end", got)
	}
	more <- false
	must(io.ReadAll(resp.Body))
	<-r.logged
	if got := r.want(200, user, key, "k").body; got != "true;false;" {
		r.Errorf("the replay is %q", got)
	}
	r.wantRuns(1)
}

func handlerCanHijack(r *rig) {
	r.serve(func(c Call) {
		must(io.ReadAll(c.Request().Body))
		conn, _, err := c.Writer().(http.Hijacker).Hijack()
		defer must(conn, err).Close()
		fmt.Fprint(conn, "HTTP/1.1 202 Accepted\r\nConnection: close\r\n\r\nraw")
	}, r.all()...)
	for _, k := range []string{"k", "other"} {
		resp := r.open(user, key, k)
		if body := string(must(io.ReadAll(resp.Body))); resp.StatusCode != http.StatusAccepted || body != "raw" {
			r.Errorf("got %d %q, want the handler's own bytes", resp.StatusCode, body)
		}
		resp.Body.Close()
		<-r.logged
	}
	r.want(410, user, key, "k")
}

func panicFreesEverything(r *rig) {
	r.serve(func(c Call) {
		if attempt, _ := idempotency.AttemptFrom(c.Request().Context()); attempt.Number == 1 {
			c.Writer().Header().Set("X-Half", "done")
			panic("a bug")
		}
		ok(c)
	}, r.all()...)
	r.want(500, user, key, "k")
	r.want(200, user, key, "k")
	r.wantRuns(2)
}

func lateHandlerGets504(r *rig) {
	r.serve(func(c Call) {
		ctx := c.Request().Context()
		<-ctx.Done()
		c.Fail(0, ctx.Err())
	}, middleware.Deadline(time.Millisecond, middleware.DeadlineConfig{}))
	if got := r.want(504, user).body; strings.Count(got, "\n") != 1 || !strings.HasSuffix(got, "}}\n") {
		r.Errorf("got %q, want Weir's answer alone", got)
	}
}

func handlerReportsCost(r *rig) {
	r.serve(func(c Call) { middleware.ReportCost(c.Request().Context(), 10) }, limit(10, middleware.RateLimitConfig{HandlerReportsCost: true}))
	r.want(200, user)
	r.want(429, user)
}

func policyApplies(r *rig) {
	file := filepath.Join(r.TempDir(), "policy.yaml")
	must(0, os.WriteFile(file, []byte("version: 1\nrules:\n  POST /users/{id}: {limits: 1/day, key: account}\n"), 0o600))
	p := must(policy.Load(file, policy.Config{Keys: map[string]middleware.KeyFunc{"account": r.Account}, Logger: quiet}))
	r.start(App{Handle: ok, Everywhere: []Wrapper{p.Wrap}})
	r.want(200, user)
	r.want(429, "/users/2")
	r.want(200, user, "X-Account", "bob")
}

func foreignWrappersWork(r *rig) {
	type tag struct{}
	r.serve(func(c Call) { c.JSON(http.StatusCreated, c.Request().Context().Value(tag{}).(string)) },
		func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				if w.WriteHeader(http.StatusEarlyHints); req.Header.Get("Stop") != "" {
					w.WriteHeader(http.StatusNoContent)
					w.WriteHeader(http.StatusTeapot)
					return
				}
				next.ServeHTTP(w, req.WithContext(context.WithValue(req.Context(), tag{}, "tagged")))
			})
		},
		func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Hour, "") })
	if got := r.want(201, user).body; !strings.Contains(got, "tagged") {
		r.Errorf("got %q, want the wrapper's value", got)
	}
	r.want(204, user, "Stop", "yes")
	r.wantRuns(1)
}
