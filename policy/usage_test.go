package policy_test

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

var paidAPI = rules("/: {limits: 9/day}", "/v1/: {key: account, plan: auto}", "/v1/export: {concurrency: 2}", "/v1/search: {cost: 2}",
	"/cap: {key: account, limits: unlimited, concurrency: 5}", "/either: {key: {first_of: ['header:X-Key', account]}, limits: 3/day}",
	"/login: {limits: 1/day lockout=48h}", "/off: {kill: true}", "/healthz: {limits: unlimited}") +
	"plans: {free: {limits: [9/day, 4/month], concurrency: 1}, pro: {limits: 100/month}, staff: {limits: unlimited}}"

const free = "Plan: free"

func (g *rig) wantUsage(name, value string, plans []string, want ...string) {
	g.t.Helper()
	list, err := g.Usage(g.t.Context(), name, value, plans...)
	must(g.t, err)
	var got []string
	for _, u := range list {
		line := fmt.Sprint(u.Rules, u.Plan)
		for _, l := range u.Limits {
			if !l.Limit.IsUnlimited() {
				line += fmt.Sprintf(" %d+%d", l.Used, l.Remaining)
			}
		}
		if u.MaxSlots >= 0 {
			line += fmt.Sprintf(" slots %d/%d", u.Slots, u.MaxSlots)
		}
		if u.LockedOutFor+u.BlockedFor > 0 {
			line += fmt.Sprint(" locked ", u.LockedOutFor.Round(time.Hour).Hours(), "+", u.BlockedFor.Round(time.Hour).Hours())
		}
		got = append(got, line)
	}
	if !slices.Equal(got, want) {
		g.t.Errorf("%s %s:\n got %q\nwant %q", name, value, got, want)
	}
}

func TestUsageHasEachAllowanceOfAKeyAndSpendsNothing(t *testing.T) {
	onEveryStore(t, func(t *testing.T, on func(*policy.Config)) {
		g := newRig(t, paidAPI, on)
		g.send("/v1/search", ann, free)
		g.send("/either", ann)
		g.hold("/v1/export", ann, free)
		for range 2 {
			g.wantUsage("Account", "ann", []string{"FREE"}, "[/v1/ /v1/export /v1/search]free 3+6 3+1 slots 0/1",
				"[/cap] slots 0/5", "[/either] 1+2", "[/v1/export] slots 1/2")
		}
		g.wantUsage("header: x-key", "ann", nil, "[/either] 0+3")
		list, err := g.Usage(t.Context(), "account", "ann")
		if must(t, err); len(list) != 6 || list[1].Plan != "pro" || list[1].Limits[0].Used != 3 {
			t.Errorf("with no plan named, got %+v, want an entry for each", list)
		}
	})
}

func TestBlockHoldsAtEveryRulePlanAndReplica(t *testing.T) {
	onEveryStore(t, func(t *testing.T, on func(*policy.Config)) {
		text := paidAPI + "\n" // and a cap that has no limits above it
		text = strings.Replace(text, "  /: {limits: 9/day}\n", "  /slots: {key: account, concurrency: 1}\n", 1)
		operator, g := newRig(t, text, on), newRig(t, text, on)
		must(t, operator.Block(t.Context(), "account", "ann", time.Hour))
		for _, line := range []string{"/v1/a", "/v1/export", "/cap", "/either", "/slots"} {
			for _, plan := range []string{free, "Plan: pro", "Plan: staff"} {
				g.want([]int{429}, line, ann, plan)
				if got := g.charged(); len(got) != 1 {
					t.Errorf("%s: the hook heard %q, want one decision", line, got)
				}
			}
			g.want([]int{200}, line, bob, free)
			g.charged()
		}
		g.want([]int{200}, "/either", "X-Key: ann")
		must(t, operator.Unblock(t.Context(), "account", "ann"))
		for _, line := range []string{"/v1/a", "/cap", "/either", "/slots"} {
			g.want([]int{200}, line, ann, free)
		}
	})
}

func TestUnblockKeepsUsageAndResetGivesItBack(t *testing.T) {
	onEveryStore(t, func(t *testing.T, on func(*policy.Config)) {
		g := newRig(t, paidAPI, on)
		g.want([]int{200, 429}, "/login")
		g.wantUsage("ip", "192.0.2.1", nil, "[/ /off] 0+9", "[/login] 1+0 locked 48+0")
		must(t, g.Unblock(t.Context(), "ip", "192.0.2.1"))
		g.wantUsage("ip", "192.0.2.1", nil, "[/ /off] 0+9", "[/login] 1+0")

		g.want([]int{200, 200, 429}, "/v1/search", ann, free)
		must(t, g.Block(t.Context(), "account", "ann", time.Hour))
		must(t, g.Reset(t.Context(), "account", "ann"))
		g.want([]int{200, 200, 429}, "/v1/search", ann, free)
	})
}

