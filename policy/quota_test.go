package policy_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/redisstore"
)

// passed counts how many of n requests pass.
func (g *rig) passed(n int, line string, headers ...string) (passed int) {
	for range n {
		if g.send(line, headers...).Code == http.StatusOK {
			passed++
		}
	}
	return passed
}

// answerAsAsked has the handler answer with the status in the request's header.
func (g *rig) answerAsAsked() {
	g.handler = g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status, err := strconv.Atoi(r.Header.Get("Status")); err == nil {
			w.WriteHeader(status)
		}
	}))
}

func TestChangeOfPlanKeepsWhatWasUsedOfACalendarQuota(t *testing.T) {
	onEveryStore(t, func(t *testing.T, on func(*policy.Config)) {
		for i, quota := range []string{"%d/month", "[1000/s, %d/month day=15]", "%d/day zone=Asia/Tokyo", "%d/day fixed_window"} {
			for j, beside := range []string{"", "  /named: {key: account, plan: p10}\n"} {
				text := rules("/: {key: account, plan: auto}") + beside + "plans:\n  staff: {limits: unlimited}\n"
				for _, n := range []int{10, 12, 11, 5, 15} {
					text += fmt.Sprintf("  p%d: {limits: "+quota+"}\n", n, n)
				}
				g, account := newRig(t, text, on), fmt.Sprint("Account: ", i, j)
				var got []int
				for _, plan := range []string{"p10", "p12", "p11", "staff", "p5", "p15"} {
					got = append(got, g.passed(16, "/", account, "Plan: "+plan))
				}
				if want := []int{10, 2, 0, 16, 0, 3}; !slices.Equal(got, want) {
					t.Errorf("%s %s: got %v, want %v", quota, beside, got, want)
				}
				if events := len(g.charged()); events != 6*16 {
					t.Errorf("%s %s: the hook heard %d decisions of %d requests", quota, beside, events, 6*16)
				}
			}
		}
	})
}

func TestEditsKeepWhatWasUsedOfAMonth(t *testing.T) {
	onEveryStore(t, func(t *testing.T, on func(*policy.Config)) {
		const plans = "plans: {a: {limits: 6/month}, b: {limits: 7/month}}"
		g := newRig(t, rules("/x: {limits: 4/month}"), on)
		for _, step := range []struct {
			text, path string
			want       int
		}{
			{rules("/x: {limits: 4/month}"), "/x", 4},
			{rules("/x: {limits: 3/month}"), "/x", 0},
			{rules("/x: {plan: a}", "/y: {plan: a}") + plans, "/y", 2},
			{rules("/x: {plan: b}", "/y: {plan: b}") + plans, "/x", 1},
		} {
			g.reload(step.text)
			if got := g.passed(9, step.path); got != step.want {
				t.Errorf("%d passed, want %d, under\n%s", got, step.want, step.text)
			}
		}
	})
}

func TestMonthlyPlanIsSharedByItsRulesAndNoOthers(t *testing.T) {
	g := newRig(t, rules("/: {key: account, limits: 9/s}", "/auto: {plan: auto}", "/a: {plan: a}", "/also: {plan: a}", "/b: {plan: b}")+
		"plans: {a: {limits: 3/month}, b: {limits: 3/month}}")
	g.want([]int{200}, "/auto", ann, "Plan: a")
	g.want([]int{200}, "/a", ann)
	g.want([]int{200, 429}, "/also", ann)
	g.want([]int{429}, "/auto", ann, "Plan: a")
	g.want([]int{200, 200, 200, 429}, "/b", ann)
}

func TestMonthStartsOnItsBillingDayInItsZone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // from 1 January 2000
		g := newRig(t, rules("/: {limits: 1/month day=15 zone=Europe/Berlin}"))
		g.want([]int{200}, "/")
		time.Sleep(time.Until(time.Date(2000, time.January, 14, 22, 59, 59, 0, time.UTC)))
		if w := g.send("/"); w.Code != 429 || w.Header().Get("Retry-After") != "1" {
			t.Errorf("got %d %v, want 429 for a second", w.Code, w.Header())
		}
		time.Sleep(time.Second)
		g.want([]int{200, 429}, "/")
	})
}

