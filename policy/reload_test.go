package policy_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
	"github.com/weir/weir/store/redisstore"
)

func onRedis(t *testing.T, addr string) func(*policy.Config) {
	client := redis.NewClient(&redis.Options{Addr: addr})
	st, err := redisstore.New(client, redisstore.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = st.Close(); _ = client.Close() })
	return on(st)
}

func on(st store.Limiter) func(*policy.Config) {
	return func(c *policy.Config) { c.Name, c.Store = "api", st }
}

// onEveryStore gives test the change that puts a Policy on the store, as one more replica.
func onEveryStore(t *testing.T, test func(*testing.T, func(*policy.Config))) {
	for name, open := range map[string]func(*testing.T) func(*policy.Config){
		"memory":    func(*testing.T) func(*policy.Config) { return on(memstore.New(memstore.Config{})) },
		"miniredis": func(t *testing.T) func(*policy.Config) { return onRedis(t, miniredis.RunT(t).Addr()) },
		"redis":     func(t *testing.T) func(*policy.Config) { return onRedis(t, redistest.Start(t).Addr) },
		"postgres":  func(t *testing.T) func(*policy.Config) { return on(pgtest.New(t).Store(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			onStore := open(t)
			test(t, func(c *policy.Config) {
				onStore(c)
				c.LimitHooks = append(c.LimitHooks, func(_ context.Context, e ratelimit.Event) {
					if e.Degraded {
						t.Errorf("%s was decided without the store: %v", e.Name, e.StoreErr)
					}
				})
			})
		})
	}
}

func TestUnchangedLimitsAndSlotsKeepTheirState(t *testing.T) {
	onEveryStore(t, func(t *testing.T, on func(*policy.Config)) {
		g := newRig(t, rules("/same/{id}: {limits: 2/day}", "/beside: {limits: [2/day, 9/h]}", "/changed: {limits: 1/day}", "/raised: {limits: 1/day}",
			"/slots: {concurrency: 1}", "/plan: {plan: twin}", "/shadow: {limits: 1/day, shadow: true}")+plans, on)
		for _, line := range []string{"/same/1", "/beside", "/changed", "/raised", "/plan", "/shadow"} {
			g.want([]int{200}, line)
		}
		release := g.hold("/slots")

		g.reload(plans + rules("/shadow: {limits: 1/day}", "/moved: {plan: TWIN}", "/slots: {concurrency: 2, on_outage: refuse}",
			"/changed: {limits: 2/week}", "/raised: {limits: 2/day}", "/beside: {limits: [8/h, 2 per 24 hours]}", "/same/{name}: {limits: 2/day, key: IP, on_outage: allow}"))
		g.want([]int{200, 429}, "/same/1")
		g.want([]int{200, 429}, "/beside")
		g.want([]int{200, 429}, "/raised")
		g.want([]int{200, 200, 429}, "/changed")
		g.want([]int{200, 200, 429}, "/moved")
		g.want([]int{429}, "/shadow")
		g.hold("/slots")
		g.want([]int{429}, "/slots")
		release()
		g.want([]int{200}, "/slots")
	})
}

func TestReloadInAnOutageGrantsNothing(t *testing.T) {
	g := newRig(t, rules("/: {limits: [1/day, 9/h]}"), withDownStore)
	g.want([]int{200}, "/")
	g.reload(rules("/: {limits: [1/day, 8/h]}"))
	g.want([]int{429}, "/")
}

func TestCleanReloadRemovesAndSaysSo(t *testing.T) {
	g := newRig(t, rules("/a: {limits: 1/day}", "/b: {plan: auto}")+plans)
	g.reload(rules("/b: {plan: auto}") + "plans: {pro: {limits: 5/day}}")
	g.wantLimit("", "/a")
	g.want([]int{503}, "/b", "Plan: free")
	if log := g.logged(); !strings.Contains(log, "removed_rules=[/a]") {
		t.Errorf("got the log %q, want the removed rule in it", log)
	}
	g.reload("version: 1\nrules: {}")
	g.wantLimit("", "/b", "Plan: pro")
}

func TestMalformedBlockKeepsItsLastGoodValue(t *testing.T) {
	g := newRig(t, rules("/bad: {limits: 1/day}", "/good: {limits: 2/day}", "/gone: {limits: 7/day}", "/plan: {plan: auto}", "/fixed: {plan: pro}")+plans)
	g.outcomes()
	problems := g.reloadBroken(rules("/bad: {limits: 50/day, shadwo: true}", "/good: {limits: 20/day}", "/new: {limits: 30/day}",
		"/newbad: {limits: lots}", "/plan: {plan: auto}", "/fixed: {plan: gold}") +
		"plans: {free: {limits: 9/fortnight}, twin: {limits: 40/day}, gold: {limits: -1/s}}")
	if len(problems) != 4 {
		t.Errorf("got the problems %v, want 4", problems)
	}
	for line, limit := range map[string]string{"/bad": "1", "/good": "20", "/new": "30", "/newbad": "", "/gone": "7", "/fixed": "100"} {
		g.wantLimit(limit, line)
	}
	for plan, limit := range map[string]string{"free": "3", "twin": "40", "pro": "100"} {
		g.wantLimit(limit, "/plan", "Plan: "+plan)
	}
	if e := g.events[0]; e.Outcome != policy.OutcomePartlyLoaded || e.Problems != 4 || e.Err == nil || e.Name != "policy" {
		t.Errorf("got the event %+v", e)
	}
	g.want([]int{503}, "/plan", "Plan: gold")
}

func TestSlipsOfTheHandWeakenNothing(t *testing.T) {
	const good = `version: 1
plans:
  free:
    limits: 10/day
rules:
  /: {limits: 1000/day}
  POST /export:
    plan: free
    cost: 10
`
	for name, edit := range map[string][2]string{
		"field one level out":    {"    cost", "  cost"},
		"field two levels out":   {"    cost", "cost"},
		"field misspelt":         {"cost", "cots"},
		"field twice":            {"cost: 10", "cost: 10\n    Cost: 1"},
		"value missing":          {"cost: 10", "cost:"},
		"rule twice":             {"cost: 10", "cost: 10\n  post /export: {limits: unlimited}"},
		"rule emptied":           {"    plan: free\n    cost: 10\n", ""},
		"rule one level out":     {"  POST", "POST"},
		"method misspelt":        {"POST", "PSOT"},
		"slash missing":          {"/export", "export"},
		"route in chi's syntax":  {"/export", "/export/*"},
		"route that conflicts":   {"  POST", "  /{any}: {limits: 9/s}\n  POST /: {limits: unlimited}\n  POST"},
		"section misspelt":       {"rules", "ruls"},
		"plans section misspelt": {"plans", "plan"},
		"plan renamed":           {"  free:", "  basic:"},
		"plan emptied":           {"    limits: 10/day\n", ""},
		"no limits in the list":  {"10/day", "[]"},
		"thousands in a list":    {"10/day", "[1,000/day]"},
		"section twice":          {"cost: 10\n", "cost: 10\nrules: {}\n"},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, good)
			g.reloadBroken(strings.Replace(good, edit[0], edit[1], 1))
			g.want([]int{200, 429}, "POST /export")
			g.wantLimit("1000", "/a/b")
		})
	}
}