func TestAnAddressStandsForItsKey(t *testing.T) {
	g := newRig(t, paidAPI)
	for value, peer := range map[string]string{"2001:DB8::1": "[2001:db8::2]:1", "2001:db8:0:1::/64": "[2001:db8:0:1::2]:1", " ::ffff:203.0.113.7": "203.0.113.7:1"} {
		must(t, g.Block(t.Context(), "IP", value, time.Hour))
		w, r := httptest.NewRecorder(), request("/")
		r.RemoteAddr = peer
		if g.handler.ServeHTTP(w, r); w.Code != 429 {
			t.Errorf("%q is blocked, and %s got %d", value, peer, w.Code)
		}
	}
}

func TestBadQueryNamesTheMend(t *testing.T) {
	g, ctx := newRig(t, paidAPI), t.Context()
	usage := func(name, value string, plans ...string) error {
		_, err := g.Usage(ctx, name, value, plans...)
		return err
	}
	explain := func(q policy.Query) error { _, err := g.Explain(ctx, q); return err }
	for want, err := range map[string]error{
		`did you mean "account"?`: g.Reset(ctx, "acount", "ann"), "value is empty": usage("account", ""), `did you mean "free"?`: usage("account", "ann", "fre"),
		"give how long": g.Block(ctx, "account", "ann", 0), "starts with a slash": explain(policy.Query{Path: "v1"}), "a method such as": explain(policy.Query{Method: "A B", Path: "/"}),
	} {
		if !errors.Is(err, policy.ErrBadQuery) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want ErrBadQuery with %q", err, want)
		}
	}
	down := newRig(t, rules("/: {limits: 1/s}"), withDownStore)
	if _, err := down.Usage(ctx, "ip", "192.0.2.1"); err == nil || errors.Is(err, policy.ErrBadQuery) {
		t.Errorf("got %v, want the store's error", err)
	}
}

func TestExplainAgreesWithTheRequestThatFollows(t *testing.T) {
	onEveryStore(t, func(t *testing.T, on func(*policy.Config)) {
		g := newRig(t, paidAPI, on)
		agree := func(paths ...string) {
			t.Helper()
			for _, path := range paths {
				q := policy.Query{Method: "get", Path: path, Key: "ann", Keys: map[string]string{"ip": "192.0.2.1"}, Plan: "free"}
				e, err := g.Explain(t.Context(), q)
				must(t, err)
				w := g.send(path, ann, "X-Key: ann", free)
				if e.Status != w.Code || e.Code != "" && !strings.Contains(w.Body.String(), `"`+e.Code+`"`) || (e.RetryAfter > 0) != (w.Header().Get("Retry-After") != "") {
					t.Errorf("%s: explained as %+v, but got %d %s", path, e, w.Code, w.Body)
				}
			}
		}
		release := g.hold("/v1/a", ann, free)
		agree("/v1/a", "/v1/export")
		release()
		agree("/v1/search", "/v1/search", "/v1/a", "//login", "/login", "/off", "/healthz", "/either", "/cap")
		must(t, g.Block(t.Context(), "account", "ann", time.Hour))
		agree("/cap", "/either")
	})
}

func TestExplainNamesRulesAndWhatItLacks(t *testing.T) {
	g := newRig(t, paidAPI+"\n")
	for _, c := range []struct {
		q    policy.Query
		want string
	}{
		{policy.Query{Path: "/v1/export?x=1", Key: "ann", Plan: "pro"}, "[/v1/export] 200 : /v1/export account 1, /v1/ account 1"},
		{policy.Query{Path: "https://a.test/v1/search", Key: "ann", Plan: "pro"}, "[/v1/search] 200 : /v1/ account 2"},
		{policy.Query{Path: "/v1/a", Key: "ann"}, "[/v1/] 0 plan: "},
		{policy.Query{Path: "/v1/a", Plan: "pro"}, "[/v1/] 0 key: "},
		{policy.Query{Path: "/either", Keys: map[string]string{"account": "ann"}}, "[/either] 200 : /either account 1"},
		{policy.Query{Path: "/healthz"}, "[/healthz] 200 : "},
	} {
		e, err := g.Explain(t.Context(), c.q)
		must(t, err)
		var checks []string
		for _, c := range e.Checks {
			checks = append(checks, fmt.Sprint(c.Rule, " ", c.KeyName, " ", c.Cost))
		}
		if got := fmt.Sprintf("%v %d %s: %s", e.Rules, e.Status, e.Needs, strings.Join(checks, ", ")); got != c.want {
			t.Errorf("%+v: got %q, want %q", c.q, got, c.want)
		}
	}
}