func TestSeveralLimitsInOneTextLoadAsAList(t *testing.T) {
	want := describe(t, rules("/: {limits: [50/hour, 2/day], cost: 2}"))
	for _, rule := range []string{
		"/:\n    limits: 50/hour;2/day\n    cost: 2", "/:\n    limits: 50 per hour, 2 per day\n    cost: 2", "/:\n    limits: |\n      50/hour\n      2/day\n    cost: 2",
		"/: {limits: 50/hour, 2/day, cost: 2}", "/: {cost: 2, limits: 50/hour,2/day}", "/: {limits: [50/hour and 2/day], cost: 2}", "/: {limits: [50/hour,2/day], cost: 2}",
	} {
		if got := describe(t, rules(rule)); got != want {
			t.Errorf("%q: got %s, want %s", rule, got, want)
		}
	}
}

func TestLoginCountsOnlyFailuresAndLocksOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, rules("POST /login: {limits: 2/min sliding_log lockout=15m..1h, count_status: [401, 403]}"))
		g.answerAsAsked()
		g.want([]int{200, 200, 200}, "POST /login")
		for _, wait := range []time.Duration{15 * time.Minute, 30 * time.Minute, time.Hour, time.Hour} {
			g.want([]int{401}, "POST /login", "Status: 401")
			g.want([]int{403}, "POST /login", "Status: 403")
			if w := g.send("POST /login"); w.Code != 429 || w.Header().Get("Retry-After") != fmt.Sprint(wait.Seconds()) {
				t.Errorf("got %d %v, want 429 for %v", w.Code, w.Header(), wait)
			}
			time.Sleep(wait)
		}
	})
}

func TestStatusesAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string][]int{
		"401": {401}, "401.0": {401}, "[401,403]": {401, 403}, "401, 403": {401, 403}, "'401; 5XX'": {401, 500}, "4xx": {400, 401, 403, 499},
		"200-400": {200, 400}, "[2xx, 403 – 500]": {200, 403, 499, 500}, "All": {200, 400, 401, 403, 499, 500},
	} {
		g := newRig(t, rules("/: {key: account, limits: 1/day, count_status: "+text+"}"))
		g.answerAsAsked()
		var got []int
		for _, status := range []int{200, 400, 401, 403, 499, 500} {
			account := fmt.Sprint("Account: ", status)
			if g.send("/", account, fmt.Sprint("Status: ", status)); g.send("/", account).Code == 429 {
				got = append(got, status)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s counts %v, want %v", text, got, want)
		}
	}
	for _, text := range []string{"40", "600", "4x", "500-400", "failures", "[]", "[401, '']"} {
		wantProblem(t, program(), rules("/: {limits: 1/s, count_status: "+text+"}"), ".count_status…write statuses such as 401")
	}
}

func TestOddSpellingKeepsASharedChargeIfEitherRuleCountsIt(t *testing.T) {
	g := newRig(t, rules("/v1/: {limits: 2/day, count_status: 200}", "/v1/login: {count_status: 401}"))
	g.answerAsAsked()
	g.want([]int{500, 500, 500}, "/v1/login/", "Status: 500")
	g.want([]int{401}, "/v1/login/", "Status: 401")
	g.want([]int{200, 429}, "/v1/login/")
}

func TestCustomersOverrideReplacesWhatItNamesOfThePlan(t *testing.T) {
	text := rules("/: {key: {first_of: [account, ip]}, plan: auto}") + "plans:\n  pro: {limits: 9/month}\n  free:\n    limits: 2/month\n    concurrency: 1\n"
	g := newRig(t, text)
	const free = "Plan: free"
	g.want([]int{200, 200, 429}, "/", ann, free)
	g.reload(text + "    overrides: {ann: {limits: 4/month}, 007: {concurrency: 0}}")
	release := g.hold("/", ann, free)
	g.want([]int{429}, "/", ann, free)
	release()
	g.want([]int{200, 429}, "/", ann, free)
	g.wantLimit("9", "/", ann, "Plan: pro")
	g.wantLimit("2", "/", "Account: Ann", free)
	g.want([]int{429}, "/", "Account: 007", free)
}

