package policy_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
)

const ann, bob = "Account: ann", "Account: bob"

func TestNarrowRuleWithACapSharesTheBroaderQuota(t *testing.T) {
	for name, broad := range map[string]string{"limits": "limits: 3/day", "a plan": "plan: twin", "the caller's plan": "plan: auto"} {
		for _, narrow := range []string{"concurrency: 1", "concurrency: 1, key: global"} {
			t.Run(name+" under "+narrow, func(t *testing.T) {
				g := newRig(t, rules("/: {limits: 99/day}", "/v1/: {key: account, "+broad+"}", "POST /v1/export: {"+narrow+"}")+plans)
				const plan = "Plan: twin"
				g.want([]int{200}, "/v1/other", ann, plan)
				release := g.hold("POST /v1/export", ann, plan)
				g.want([]int{429, 429, 429}, "POST /v1/export", ann, plan)
				release()
				g.want([]int{200, 429}, "POST /v1/export", ann, plan)
				g.want([]int{429}, "/v1/other", ann, plan)
				g.want([]int{200}, "POST /v1/export", bob, plan)
				g.want([]int{400}, "POST /v1/export", plan)
			})
		}
	}
}

func TestNarrowRuleWithLimitsSharesTheBroaderCap(t *testing.T) {
	for _, narrow := range []string{"limits: 1/day", "plan: twin", "plan: auto", "limits: unlimited"} {
		g := newRig(t, rules("/: {key: account, limits: 1/day, concurrency: 1}", "/a: {"+narrow+"}", "/free: {concurrency: unlimited, limits: 9/day}")+plans)
		release := g.hold("/", ann)
		g.want([]int{429}, "/a", ann, "Plan: twin")
		g.want([]int{200}, "/free", ann)
		release()
		g.want([]int{200}, "/a", ann, "Plan: twin")
	}
}

func TestNarrowRuleKeepsEachFieldThatItDoesNotName(t *testing.T) {
	g := newRig(t, rules("/: {key: account, limits: 10/day, cost: 2}", "/own: {limits: 4/day}", "/dear/: {cost: 5}", "/dear/cap: {concurrency: 9}", "/ip: {key: ip}"))
	g.want([]int{200, 200, 429}, "/own", ann)
	g.want([]int{200}, "/own", bob)
	g.want([]int{200}, "/dear/cap", ann)
	g.want([]int{200, 200, 429}, "/", ann)
	g.want([]int{200, 200, 200, 200, 200, 429}, "/ip")

	g = newRig(t, rules("/: {limits: 9/day, on_outage: refuse}", "/a: {limits: 9/day}", "/b: {on_outage: allow}"), withDownStore)
	g.want([]int{503}, "/a")
	g.want([]int{200}, "/b")
}

func TestKillSwitchCoversNarrowerRulesButNotExemptions(t *testing.T) {
	g := newRig(t, rules("/: {limits: 2/day}", "/v1/: {kill: true, retry_after: 7s}", "/v1/a: {limits: 9/day}", "/v1/ready: {kill: false}",
		"/v1/on: {kill: false, cost: 2}", "/v1/healthz: {limits: unlimited}"))
	if w := g.send("/v1/a"); w.Code != 503 || w.Header().Get("Retry-After") != "7" {
		t.Errorf("got %d %v, want 503 for 7 s", w.Code, w.Header())
	}
	g.want([]int{503}, "/v1/ready")
	g.want([]int{200, 429}, "/v1/on")
	g.want([]int{200}, "/v1/healthz")
}

func TestLoginAndHealthCheckNeedNoAccountForAKeptCap(t *testing.T) {
	g := newRig(t, rules("/: {key: account, plan: auto, also: {key: account, limits: 9/s}}", "/login: {key: ip, limits: 1/day, also: []}", "/healthz: {limits: unlimited}")+plans,
		func(c *policy.Config) {
			c.Keys["account"] = func(*http.Request) (string, error) { return "", &middleware.Error{Status: 401} }
		})
	g.want([]int{401}, "/")
	g.want([]int{200, 429}, "/login")
	g.want([]int{200, 200}, "/healthz")
}

func TestPathKeepsTheQuotaOfItsOwnSubtree(t *testing.T) {
	g := newRig(t, rules("/: {limits: 9/day}", "/v1/: {limits: 7/day}", "POST /v1: {concurrency: 1}", "GET /v1/{$}: {concurrency: 1}"))
	g.wantLimit("7", "POST /v1")
	g.wantLimit("7", "GET /v1/")
}

