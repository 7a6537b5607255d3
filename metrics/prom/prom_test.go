package prom_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/metrics/prom"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/ratelimit/shed"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/breaker"
	"github.com/weir/weir/retryclient/retry"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// secret stands in every key, scope, path and unlisted host.
const secret = "s3cret"

var quiet = slog.New(slog.DiscardHandler)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// scrape returns the text that Prometheus would get.
func scrape(m *prom.Metrics) string {
	reg := prometheus.NewPedanticRegistry()
	reg.MustRegister(m)
	var text strings.Builder
	for _, family := range must(reg.Gather()) {
		must(expfmt.MetricFamilyToText(&text, family))
	}
	return text.String()
}

type downStore struct{ store.Limiter }

func (downStore) Take(context.Context, store.TakeRequest) (store.TakeResult, error) {
	return store.TakeResult{}, errors.New("no route to " + secret)
}

func useLimits(ctx context.Context, m *prom.Metrics, st *memstore.Store) {
	cfg := ratelimit.Config{Name: "api", Store: st, Limits: []ratelimit.Limit{ratelimit.PerSecond(1)}, Hooks: []ratelimit.Hook{m.ObserveLimit}, Logger: quiet}
	limiter := must(ratelimit.New(cfg))
	must(limiter.Allow(ctx, secret))
	must((&ratelimit.Charge{Limiter: limiter, Key: secret, Shadow: true}).Allow(ctx))
	must(limiter.Wait(ctx, secret))
	cfg.Name, cfg.Store = "down", downStore{st}
	must(must(ratelimit.New(cfg)).Allow(ctx, secret))
	cfg.Name, cfg.OnOutage = "closed", ratelimit.OutageRefuse
	must(must(ratelimit.New(cfg)).Allow(ctx, secret))
	useQuotas(ctx, m)

	c := must(ratelimit.NewCap(ratelimit.CapConfig{Name: "jobs", Store: st, Max: 1, Hooks: []ratelimit.CapHook{m.ObserveCap}}))
	slot := must(c.Acquire(ctx, secret))
	must(c.Acquire(ctx, secret))
	time.AfterFunc(250*time.Millisecond, func() { slot.Release() })
	second := must(c.Wait(ctx, secret))
	context.AfterFunc(ctx, func() { second.Release() })
	m.ObserveCap(ctx, ratelimit.CapEvent{Name: "jobs", Outcome: ratelimit.OutcomeLapsed})
}

func useQuotas(ctx context.Context, m *prom.Metrics) {
	hooks := []ratelimit.Hook{m.ObserveLimit}
	plan := must(ratelimit.New(ratelimit.Config{
		Name: "plan", Hooks: hooks, Shares: []int{50}, OnShare: m.ObserveShare,
		Limits: []ratelimit.Limit{ratelimit.PerSecond(9), {Name: "daily", Count: 2, Period: 24 * time.Hour, Algorithm: ratelimit.FixedWindow}},
	}))
	login := must(ratelimit.New(ratelimit.Config{Name: "login", Hooks: hooks, Limits: []ratelimit.Limit{{Name: "tries", Count: 1, Period: time.Minute, Lockout: time.Hour}}}))
	for range 3 {
		must(plan.Allow(ctx, secret))
		must(login.Allow(ctx, secret))
	}
	must(ratelimit.AllowAll(ctx, ratelimit.Charge{Limiter: login, Key: "new" + secret}, ratelimit.Charge{Limiter: login, Key: secret}))
	must(0, plan.Block(ctx, "new"+secret, time.Hour))
	must(plan.Allow(ctx, "new"+secret))
}

func useIdempotency(ctx context.Context, m *prom.Metrics, st *memstore.Store) {
	runner := must(idempotency.New(idempotency.Config{Name: "pay", Store: st, Hooks: []idempotency.Hook{m.ObserveIdempotency}}))
	req := idempotency.Request{Scope: secret, Key: secret}
	_, _ = runner.Do(ctx, req, func(context.Context) (string, error) { return "", io.EOF })
	slow := func(context.Context) (string, error) { time.Sleep(500 * time.Millisecond); return secret, nil }
	go func() { must(runner.Do(ctx, req, slow)) }()
	synctest.Wait()
	must(runner.Do(ctx, req, slow))
	m.ObserveIdempotency(ctx, idempotency.Event{Name: "pay", Kind: idempotency.KindResultLost})
	m.ObserveIdempotency(ctx, idempotency.Event{Name: "pay", Kind: idempotency.KindRecordsLost})
}

