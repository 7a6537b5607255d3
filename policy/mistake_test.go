package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

func TestRouteThatCannotMatchWhatWasMeantIsRefusedWithTheMend(t *testing.T) {
	for mend, routes := range map[string][]string{
		"write a rule for each":       {"/login,/signup", "/login|/signup", "/login;/signup", "/login,signup", "POST /login,", "/(login|signup)", "GET+POST /a"},
		`"/users/{id}"`:               {"/users/[id]", "/users/[...slug]", "/{org}/[id]", "/users/$id", "/users/%s", "/users/%d/posts", "/users/(id)", "/a/v<n>"},
		"end the path with a slash":   {"/v1/...", "/v1...", "/v1/…", "/v1/.../edit", `/users/\d+`, "/users/.+", "/login$"},
		"start the path with a slash": {"v1.0/login", "api.v2/login", "index.php/login", "^/login"},
		"remove it":                   {"/login.", "/login:", "/login”"},
		"write the path alone":        {"WS /socket", "PREFIX /v1"},
	} {
		for _, route := range routes {
			wantProblem(t, program(), roomyRules(route), "; …"+mend)
		}
	}
}

func TestUnusualRoutesThatAreMeantStillMatch(t *testing.T) {
	for route, line := range map[string]string{
		"/v1.0/login": "/v1.0/login", "/items:batchGet": "/items:batchGet", "/@me": "/@me", "/~ann/a+b": "/~ann/a+b",
		"/odata/$batch": "/odata/$batch", "/Users(1)": "/Users(1)", "/at/52.5,13.4": "/at/52.5,13.4", "/a%2Cb": "/a,b", "/a%5B0%5D": "/a[0]",
		"/files/{path...}": "/files/a/b", "PURGE /a": "PURGE /a", "192.0.2.7/a": "GET http://192.0.2.7/a", "/.well-known/": "/.well-known/a",
	} {
		newRig(t, roomyRules(route)).wantLimit("1000000", line)
	}
}

func TestNoErrorOrLogHoldsAPassword(t *testing.T) {
	secrets := []string{
		"https://user:s3cret@billing.test/v1", "redis://:s3cret@cache.test", "user:s3cret@billing.test/v1", "user:s3cret/x@billing.test",
		"https://s3cret@billing.test", "https://billing.test/v1?token=s3cret", "https://user:s3cret,s3cret@billing.test", "https://user:p@s3cret@billing.test",
		"host=db password=s3cret", "https://user:" + strings.Repeat("s3cret", 40) + "@billing.test",
	}
	places := []string{
		"%s", "%s: 1", "targets: %s", "targets: {a: %s}", "targets: {%s: {}}", "targets: {a: {uri: %s}}", "targets: {a: {url: x%s, limits: 1}}",
		"targets: {a: {fallbacks: [%s]}}", "targets: {a: {provider: %s}}", "targets: {a: {retry: {backoff_max: %s}}}", "plans: {%s: {}}",
		"rules: {%s: {}}", "rules: {POST %s: {}}", "rules: {/: {limits: %s}}", "rules: {/: {limits: [1/s %s]}}", "rules: {/: {plan: %s}}\nplans: {a: {limits: 1/s}}",
		"rules: {/: {key: %s}}", "rules: {/: {key: {header: %s}}}", "rules: {/: {cost: %s}}", "rules: {/: {kill: %s}}", "rules: {/: {on_outage: %s}}",
	}
	g := newRig(t, rules("/: {limits: 1/s}"))
	for _, secret := range secrets {
		for _, place := range places {
			text := "version: 1\n" + fmt.Sprintf(place, secret)
			save(t, g.path, text)
			if err := g.Reload(); err == nil || strings.Contains(strings.ToLower(err.Error()), "s3cret") {
				t.Errorf("%q: got %v, want an error without the password", text, err)
			}
		}
	}
	if strings.Contains(strings.ToLower(g.logged()), "s3cret") {
		t.Error("the log holds the password")
	}
}

// A joinLog is a store that notes who joins its fleet.
type joinLog struct {
	*memstore.Store
	joined *[]string
}

func (f joinLog) Join(name string)      { *f.joined = append(*f.joined, name) }
func (joinLog) Replicas(string) int     { return 1 }
func (joinLog) Owe(store.SettleRequest) {}

func TestLoadThatFailsLeavesNothingBehind(t *testing.T) {
	var joined []string
	transport, err := retryclient.NewTransport(retryclient.Config{})
	must(t, err)
	cfg := policy.Config{Name: "api", Store: joinLog{memstore.New(memstore.Config{}), &joined}, Transport: transport}
	good := rules("/: {limits: 1/s, concurrency: 1}") + "targets: {a: {url: 'https://a.test', limits: 1/s}}\n"
	if _, err := policy.Load(save(t, "", good+"typo: 1"), cfg); err == nil || len(joined) > 0 || len(transport.Targets()) > 0 {
		t.Errorf("got %v, with %q joined and the targets %v; want an error and neither", err, joined, transport.Targets())
	}
	if _, err := policy.Load(save(t, "", good), cfg); err != nil || len(joined) == 0 {
		t.Errorf("the mended file gave %v and joined %q, want it to join", err, joined)
	}
}