func TestProblemOfAnOverrideHoldsNoKey(t *testing.T) {
	for text, want := range map[string]string{
		"{sk_s3cret: {limts: 1/s}}": `did you mean "limits"`, "{sk_s3cret: {}}": "the override has no limits", "{sk_s3cret: 5/s}": "write a mapping",
		"{sk_s3cret: {limits: 1/s}, sk_s3cret: {limits: 2/s}}": "has this already",
	} {
		_, err := policy.Load(save(t, "", "version: 1\nplans: {a: {limits: 1/s, overrides: "+text+"}}"), program())
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, want %q without the key", text, err, want)
		}
	}
}

func TestRuleChargesUserAndOrganisationAllOrNone(t *testing.T) {
	onEveryStore(t, func(t *testing.T, on func(*policy.Config)) {
		g := newRig(t, rules("/: {key: 'header:User', limits: 3/day, also: [{key: account, plan: auto}]}", "/dear: {cost: 2}")+"plans: {p: {limits: 5/month}}", on)
		const org, plan = "Account: acme", "Plan: p"
		g.wantLimit("3", "/", "User: ann", org, plan)
		g.want([]int{200, 200, 429, 429, 429}, "/", "User: ann", org, plan)
		g.wantLimit("5", "/dear", "User: bob", org, plan)
		g.want([]int{429, 429}, "/", "User: bob", org, plan)
		g.want([]int{200, 429}, "/", "User: bob", "Account: other", plan)
		g.want([]int{400}, "/", "User: eve", plan)
	})
}

func TestFurtherChargeOnTheSameKeyCountsApart(t *testing.T) {
	g := newRig(t, rules("/: {limits: 4/day, also: {key: ip, limits: 2/day, count_status: 401}}"))
	g.answerAsAsked()
	g.want([]int{401}, "/", "Status: 401")
	g.want([]int{200, 200, 200, 429}, "/")
}

func TestProblemsOfAFurtherCharge(t *testing.T) {
	for also, want := range map[string]string{
		"[{limits: 1/s}]": ".also[0]: a further charge needs a key", "{key: ip}": "needs a key, and limits", "[account]": "write a charge such as",
		"{key: ip, plan: fre}": `.also.plan: unknown plan`, "{key: ip, limits: 1/s, shadow: true}": `unknown field "shadow"`,
		"{key: ip, limits: 1/s, cost: 2}": "a cost of 2 can never pass", "[{}, {}, {}, {}, {}]": "more than 4", "": "the value is missing",
	} {
		wantProblem(t, program(), rules("/: {limits: 9/s, also: "+also+"}")+plans, want)
	}
}

func TestRequestThatFindsNoSlotSpendsNoQuota(t *testing.T) {
	onEveryStore(t, func(t *testing.T, on func(*policy.Config)) {
		g := newRig(t, rules("/: {key: account, plan: auto, also: {key: ip, limits: 3/day per_request}}")+
			"plans: {p: {limits: [3/day fixed_window, 3/h sliding_log], concurrency: 1}}", on)
		release := g.hold("/", ann, "Plan: p")
		g.want([]int{429, 429, 429, 429}, "/", ann, "Plan: p")
		release()
		g.want([]int{200, 200, 429}, "/", ann, "Plan: p")
	})
}

