package policy_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

const plans = `
plans:
  free: {limits: 3/day, concurrency: 1}
  pro: {limits: 100/day}
  twin: {limits: 3/day}
`

// hold starts a request that stays in its handler until the result is called.
func (g *rig) hold(line string, headers ...string) (release func()) {
	g.t.Helper()
	entered, leave, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	w := httptest.NewRecorder()
	go func() {
		defer close(done)
		g.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { close(entered); <-leave })).ServeHTTP(w, request(line, headers...))
	}()
	select {
	case <-entered:
	case <-done:
		g.t.Fatalf("%s: got %d, want it to reach the handler", line, w.Code)
	}
	release = sync.OnceFunc(func() { close(leave); <-done })
	g.t.Cleanup(release)
	return release
}

func TestEachRuleHasItsOwnAllowance(t *testing.T) {
	g := newRig(t, rules("/a: {limits: 2/day}", "/b: {limits: [2/day, 1/h]}"))
	g.want([]int{200, 200, 429}, "/a")
	g.want([]int{200, 429}, "/b")
	g.wantLimit("", "/c")
}

func TestExemptionNeedsNoKey(t *testing.T) {
	g := newRig(t, rules("/: {limits: 0/day}", "/healthz: {key: account, limits: unlimited}"))
	g.want([]int{200}, "/healthz")
	g.want([]int{429}, "/healthz/../a")
}

func TestKeys(t *testing.T) {
	g := newRig(t, rules(
		"/header: {limits: 1/day, key: 'header:x-api-key'}",
		"/first: {limits: 1/day, key: {first_of: [{header: X-Api-Key}, ip]}}",
		"/join: {limits: 1/day, key: {join: [account, 'header:X-Api-Key']}}",
		"/global: {limits: 1/day, key: global}",
		"/slots: {concurrency: 1, key: account}"))
	g.want([]int{400}, "/header")
	g.want([]int{200, 429}, "/header", "X-Api-Key: a")
	g.want([]int{200}, "/header", "X-Api-Key: b")
	g.want([]int{200, 429}, "/first", "X-Api-Key: 192.0.2.1")
	g.want([]int{200, 429}, "/first")
	g.want([]int{200, 429}, "/join", "X-Api-Key: a", "Account: a")
	g.want([]int{200}, "/join", "X-Api-Key: a", "Account: b")
	g.want([]int{200, 429}, "/global")
	g.want([]int{400}, "/slots")
}

func TestProgramReplacesTheIPKey(t *testing.T) {
	g := newRig(t, rules("/: {limits: 1/day}"), func(c *policy.Config) { c.Keys["IP"] = middleware.ByHeader("Real") })
	g.want([]int{200, 429}, "/", "Real: a")
	g.want([]int{200}, "/", "Real: b")
}

func TestEmptyKeyIsRefused(t *testing.T) {
	g := newRig(t, rules("/: {limits: 9/day, key: nobody}"), func(c *policy.Config) {
		c.Keys["nobody"] = func(*http.Request) (string, error) { return "", nil }
	})
	g.want([]int{400}, "/")
}

func TestCosts(t *testing.T) {
	g := newRig(t, rules("/fixed: {limits: 10/day, cost: 4}", "/tokens: {limits: 10/day, cost: tokens}"))
	g.want([]int{200, 200, 429}, "/fixed")
	g.want([]int{200, 429}, "/tokens", "Prompt: 123456")
	g.want([]int{200}, "/tokens", "Prompt: 1234")
}

func TestHandlerReportsCost(t *testing.T) {
	g := newRig(t, rules("/: {limits: 10/day, concurrency: 1}"), func(c *policy.Config) { c.HandlerReportsCost = true })
	g.handler = g.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { middleware.ReportCost(r.Context(), 5) }))
	g.want([]int{200, 200, 429}, "/")
}

func TestPlanIsSharedByItsRulesAndNoOthers(t *testing.T) {
	g := newRig(t, rules(
		"/a: {key: account, plan: auto}", "/b: {key: account, plan: free, cost: 2}", "/twin: {key: account, plan: twin}",
		"/ip: {plan: free}", "/try: {key: account, plan: free, shadow: true}")+plans)
	const account = "Account: 192.0.2.1"
	g.want([]int{200, 200, 200, 200}, "/try", account)
	g.want([]int{200}, "/b", account)
	g.want([]int{200, 429}, "/a", account, "Plan: Free")
	g.wantLimit("100", "/a", account, "Plan: pro")
	g.want([]int{200, 200, 200, 429}, "/twin", account)
	g.want([]int{200, 200, 200, 429}, "/ip")
}