type statusByHost map[string]int

func (s statusByHost) RoundTrip(r *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: s[r.URL.Host], Header: http.Header{}, Body: http.NoBody, Request: r}, nil
}

// slowThenBroken never answers its first request, gives the second body, and the third 404.
type slowThenBroken struct {
	requests atomic.Int32
	body     io.Reader
}

func (s *slowThenBroken) RoundTrip(r *http.Request) (*http.Response, error) {
	switch s.requests.Add(1) {
	case 1:
		<-r.Context().Done()
		return nil, r.Context().Err()
	case 2:
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Etag": {`"1"`}, "Accept-Ranges": {"bytes"}}, ContentLength: 2, Body: io.NopCloser(s.body)}, nil
	}
	return statusByHost{r.URL.Host: http.StatusNotFound}.RoundTrip(r)
}

func useClient(ctx context.Context, m *prom.Metrics) {
	cfg := retryclient.Config{
		Transport:   statusByHost{"a.test": 500, "b.test": 200, "listed.test": 429, secret + ".test": 503},
		MaxAttempts: 2,
		Breakers:    must(breaker.New(breaker.Config{Failures: 2, Hooks: []breaker.Hook{m.ObserveBreaker}, Logger: quiet})),
		Targets:     []retryclient.Target{{Name: "a", URL: "http://a.test", Fallbacks: []string{"b"}}, {Name: "b", URL: "http://b.test"}},
		LastResort: func(r *http.Request, _ *http.Response, _ error) *http.Response {
			return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Request: r}
		},
		Limiter: must(ratelimit.New(ratelimit.Config{Limits: []ratelimit.Limit{ratelimit.PerMinute(1)}})),
		Hooks:   []retryclient.Hook{m.ObserveClient},
	}
	must(must(retryclient.New(cfg)).Get("http://listed.test/" + secret))
	cfg.Limiter = nil
	for _, host := range []string{"a.test", secret + ".test"} {
		must(must(retryclient.New(cfg)).Get("http://" + host + "/" + secret))
	}

	body := io.MultiReader(strings.NewReader("a"), iotest.ErrReader(io.ErrUnexpectedEOF))
	_, _ = io.ReadAll(must(must(retryclient.New(retryclient.Config{
		Targets: []retryclient.Target{{Name: "files", URL: "http://files.test"}}, Transport: &slowThenBroken{body: body},
		Hedge: retryclient.Hedge{After: time.Second}, Resume: true, Hooks: cfg.Hooks,
	})).Get("http://files.test/" + secret)).Body)

	retrier := must(retry.New(retry.Config{MaxAttempts: 100, Hooks: []retry.Hook{m.ObserveRetry("db")}, Budget: retry.Budget{Reserve: 3}}))
	_, _ = retry.Do(ctx, retrier, func(context.Context) (int, error) { return 0, io.EOF })
}

// useEverything drives the real packages, and returns a scrape made while a slot is held.
func useEverything(t *testing.T) (m *prom.Metrics, text string) {
	synctest.Test(t, func(t *testing.T) {
		ctx, st := t.Context(), memstore.New(memstore.Config{})
		m = prom.New(prom.Config{Targets: []string{"listed.test", "a"}})
		m.WatchStore("memory", st)
		useClient(ctx, m)
		useLimits(ctx, m, st)
		useIdempotency(ctx, m, st)
		for _, outcome := range []policy.Outcome{policy.OutcomeLoaded, policy.OutcomeKilled, policy.OutcomeUnknownPlan} {
			m.ObservePolicy("good", outcome.String())
		}
		m.ObservePolicy("partly", policy.OutcomePartlyLoaded.String())
		m.ObservePolicy("not", policy.OutcomeNotLoaded.String())

		s := must(shed.New(shed.Config{Name: "api", Limit: 1, MaxWaiters: -1, Hooks: []shed.Hook{m.ObserveShed}, Logger: quiet}))
		m.WatchShedder(s)
		m.WatchShedder(s)
		_ = s.Do(ctx, shed.PriorityHigh, func(ctx context.Context) error {
			_ = s.Do(ctx, shed.PriorityLow, nil)
			synctest.Wait()
			text = scrape(m)
			return nil
		})
	})
	return m, text
}