func TestShareOfAQuotaIsToldOnceByKeysNameAndValue(t *testing.T) {
	var got []string
	g := newRig(t, rules("/: {key: {first_of: [account, ip]}, plan: auto}", "/try: {limits: 1/month, shadow: true}")+"plans: {p: {limits: 5/day fixed_window}}",
		func(c *policy.Config) {
			c.Shares, c.OnShare = []int{80}, func(_ context.Context, e policy.ShareEvent) {
				got = append(got, fmt.Sprint(e.Rule, " ", e.KeyName, " ", e.Key, " ", e.Percent, " ", e.Limit))
			}
		})
	g.passed(9, "/try", ann, "Plan: p")
	if want := []string{"/ account ann 80 5/day fixed_window"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRefusalHooksHearOfRulePlanAndKey(t *testing.T) {
	var got []string
	g := newRig(t, rules("/: {key: {first_of: [account, 'header:X-Key']}, plan: auto}", "/cap: {key: ip, concurrency: 0}")+"plans: {Free: {limits: 1/month}}",
		func(c *policy.Config) {
			c.ShowKeys = []string{"Account"}
			c.RefusalHooks = []ratelimit.RefusalHook{func(_ context.Context, r ratelimit.Refusal) {
				got = append(got, fmt.Sprint(r.Name, "|", r.Rule, "|", r.Plan, "|", r.KeyName, "|", r.Key, "|", r.Reason(), "|", r.Secret()))
			}}
		})
	g.want([]int{200, 429}, "/", ann, "Plan: free")
	g.want([]int{200, 429}, "/", "X-Key: k", "Plan: free")
	g.want([]int{429}, "/cap", bob, "Plan: free")
	if want := []string{
		"policy|/|Free|account|ann|1/month|false", "policy|/|Free|header:X-Key|k|1/month|true", "policy|/cap||ip|192.0.2.1|0 at once|false",
	}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// A replica that knows no homes counts a plan's day under the plan's name alone.
func TestDayThatWasCountedUnderThePlansNameStillCounts(t *testing.T) {
	onEveryStore(t, func(t *testing.T, on func(*policy.Config)) {
		var cfg policy.Config
		on(&cfg)
		day, err := ratelimit.ParseLimits("5/day fixed_window")
		must(t, err)
		older, err := ratelimit.New(ratelimit.Config{Name: cfg.Name, Store: cfg.Store, Limits: day, Timeout: time.Minute})
		must(t, err)
		const key = "plan p\naccount\nann"
		_, err = older.AllowN(t.Context(), key, 3)
		must(t, err)

		g := newRig(t, rules("/: {key: account, plan: auto}")+"plans: {p: {limits: 5/day fixed_window}}", on)
		g.wantUsage("account", "ann", nil, "[/]p 3+2")
		g.want([]int{200, 200, 429}, "/", ann, "Plan: p")
		if d, err := older.Allow(t.Context(), key); err != nil || d.Allowed {
			t.Errorf("the older replica got %v and %v, want a refusal", d, err)
		}
	})
}

func TestGreedyUserTakesNothingFromColleaguesOnAnyReplica(t *testing.T) {
	onEveryStore(t, func(t *testing.T, on func(*policy.Config)) {
		text := rules("/: {key: 'header:User', limits: 10/month, also: {key: account, plan: p}}") + "plans: {p: {limits: 25/month}}"
		replicas := []*rig{newRig(t, text, on), newRig(t, text, on)}
		var greedy, modest atomic.Int64
		var callers sync.WaitGroup
		for i := range 8 {
			callers.Go(func() { greedy.Add(int64(replicas[i%2].passed(20, "/", "User: greedy", ann))) })
		}
		for i := range 3 {
			callers.Go(func() { modest.Add(int64(replicas[i%2].passed(5, "/", fmt.Sprint("User: ", i), ann))) })
		}
		if callers.Wait(); greedy.Load() != 10 || modest.Load() != 15 {
			t.Errorf("the greedy user got %d and the others %d, want 10 and 15", greedy.Load(), modest.Load())
		}
	})
}

func TestProgramIsAskedForKeyAndPlanOnceARequest(t *testing.T) {
	asked := 0
	answer := func(*http.Request) (string, error) { asked++; return "pro", nil }
	g := newRig(t, rules("/: {key: account, plan: auto}", "/a/: {concurrency: 1}", "/a/b: {plan: auto}")+plans, func(c *policy.Config) { c.Keys["account"], c.Plan = answer, answer })
	if g.want([]int{200}, "/a/b"); asked != 2 {
		t.Errorf("the two functions were called %d times", asked)
	}
}

func TestQuotaOfSeveralKeysHoldsOnACluster(t *testing.T) {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: redistest.StartCluster(t).Addrs()})
	st, err := redisstore.New(client, redisstore.Config{})
	must(t, err)
	t.Cleanup(func() { _ = st.Close(); _ = client.Close() })
	g := newRig(t, rules("/: {key: account, plan: auto, also: {key: ip, limits: 99/month}}")+
		"plans: {free: {limits: 2/day fixed_window}, pro: {limits: 3/day fixed_window}}", on(st))
	for i := range 5 { // their keys fall on different shards
		account := fmt.Sprint("Account: ", i)
		g.want([]int{200, 200, 429}, "/", account, free)
		g.want([]int{200, 429}, "/", account, "Plan: pro")
	}
	g.wantUsage("ip", "192.0.2.1", nil, "[/] 15+84")
	must(t, g.Reset(t.Context(), "account", "0"))
	g.want([]int{200, 200, 429}, "/", "Account: 0", free)
	if slices.ContainsFunc(g.decided, func(e ratelimit.Event) bool { return e.Degraded }) {
		t.Error("a request was decided without the store")
	}
}

func TestReloadThatMovesAQuotaKeepsWhatWasUsed(t *testing.T) {
	for _, quota := range []string{"%d/day fixed_window", "[100/s, %d/7d fixed_window]", "%d/month"} {
		var plans string
		for _, n := range []int{4, 6, 7} {
			plans += fmt.Sprintf("\n  p%d: {limits: "+quota+"}", n, n)
		}
		for _, steps := range [][3]string{
			{"plan: p4", "plan: p6", "plan: p7"},
			{"limits: " + fmt.Sprintf(quota, 4), "plan: p6", "limits: " + fmt.Sprintf(quota, 7)},
		} {
			synctest.Test(t, func(t *testing.T) {
				text := func(step string) string { return rules("/: {key: account, "+step+"}") + "plans:" + plans }
				var shares []int64
				g := newRig(t, text(steps[0]), func(c *policy.Config) {
					c.Shares, c.OnShare = []int{80}, func(_ context.Context, e policy.ShareEvent) { shares = append(shares, e.Limit.Count) }
				})
				var got []int
				for _, step := range steps {
					g.reload(text(step))
					got = append(got, g.passed(9, "/", ann))
				}
				time.Sleep(40 * 24 * time.Hour)
				if got = append(got, g.passed(9, "/", ann)); !slices.Equal(got, []int{4, 2, 1, 7}) || !slices.Equal(shares, []int64{4, 6, 7, 7}) {
					t.Errorf("%s %q: %v passed, and shares of %v were told", quota, steps, got, shares)
				}
			})
		}
	}
}

func TestMonthOfANamedPlanIsKeptWhenTheProgramBeginsToChoose(t *testing.T) {
	const plans = "plans: {free: {limits: 3/month}, pro: {limits: 5/month}}"
	g := newRig(t, rules("/: {key: account, plan: free}")+plans)
	g.want([]int{200, 200, 200}, "/", ann)
	g.reload(rules("/: {key: account, plan: auto}") + plans)
	g.want([]int{429}, "/", ann, free)
	g.want([]int{200, 200, 429}, "/", ann, "Plan: pro")
}

func TestRulesThatLeaveOnePlanForTwoDoNotShareADay(t *testing.T) {
	const plans = "plans: {a: {limits: 2/day fixed_window}, b: {limits: 2/day fixed_window}, c: {limits: 2/day fixed_window}}"
	g := newRig(t, rules("/x: {plan: a}", "/y: {plan: a}")+plans)
	g.reload(rules("/x: {plan: b}", "/y: {plan: c}") + plans)
	g.want([]int{200, 200, 429}, "/x")
	g.want([]int{200, 200, 429}, "/y")
}

func TestHooksHearOneRefusalWhicheverKeyOfAQuotaRefuses(t *testing.T) {
	g := newRig(t, rules("/auto: {key: account, plan: auto}", "/named: {key: account, plan: p}")+"plans: {p: {limits: 2/month}}")
	g.want([]int{200, 200}, "/named", ann)
	g.charged()
	g.want([]int{429}, "/auto", ann, "Plan: p")
	if e := g.decided; len(e) != 1 || e[0].Outcome != ratelimit.OutcomeRefused || e[0].Name != "policy /auto" || e[0].Limit != ratelimit.PerMonth(2) {
		t.Errorf("got the events %+v, want one refusal", e)
	}
}

func TestRequestWithManyChargesIsDecided(t *testing.T) {
	const also = "also: [{key: ip, limits: 2/day}, {key: ip, limits: 3/day}, {key: account, limits: 4/day}, {key: global, limits: 5/day}]"
	var lines []string
	for _, route := range []string{"/", "/a", "example.com/", "example.com/a"} {
		lines = append(lines, route+": {limits: 9/day, "+also+"}")
	}
	newRig(t, rules(lines...)).want([]int{200, 200, 429}, "/b/../a", ann)
}