func TestOddSpellingSpendsASharedPlanOnce(t *testing.T) {
	g := newRig(t, rules("/v1/: {plan: free}", "/v1/search: {plan: free, cost: 2}")+plans)
	g.want([]int{200}, "/v1/search/")
	g.want([]int{200, 429}, "/v1/other")
}

func TestOddSpellingTakesASlotOfEachRule(t *testing.T) {
	g := newRig(t, rules("/v1/: {limits: 9/day, concurrency: 1}", "/v1/search: {limits: 9/day, concurrency: 1}"))
	release := g.hold("/v1/search/")
	g.want([]int{429}, "/v1/search")
	g.want([]int{429}, "/v1/other")
	release()
	g.want([]int{200}, "/v1/search/")
}

func TestUnknownPlanNeverAdmits(t *testing.T) {
	g := newRig(t, rules("/: {plan: auto}")+plans)
	g.outcomes()
	for _, name := range []string{"gold", "", "auto"} {
		if w := g.send("/", "Plan: "+name); w.Code != 503 || !strings.Contains(w.Body.String(), `"unknown_plan"`) {
			t.Errorf("plan %q: got %d %s, want 503 unknown_plan", name, w.Code, w.Body)
		}
	}
	if got, want := g.outcomes(), slices.Repeat([]policy.Outcome{policy.OutcomeUnknownPlan}, 3); !slices.Equal(got, want) {
		t.Errorf("got the events %v, want %v", got, want)
	}
	if log := g.logged(); strings.Count(log, "\n") != 1 || !strings.Contains(log, "gold") {
		t.Errorf("got the log %q, want one line that names the plan", log)
	}
}

func TestPlanFunctionsErrorRefuses(t *testing.T) {
	for status, err := range map[int]error{500: errors.New("secret"), 401: &middleware.Error{Status: 401, Code: "who"}} {
		g := newRig(t, rules("/: {plan: auto}")+plans, func(c *policy.Config) {
			c.Plan = func(*http.Request) (string, error) { return "pro", err }
		})
		if w := g.send("/"); w.Code != status || strings.Contains(w.Body.String(), "secret") {
			t.Errorf("%v: got %d %s, want %d without the error's text", err, w.Code, w.Body, status)
		}
	}
}

func TestPlanCapsConcurrency(t *testing.T) {
	g := newRig(t, rules("/: {key: account, plan: auto}")+plans)
	release := g.hold("/", "Account: a", "Plan: free")
	g.want([]int{429}, "/", "Account: a", "Plan: free")
	g.want([]int{200}, "/", "Account: b", "Plan: free")
	release()
	g.want([]int{200}, "/", "Account: a", "Plan: free")
}

func TestShadowRuleReportsAndLeavesTheBroaderRuleInForce(t *testing.T) {
	g := newRig(t, rules("/: {limits: 3/day}", "/try/: {limits: 1/day, concurrency: 0, shadow: true}", "/try/not: {limits: 9/day}"))
	g.want([]int{200, 200, 200, 429}, "/try/a")
	var shadow []ratelimit.Outcome
	for _, e := range g.decided {
		if e.Shadow != (e.Name == "policy /try/") {
			t.Errorf("got Shadow %t for %q", e.Shadow, e.Name)
		} else if e.Shadow {
			shadow = append(shadow, e.Outcome)
		}
	}
	if want := []ratelimit.Outcome{"allowed", "refused", "refused", "refused"}; !slices.Equal(shadow, want) {
		t.Errorf("got the shadow decisions %v, want %v", shadow, want)
	}
	g.charged()
	g.send("/try/not")
	if got := g.charged(); !slices.Equal(got, []string{"/try/not"}) {
		t.Errorf("got %q, want the narrower rule alone", got)
	}
}

func TestKillSwitch(t *testing.T) {
	g := newRig(t, rules("/: {limits: 1/day}", "/a: {kill: true, retry_after: 1500ms}", "/b: {kill: true, shadow: true, limits: 1/s}"))
	g.outcomes()
	for line, wait := range map[string]string{"/a": "2", "//a/": "2", "/b": "60"} {
		if w := g.send(line); w.Code != 503 || w.Header().Get("Retry-After") != wait || !strings.Contains(w.Body.String(), `"route_disabled"`) {
			t.Errorf("%s: got %d %v %s, want 503 route_disabled after %s", line, w.Code, w.Header(), w.Body, wait)
		}
	}
	if got, want := g.outcomes(), slices.Repeat([]policy.Outcome{policy.OutcomeKilled}, 3); !slices.Equal(got, want) {
		t.Errorf("got the events %v, want %v", got, want)
	}
	// A switch that is off hands its route back, and what it refused was not charged.
	g.reload(rules("/: {limits: 1/day}", "/a: {kill: false}"))
	g.want([]int{200, 429}, "/a")
}