func TestNewRuleThatConflictsWithAKeptOneWaits(t *testing.T) {
	g := newRig(t, rules("/login: {limits: 1/day}"))
	problems := g.reloadBroken(rules("POST /: {limits: 9/day}", "/other: {limits: lots}"))
	if len(problems) != 2 || !strings.Contains(problems[0].Message, `"/login", which stays`) {
		t.Errorf("got the problems %v, want the conflict first", problems)
	}
	g.wantLimit("1", "POST /login")
	g.reload(rules("POST /: {limits: 9/day}"))
	g.wantLimit("9", "POST /login")
}

func TestNewExemptionWaitsForTheNewRuleBelowIt(t *testing.T) {
	g := newRig(t, rules("/v1/: {limits: 7/day}"))
	g.reloadBroken(rules("/v1/: {limits: 8/day}", "/v1/public/: {limits: unlimited}", "POST /v1/public/login: {limts: 1/day}",
		"/v1/docs/: {limits: unlimited}", "/: {limits: 9/day}"))
	for line, limit := range map[string]string{"POST /v1/public/login": "8", "/v1/docs/a": "", "/other": "9"} {
		g.wantLimit(limit, line)
	}
}

func TestUnusableFileChangesNothing(t *testing.T) {
	g := newRig(t, rules("/: {limits: 7/day}"))
	g.outcomes()
	other := rules("/: {limits: 9/day}")
	for _, text := range []string{
		"", " \n", "# nothing\n", "---\n", "\x00\x00\x00\x00", "[]", other + "  /a: [", other + "---\n" + other,
		strings.Replace(other, "1", "2", 1), strings.TrimPrefix(other, "version: 1"), other + strings.Repeat("#", 1<<20),
	} {
		g.reloadBroken(text)
		if got := g.outcomes(); !slices.Equal(got, []policy.Outcome{policy.OutcomeNotLoaded}) {
			t.Errorf("%.40q: got the events %v", text, got)
		}
	}
	for _, text := range []string{"version: 1\n", "version: 1\nrules:\n"} {
		g.reloadBroken(text)
	}
	if err := os.Remove(g.path); err != nil {
		t.Fatal(err)
	}
	if err := g.Reload(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want fs.ErrNotExist", err)
	}
	g.wantLimit("7", "/")
}