func TestNothingIsKeptOfAShadowRuleOrAnotherHost(t *testing.T) {
	g := newRig(t, rules("/: {limits: 3/day}", "/try/: {limits: 1/day, cost: 0, shadow: true}", "/try/a: {concurrency: 1}", "/seen: {concurrency: 1, shadow: true}",
		"a.test/: {limits: 9/day}"))
	g.want([]int{200}, "/seen")
	g.want([]int{200, 200, 429}, "/try/a")
}

// Adding a rule that names only a cap leaves every request the limits that it had.
func TestAddingACapAnywhereChangesNoRequestsLimits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(of ...string) string { return of[random.IntN(len(of))] }
	route := func() (path string) {
		for i := range random.IntN(3) {
			path += "/" + pick("a", "b", fmt.Sprintf("{w%d}", i))
		}
		return pick("", "", "GET ", "HEAD ", "POST ") + path + pick("/", "/", "/a", "/{z}")
	}
	compared := 0
	for range 300 {
		lines := []string{"/: {limits: 1000000/s}"}
		for i := range 3 {
			lines = append(lines, fmt.Sprintf("%q: {limits: %d/s}", route(), 1000+i))
		}
		with := save(t, "", rules(append(lines, fmt.Sprintf("%q: {concurrency: 5}", route()))...))
		if _, err := policy.Load(with, quiet()); err != nil {
			continue // two of the routes conflict
		}
		before, after := newRig(t, rules(lines...)), newRigAt(t, with)
		for range 20 {
			line := pick("GET ", "HEAD ", "POST ") + pick("/a", "/b", "/c") + pick("/a", "/b", "/c") + pick("/a", "/b", "/c") + pick("", "/a")
			if was, is := before.send(line).Header().Get("X-RateLimit-Limit"), after.send(line).Header().Get("X-RateLimit-Limit"); was != is {
				t.Fatalf("%s had the limit %q, and has %q under\n%s", line, was, is, contents(t, with))
			}
			compared++
		}
	}
	if compared < 1000 {
		t.Errorf("only %d requests were compared", compared)
	}
}

func TestLoadLogsWhatARuleKeepsOnce(t *testing.T) {
	text := rules("/: {limits: 9/s}", "/same: {limits: 1/s}", "/off: {kill: true}", "/v1/: {key: account, limits: 10/day}", "POST /v1/export: {concurrency: 1}")
	g := newRig(t, text)
	g.reload(text + "  /v1/new: {cost: 2}\n")
	log := g.logged()
	if strings.Count(log, "narrower rule") != 2 || !strings.Contains(log, `rule="POST /v1/export" broader_rule=/v1/ keeps="key, limits"`) || !strings.Contains(log, "rule=/v1/new") {
		t.Errorf("got the log %q, want one line for each of the two narrower rules", log)
	}
}

func TestRuleThatKeepsNothingOrChangesNothingIsAProblem(t *testing.T) {
	for _, rule := range []string{"/a: {}", "/a: {key: ip, on_outage: local}", "/a: {shadow: true, cost: 2}", "a.test/: {cost: 2}"} {
		wantProblem(t, program(), rules("/: {limits: 5/s}", rule), "the rule has no limits")
	}
	wantProblem(t, program(), rules("/: {limits: 5/s}", "/a: {cost: 6}"), `rules["/a"].cost: a cost of 6 can never pass`)
	wantProblem(t, program(), rules("/: {limits: 9/s, cost: 6}", "/a: {also: {key: ip, limits: 5/s}}"), `rules["/a"]: a cost of 6 can never pass…a lower cost of its own`)
	wantProblem(t, program(), rules("/: {limts: 5/s}", "/a: {cost: 2}"), "unknown field")
}

// Each of these rules could once be written with no thought of the other.
func TestCostAndLimitsOfTwoRulesAreNotJoinedIfNothingWouldPass(t *testing.T) {
	const plans = "plans: {small: {limits: 2/day}, slots: {concurrency: 1}}"
	for _, pair := range [][]string{
		{"/: {limits: 90/day, cost: 6}", "/a: {limits: 2/day}"},
		{"/: {limits: 90/day, cost: 6}", "/a: {plan: small}"},
		{"/: {limits: 2/day}", "/a: {plan: slots, cost: 6}"},
		{"/: {limits: 2/day}", "/a: {concurrency: 1, cost: 6}"},
		{"/: {plan: small}", "/a: {kill: false, cost: 6}"},
	} {
		newRig(t, rules(pair...)+plans).want([]int{200, 200, 429}, "/a")
	}
}