func TestSkip(t *testing.T) {
	g := newRig(t, rules("/: {kill: true}"), func(c *policy.Config) { c.Skip = middleware.IsPreflight })
	g.want([]int{200}, "OPTIONS /", "Origin: a", "Access-Control-Request-Method: POST")
	g.want([]int{503}, "OPTIONS /")
}

// A downStore fails every decision, and has no slots.
type downStore struct{ store.Limiter }

func (downStore) Take(context.Context, store.TakeRequest) (store.TakeResult, error) {
	return store.TakeResult{}, errors.New("down")
}

func withDownStore(c *policy.Config) {
	c.Name, c.Store = "api", downStore{memstore.New(memstore.Config{})}
}

func TestOutagePolicyOfEachRule(t *testing.T) {
	g := newRig(t, rules("/local: {limits: 1/day}", "/allow: {limits: 1/day, on_outage: allow}", "/refuse: {limits: 1/day, on_outage: refuse}",
		"/v1/: {plan: p, on_outage: allow}", "/v1/pay: {plan: p, on_outage: refuse}")+"plans: {p: {limits: 9/s}}", withDownStore)
	g.want([]int{200, 429}, "/local")
	g.want([]int{200, 200}, "/allow")
	g.want([]int{503}, "/refuse")
	g.want([]int{503}, "/v1/pay/")
}

func TestErrorWriterHooksAndHeadersReachEveryPart(t *testing.T) {
	var codes, capped []string
	g := newRig(t, rules("/limit: {limits: 0/s}", "/cap: {concurrency: 0}", "/kill: {kill: true}", "/plan: {plan: auto}",
		"/key: {key: account, limits: 1/s}", "GET  /ok/{id}: {limits: 1/day, concurrency: 1}")+plans, func(c *policy.Config) {
		c.Name, c.Headers = "api", headers.StyleDraft11
		c.ErrorWriter = func(_ http.ResponseWriter, _ *http.Request, e *middleware.Error) { codes = append(codes, e.Code) }
		c.CapHooks = []ratelimit.CapHook{func(_ context.Context, e ratelimit.CapEvent) { capped = append(capped, e.Name+" "+e.Outcome.String()) }}
	})
	for _, line := range []string{"/limit", "/cap", "/kill", "/plan", "/key"} {
		g.send(line)
	}
	if want := []string{"rate_limited", "concurrency_limited", "route_disabled", "unknown_plan", "missing_key"}; !slices.Equal(codes, want) {
		t.Errorf("the writer got %q, want %q", codes, want)
	}
	if got := g.send("/ok/1").Header().Get("RateLimit-Policy"); got != `"api";q=1;w=86400` {
		t.Errorf("got RateLimit-Policy %q", got)
	}
	if want := []string{"api /cap refused", "api GET /ok/{id} allowed", "api GET /ok/{id} released"}; !slices.Equal(capped, want) {
		t.Errorf("the cap's hook got %q, want %q", capped, want)
	}
	if got, want := g.charged(), []string{"/limit", "GET /ok/{id}"}; !slices.Equal(got, want) {
		t.Errorf("the limiter's hook got %q, want %q", got, want)
	}
}

func TestTwoPoliciesStack(t *testing.T) {
	outer, inner := newRig(t, rules("/: {limits: 3/day, concurrency: 1}")), newRig(t, rules("/a: {limits: 1/day, concurrency: 1}"))
	outer.handler = outer.Wrap(inner.handler)
	outer.want([]int{200, 429}, "/a")
	outer.want([]int{200, 429}, "/b")
}

func TestShutdownReturnsSlots(t *testing.T) {
	shared := memstore.New(memstore.Config{})
	replica := func() *rig {
		return newRig(t, rules("/: {concurrency: 1}"), func(c *policy.Config) { c.Name, c.Store = "api", shared })
	}
	a, b := replica(), replica()
	a.hold("/")
	b.want([]int{429}, "/")
	if err := a.Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}
	b.want([]int{200}, "/")
}

func TestBadConfigNamesTheField(t *testing.T) {
	key := middleware.Global()
	for want, cfg := range map[string]policy.Config{
		"Config.Name is required":    {Store: memstore.New(memstore.Config{})},
		"Config.Store holds a nil":   {Name: "a", Store: (*memstore.Store)(nil)},
		"Config.Timeout is negative": {Timeout: -1},
		"nil hook":                   {CapHooks: []ratelimit.CapHook{nil}},
		`Config.Keys["a"] is nil`:    {Keys: map[string]middleware.KeyFunc{"a": nil}},
		`Config.Keys has "a" twice`:  {Keys: map[string]middleware.KeyFunc{"a": key, "A": key}},
		`has the name "a b"`:         {Keys: map[string]middleware.KeyFunc{"a b": key}},
	} {
		if _, err := policy.Load(save(t, "", rules("/: {limits: 1/s}")), cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
