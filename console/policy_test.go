package console_test

import (
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/ratelimit"
)

const rules = `version: 1
plans:
  free: {limits: 2/day, concurrency: 4}
  pro: {limits: 100/day}
rules:
  /v1/: {key: token, plan: auto}
  POST /login: {key: ip, limits: 1/day sliding_log lockout=48h}
`

func (d *desk) policy() (p *policy.Policy, file string) {
	file = filepath.Join(d.t.TempDir(), "policy.yaml")
	if err := os.WriteFile(file, []byte(rules), 0o600); err != nil {
		d.t.Fatal(err)
	}
	p = must(policy.Load(file, policy.Config{
		Keys: map[string]middleware.KeyFunc{"token": byHeader}, Logger: slog.New(slog.DiscardHandler),
		Plan:       func(*http.Request) (string, error) { return "free", nil },
		LimitHooks: []ratelimit.Hook{d.ObserveLimit}, RefusalHooks: []ratelimit.RefusalHook{d.ObserveRefusal},
	}))
	d.WatchPolicy(p)
	d.api = p.Wrap(http.HandlerFunc(ok))
	return p, file
}

func TestPolicysRefusalLeadsToItsKeyAndOnlyThatIsReset(t *testing.T) {
	d := newDesk(t, true)
	d.policy()
	d.callRoute("GET /v1/orders", credential, 6)
	d.callRoute("POST /login", "", 2)

	d.get("").want(200, "sk_l…p7dc token masked /v1/ plan free 2/day 4", "192.0.2.1 ip POST /login", "locked out").lacks(credential).
		followKey().want(200, "policy: token", "plan free", "2 of 2", "Slots in use: 0 of 4").lacks(credential).
		press("Reset").press("Yes, reset").want(200, "0 of 2")
	if api, login := d.callRoute("GET /v1/orders", credential, 1), d.callRoute("POST /login", "", 1); api != 200 || login != 429 {
		t.Errorf("statuses %d and %d, want 200 and 429", api, login)
	}
	d.callRoute("GET /v1/orders", credential, 1)
	d.post("?page=key", "key", "192.0.2.1").want(200, "Locked out").press("Unblock").want(200, "in policy: ip")
	d.post("?page=key", "key", credential).press("Unblock").want(200, "in policy: token") // the place that refuses is first
}

func TestRequestPageNamesTheRuleAndSpendsNothing(t *testing.T) {
	d := newDesk(t, false)
	d.policy()
	d.callRoute("GET /v1/orders", "acme", 1)
	for range 3 {
		d.post("?page=request", "method", "get", "path", " /v1/orders?page=2", "key", "acme", "plan", "free").
			want(200, "Would pass", "Rules that apply: /v1/", "1 of 2")
	}
	if got := d.callRoute("GET /v1/orders", "acme", 1); got != 200 || d.overview().Allowed.Total != 2 {
		t.Fatalf("status %d after %d requests: asking spent the allowance", got, d.overview().Allowed.Total)
	}
	d.post("?page=request", "path", "/v1/orders", "key", "acme", "plan", "free").want(200, "Would be refused with 429", "told to wait", "Refused by: 2/day")
	d.post("?page=request", "path", "/v1/orders", "key", "acme").want(200, "Give the plan")
	d.post("?page=request", "path", "/v1/orders", "key", "acme", "plan", "gold").want(400, "gold")
	d.post("?page=request", "path", "/login").want(200, "Would pass", "No rule matches")
	d.get("?page=request&format=json&method=POST&path=/login&key=192.0.2.9").want(200, `"rules":["POST /login"],"status":200`)
}

func TestRequestPageAsksLimitersAndCapsToo(t *testing.T) {
	d := newDesk(t, false).limit(nil, "1/day", false)
	uploads := must(ratelimit.NewCap(ratelimit.CapConfig{Name: "uploads", Max: 1}))
	d.WatchCap(uploads)
	d.post("?page=request", "path", "/").want(200, "Give the key")
	d.post("?page=request", "path", "/", "key", "acme").want(200, "api Would pass", "uploads Would pass")
	if got := d.call("acme", 1); got != 200 {
		t.Errorf("status %d: asking spent the allowance", got)
	}
	defer must(uploads.Acquire(t.Context(), "acme")).Release()
	d.post("?page=request", "path", "/", "key", "acme").want(200, "Refused by: 1/day", "Refused by: 1 at once")
}

func TestOverviewShowsThePolicysVersionAndProblems(t *testing.T) {
	d := newDesk(t, false)
	p, file := d.policy()
	d.get("").want(200, "Loaded policy, version "+p.Status().Version, file)
	if err := os.WriteFile(file, []byte(rules+"  /x: {key: ip, limits: 5/<script>}\n"), 0o600); err != nil || p.Reload() == nil {
		t.Fatalf("the file has no problem: %v", err)
	}
	if s := d.get("").want(200, "Problems", "5/<script>"); markup.MatchString(s.html) {
		t.Errorf("the file's text became markup: %s", s.html)
	}
}