func TestStatusFollowsTheFileAndCanBeReadFromAHook(t *testing.T) {
	var g *rig
	var heard policy.Outcome
	g = newRig(t, paidAPI, func(c *policy.Config) {
		c.ShowKeys = []string{"account"}
		c.Hooks = append(c.Hooks, func(context.Context, policy.Event) {
			if g != nil {
				heard = g.Status().Outcome
			}
		})
	})
	first := g.Status()
	var keys []string
	for _, k := range first.Keys {
		keys = append(keys, fmt.Sprint(k.Name, " ", k.Secret))
	}
	if got := fmt.Sprint(g.Name(), first.Plans, keys, len(first.Rules), len(first.Version)); got != "policy[free pro staff] [account false header:X-Key true ip false] 9 12" || first.File != g.path {
		t.Errorf("got %s of %s", got, first.File)
	}
	g.reloadBroken("[")
	if s := g.Status(); s.Version != first.Version || len(s.Problems) != 1 || heard != policy.OutcomeNotLoaded {
		t.Errorf("after an unusable file, got %+v", s)
	}
	g.reload(rules("/: {limits: 1/s}"))
	if s := g.Status(); s.Version == first.Version || len(s.Problems) != 0 || s.Outcome != policy.OutcomeLoaded {
		t.Errorf("after a good file, got %+v", s)
	}
}

// A flakyStore fails its decisions while it is down.
type flakyStore struct {
	store.Limiter
	store.Blocker
	down *atomic.Bool
}

func (s flakyStore) LimitFeatures() store.LimitFeatures {
	features := s.Limiter.LimitFeatures()
	features.InProcess = false
	return features
}

func (s flakyStore) Take(ctx context.Context, req store.TakeRequest) (store.TakeResult, error) {
	if s.down.Load() {
		return store.TakeResult{}, errors.New("down")
	}
	return s.Limiter.Take(ctx, req)
}

func TestBlockAndSpentMonthHoldInAnOutage(t *testing.T) {
	memory, down := memstore.New(memstore.Config{}), new(atomic.Bool)
	g := newRig(t, rules("/: {key: account, plan: p}")+"plans: {p: {limits: 3/month}}", on(flakyStore{memory, memory, down}))
	must(t, g.Block(t.Context(), "account", "ann", time.Hour))
	g.want([]int{200, 200, 200}, "/", bob)
	down.Store(true)
	g.want([]int{429}, "/", ann)
	g.want([]int{429}, "/", bob)
	g.want([]int{200, 200, 200, 429}, "/", "Account: eve")
	if !slices.ContainsFunc(g.decided, func(e ratelimit.Event) bool { return e.StoreErr != nil && e.Name == "api /" }) {
		t.Error("the hook did not hear of the failure")
	}
}

func TestBlockReachesRulesAndPlansThatAReloadAdds(t *testing.T) {
	onEveryStore(t, func(t *testing.T, on func(*policy.Config)) {
		before := rules("/v1/: {key: account, plan: auto}") + "plans: {free: {limits: 9/day}}"
		after := rules("/v1/: {key: account, plan: auto}", "/new: {key: account, limits: 9/day}") + "plans: {free: {limits: 9/month}, pro: {limits: 99/day}}"
		operator, g := newRig(t, before, on), newRig(t, before, on)
		must(t, operator.Block(t.Context(), "account", "ann", time.Hour))
		must(t, operator.Block(t.Context(), "account", "bob", time.Hour))
		must(t, g.Unblock(t.Context(), "account", "bob"))
		operator.reload(after)
		g.reload(after)
		for _, line := range []string{"/v1/a", "/new"} {
			for _, plan := range []string{free, "Plan: pro"} {
				g.want([]int{429}, line, ann, plan)
				g.want([]int{200}, line, bob, plan)
			}
		}
		must(t, g.Unblock(t.Context(), "account", "ann"))
		g.want([]int{200}, "/new", ann)
	})
}