func TestMetricsCountWhatThePackagesDid(t *testing.T) {
	m, text := useEverything(t)
	for want := range strings.Lines(`weir_ratelimit_decisions_total{degraded="false",limiter="api",outcome="allowed",shadow="false"} 2
weir_ratelimit_decisions_total{degraded="false",limiter="api",outcome="refused",shadow="true"} 1
weir_ratelimit_decisions_total{degraded="true",limiter="down",outcome="allowed",shadow="false"} 1
weir_ratelimit_delays_total{limiter="api"} 1
weir_ratelimit_decisions_total{degraded="false",limiter="login",outcome="spared",shadow="false"} 1
weir_limit_refusals_total{limit="1/s",limiter="api",locked_out="false",shadow="true"} 1
weir_limit_refusals_total{limit="daily",limiter="plan",locked_out="false",shadow="false"} 1
weir_limit_refusals_total{limit="tries",limiter="login",locked_out="true",shadow="false"} 3
weir_limit_refusals_total{limit="blocked",limiter="plan",locked_out="true",shadow="false"} 1
weir_limit_refusals_total{limit="unavailable",limiter="closed",locked_out="false",shadow="false"} 1
weir_ratelimit_shares_total{limiter="plan",percent="50"} 1
weir_idempotency_losses_total{lost="records",runner="pay"} 1
weir_store_errors_total{component="ratelimit",name="api"} 0
weir_store_errors_total{component="ratelimit",name="down"} 1
weir_store_call_duration_seconds_count{component="ratelimit",name="down"} 1
weir_cap_decisions_total{cap="jobs",degraded="false",outcome="allowed",shadow="false"} 2
weir_cap_decisions_total{cap="jobs",degraded="false",outcome="refused",shadow="false"} 1
weir_cap_slots{cap="jobs"} 1
weir_cap_wait_seconds_sum{cap="jobs"} 0.25
weir_cap_lapses_total{cap="jobs"} 1
weir_idempotency_requests_total{outcome="completed",runner="pay"} 1
weir_idempotency_requests_total{outcome="failed",runner="pay"} 1
weir_idempotency_requests_total{outcome="replayed",runner="pay"} 1
weir_idempotency_requests_total{outcome="unknown",runner="pay"} 0
weir_idempotency_reruns_total{runner="pay"} 1
weir_idempotency_wait_seconds_sum{runner="pay"} 0.5
weir_idempotency_losses_total{lost="lease",runner="pay"} 0
weir_idempotency_losses_total{lost="result",runner="pay"} 1
weir_memstore_keys{kind="limit",store="memory"} 1
weir_memstore_keys{kind="cap",store="memory"} 1
weir_memstore_keys{kind="record",store="memory"} 1
weir_memstore_slots{store="memory"} 1
weir_shed_requests_total{outcome="admitted",priority="high",shedder="api"} 1
weir_shed_requests_total{outcome="queue_full",priority="low",shedder="api"} 1
weir_shed_limit{shedder="api"} 1
weir_shed_in_flight{shedder="api"} 1
weir_shed_queued{shedder="api"} 0
weir_client_attempts_total{result="5xx",target="a"} 2
weir_client_attempts_total{result="2xx",target="b"} 1
weir_client_attempts_total{result="429",target="listed.test"} 2
weir_client_attempts_total{result="5xx",target="other"} 2
weir_client_hold_seconds_count{target="listed.test"} 1
weir_client_retries_total{target="a"} 1
weir_client_stops_total{reason="attempts_spent",target="a"} 1
weir_client_stops_total{reason="budget_spent",target="db"} 1
weir_client_failovers_total{target="b"} 1
weir_client_hedges_total{target="files"} 1
weir_client_broken_bodies_total{target="files"} 1
weir_client_resumes_total{target="files"} 1
weir_client_last_resorts_total{target="other"} 1
weir_breakers{kind="target",state="open",target="a"} 1
weir_breakers{kind="target",state="open",target="other"} 1
weir_breaker_changes_total{kind="target",state="open",target="a"} 1
weir_policy_events_total{outcome="killed",policy="good"} 1
weir_policy_events_total{outcome="unknown_plan",policy="good"} 1
weir_policy_last_load_successful{policy="good"} 1
weir_policy_last_load_successful{policy="partly"} 0
weir_policy_last_load_successful{policy="not"} 0
`) {
		if !strings.Contains(text, want) {
			series, _, _ := strings.Cut(want, " ")
			t.Errorf("got %q, want %s", regexp.MustCompile(regexp.QuoteMeta(series)+".*").FindString(text), want)
		}
	}
	if strings.Contains(text, `weir_memstore_record_bytes{store="memory"} 0`) {
		t.Error("a stored record counts for no bytes")
	}
	if strings.Contains(text, secret) {
		t.Errorf("a label holds a key or an unlisted host:\n%s", text)
	}
	if problems := must(testutil.CollectAndLint(m)); len(problems) > 0 {
		t.Errorf("names break Prometheus's conventions: %v", problems)
	}
}