func TestFileCutAnywhereChangesNothingIfItsVersionIsLastOrItIsJSON(t *testing.T) {
	for _, text := range []string{
		"rules:\n  /a: {limits: 5/day}\n  /b:\n    limits: 7/day\nversion: 1",
		`{"version": 1, "rules": {"/a": {"limits": "5/day"}, "/b": {"limits": "7/day"}}}`,
	} {
		g := newRig(t, text)
		for n := range len(text) {
			g.reloadBroken(text[:n])
			g.wantLimit("7", "/b")
		}
	}
}

// The versions have no plan in common, and each rule's cost is its plan's whole
// allowance: half of one with half of the other would answer 503 or name another limit.
func TestNoRequestSeesHalfAPolicy(t *testing.T) {
	version := func(n int) string {
		return rules(fmt.Sprintf("/: {key: account, plan: p%d, cost: %[1]d}", n)) + fmt.Sprintf("plans: {p%d: {limits: %[1]d/day}}", n)
	}
	// The key's function reloads, between the choice of the rule and that of the plan.
	var g *rig
	var writing sync.Mutex
	var n atomic.Int64
	g = newRig(t, version(5), func(c *policy.Config) {
		c.Keys["account"] = func(*http.Request) (string, error) {
			writing.Lock()
			defer writing.Unlock()
			i := n.Add(1)
			return fmt.Sprint(i), errors.Join(os.WriteFile(g.path, []byte(version(5+int(i))), 0o600), g.Reload())
		}
	})
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for range 25 {
				if w := g.send("/"); w.Code != 200 || w.Header().Get("X-RateLimit-Remaining") != "0" {
					t.Errorf("got %d %v, want 200 with nothing remaining", w.Code, w.Header())
				}
			}
		})
	}
	callers.Wait()
}

func TestReloadingForEverLeaksNothing(t *testing.T) {
	g := newRig(t, rules("/: {limits: 1/s}"), func(c *policy.Config) {
		c.Hooks, c.LimitHooks, c.Logger = nil, nil, slog.New(slog.DiscardHandler)
	})
	// Names never repeat, and are long enough for one that is kept to show.
	churn := func(from, to int) (heap int64, goroutines int) {
		for i := from; i < to; i++ {
			route := fmt.Sprintf("/%0480d", i)
			g.reload(rules(route+": {plan: auto}", fmt.Sprintf("/: {limits: %d/s, concurrency: 5}", i+1)) +
				fmt.Sprintf("plans: {p%d: {limits: unlimited, concurrency: 1}}\ntargets: {t%[1]d: {}}", i))
			g.want([]int{200}, route, fmt.Sprintf("Plan: p%d", i))
		}
		var m runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc), runtime.NumGoroutine()
	}
	heap, goroutines := churn(0, 100)
	heapAfter, goroutinesAfter := churn(100, 500)
	if heapAfter-heap > 150_000 || goroutinesAfter > goroutines {
		t.Errorf("400 reloads added %d bytes and %d goroutines", heapAfter-heap, goroutinesAfter-goroutines)
	}
	runtime.KeepAlive(g)
}

func TestBlocksKeptOverProblemsAreBounded(t *testing.T) {
	many := func(prefix string) (text string) {
		for i := range 600 {
			text += fmt.Sprintf("  %s%d: {concurrency: 1}\n", prefix, i)
		}
		return "version: 1\nplans:\n" + text
	}
	g := newRig(t, many("a"))
	save(t, g.path, many("b")+"typo: 1")
	e, _ := errors.AsType[*policy.Error](g.Reload())
	if e == nil || len(e.Problems) != 100 || e.Omitted != 101 || !strings.HasSuffix(e.Error(), "and 101 more problems") {
		t.Errorf("got %.300v, want the typo and 200 plans that do not fit", e)
	}
}