func TestDocsAndRulesNameTheMetricsThatExist(t *testing.T) {
	_, text := useEverything(t)
	name := regexp.MustCompile(`weir_[a-z_]+[a-z]`)
	exists := map[string]bool{}
	for _, n := range name.FindAllString(text, -1) {
		exists[n] = true
	}
	for _, file := range []string{"metrics.md", "overload.md", "alerts.yaml", "alerts_test.yaml"} {
		for _, n := range name.FindAllString(string(must(os.ReadFile("../../docs/"+file))), -1) {
			if !exists[n] {
				t.Errorf("docs/%s names %s, which does not exist", file, n)
			}
		}
	}

	page, rules := string(must(os.ReadFile("../../docs/metrics.md"))), string(must(os.ReadFile("../../docs/alerts.yaml")))
	for _, documented := range regexp.MustCompile(`# TYPE (\w+)|alert: (\w+)`).FindAllStringSubmatch(text+rules, -1) {
		if n := documented[1] + documented[2]; !strings.Contains(page, "`"+n+"`") {
			t.Errorf("docs/metrics.md does not describe %s", n)
		}
	}
	// A misspelt label or value makes a rule silent for ever.
	for _, selector := range regexp.MustCompile(`(weir_\w+)\{([^}]+)\}`).FindAllStringSubmatch(rules, -1) {
		for _, matcher := range regexp.MustCompile(`(\w+)=~?"([^"]+)"`).FindAllStringSubmatch(selector[2], -1) {
			for value := range strings.SplitSeq(matcher[2], "|") {
				if !regexp.MustCompile(selector[1] + `\{.*` + matcher[1] + `="` + value + `"`).MatchString(text) {
					t.Errorf("no series of %s has %s=%q", selector[1], matcher[1], value)
				}
			}
		}
	}
}

func TestNamesAreBoundedAndAnyTextIsSafe(t *testing.T) {
	m := prom.New(prom.Config{})
	m.ObservePolicy("\xff\"\n", "killed")
	m.WatchStore("\xff", memstore.New(memstore.Config{}))
	for i := range 1500 {
		m.ObservePolicy(fmt.Sprint("p", i), "killed")
	}
	text := scrape(m)
	if n := strings.Count(text, `outcome="killed"`); n != 1001 || !strings.Contains(text, `{outcome="killed",policy="other"} 501`) {
		t.Errorf("got %d series, want 1,000 names and the other 501 together", n)
	}
}

func TestLimitsOfOneLimiterAreBounded(t *testing.T) {
	m := prom.New(prom.Config{})
	for i := range int64(150) {
		m.ObserveLimit(t.Context(), ratelimit.Event{Name: "api", Outcome: ratelimit.OutcomeRefused, Limit: ratelimit.PerMinute(i)})
	}
	text := scrape(m)
	if n := strings.Count(text, `weir_limit_refusals_total{`); n != 101 || !strings.Contains(text, `limit="other",limiter="api",locked_out="false",shadow="false"} 50`) {
		t.Errorf("got %d series, want 100 limits and the other 50 together", n)
	}
}

func TestBreakerGaugeSurvivesEventsOutOfOrder(t *testing.T) {
	m := prom.New(prom.Config{})
	for _, change := range [][2]breaker.State{{breaker.Open, breaker.HalfOpen}, {breaker.HalfOpen, breaker.Closed}, {breaker.Closed, breaker.Open}} {
		m.ObserveBreaker(t.Context(), breaker.Event{Name: "p", IsProvider: true, From: change[0], To: change[1]})
	}
	if got := regexp.MustCompile(`weir_breakers\{kind="provider".* 0\n`).FindAllString(scrape(m), -1); len(got) != 2 {
		t.Errorf("got %q at zero, want open and half_open", got)
	}
}
