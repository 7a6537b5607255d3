package policy_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

func TestRouteThatCannotMatchWhatWasMeantIsRefusedWithTheMend(t *testing.T) {
	for mend, routes := range map[string][]string{
		"write a rule for each":       {"/login,/signup", "/login|/signup", "/login;/signup", "/login,signup", "/login, /signup", "/login，/signup", "POST /login,", "/(login|signup)", "GET+POST /a"},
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
		"/Patient/{id}/$everything": "/Patient/7/$everything", "/c++/": "/c++/a",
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
		"rules: {/: {count_status: %s}}", "rules: {/: {also: [%s]}}", "rules: {/: {also: {key: %s}}}", "rules: {/: {limits: 1/month zone=%s}}",
		"rules: {/: {limits: [1/s; %s]}}", "plans: {a: {limits: 1/s, overrides: %s}}", "plans: {a: {limits: 1/s, overrides: {%s: 1}}}",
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
	bad := cfg
	bad.Shares = []int{80} // with no OnShare
	if _, err := policy.Load(save(t, "", good), bad); err == nil || len(joined) > 0 || len(transport.Targets()) > 0 {
		t.Errorf("with a bad Config, got %v, with %q joined and the targets %v", err, joined, transport.Targets())
	}
	if _, err := policy.Load(save(t, "", good), cfg); err != nil || len(joined) == 0 {
		t.Errorf("the mended file gave %v and joined %q, want it to join", err, joined)
	}
}

func TestCommaInANumberIsNamed(t *testing.T) {
	for fields, number := range map[string]string{
		"limits: [10/s, 10,500/day]": "10,500", "limits: [1,000,000/month]": "1,000,000", "limits: 1,000/day": "1,000", "limits: [1/s burst 1,000]": "1,000",
		"limits: [10,500 per day, 1/s]": "10,500", "limits: ['1/s, 10,500/day']": "10,500",
	} {
		wantProblem(t, program(), rules("/: {"+fields+"}"), "the separator in "+number+" is ambiguous")
	}
	wantProblem(t, program(), rules("/: {concurrency: 1,000, cost: 1}"), `"1,000" is not a number…no comma`)
}

func TestOptionOfALimitMayFollowACommaButIsNoField(t *testing.T) {
	want := describe(t, rules("/: {limits: [5/month day=15, 1/s lockout=1h]}"))
	for _, limits := range []string{"[5/month, day=15, 1/s, lockout=1h]", "5/month, day=15, 1/s, lockout=1h", "[5/month day=15,1/s lockout=1h]"} {
		if got := describe(t, rules("/: {limits: "+limits+"}")); got != want {
			t.Errorf("%s: got %s, want %s", limits, got, want)
		}
	}
	wantProblem(t, program(), rules("/: {limits: 5/min, lockout: 15m}"), `unknown field "lockout"…inside a limit`)
	wantProblem(t, program(), rules("/: {limits: 5/month zone=Europe/Berln}"), `the zone "Europe/Berln" is unknown`)
}

func TestSpecialSpacesAreNamed(t *testing.T) {
	for _, space := range []string{"\u00a0", "\u3000", "\u2003", "\u202f"} {
		for _, rule := range []string{"/:\n____limits: 5/min", "/:\n    limits: 5/min\n  __cost: 2", "/:\n    limits:_5/min", "/:_{limits: 5/min}", "/:\n    limits:\n    -_5/min"} {
			text := rules(strings.ReplaceAll(rule, "_", space))
			for _, end := range []string{"\n", "\r\n", "\r"} {
				wantProblem(t, program(), strings.ReplaceAll(text, "\n", end), "no-break space")
			}
		}
	}
	describe(t, rules("/: {limits: 5/min} # note:\u00a0fine"))
	wantProblem(t, program(), rules("/:\n    limits: 5/min\n    also:\n    - key: account\n      limits: 9/min\n    \u00a0\u00a0cost: 2"), "no-break space")
}

func TestOddTextThatHasOneMeaningLoads(t *testing.T) {
	want := describe(t, rules("/a: {limits: [1/s, 5/min]}"))
	for _, rule := range []string{"\u00a0/a: {limits: [1/s, 5/min]}", "/a:\n    \u00a0limits: [1/s,\n      \u00a05/min]"} {
		if got := describe(t, rules(rule)); got != want {
			t.Errorf("%q: got %s, want %s", rule, got, want)
		}
	}
	describe(t, rules("/a: {limits: 10/s name=read;write}"))
	describe(t, "version: 1\ntargets: {a1: {limits: 1/s}, 2: {limits: 1/s}, b: {fallbacks: [a1,2]}}")
}

func TestCommentAroundJSONIsNamed(t *testing.T) {
	const body = "{\n  \"version\": 1,\n  \"rules\": {}\n}\n"
	for _, text := range []string{
		"// exported\n" + body, "// by: ann\n" + body, "\ufeff\r\n  /* a\n b */\n" + body, "# a\n<!-- b -->\n" + body, body + "// end\n", strings.Replace(body, "{}", "{} /* none */", 1),
	} {
		wantProblem(t, program(), text, "start the comment…with #")
	}
	describe(t, "# exported\n"+body)
}

func TestTooManyRulesAreCounted(t *testing.T) {
	var text strings.Builder
	for i := range 10_000 {
		fmt.Fprintf(&text, "  /r%d: {key: ip, limits: 1/s, cost: 1, shadow: no, concurrency: 2}\n", i)
	}
	wantProblem(t, program(), "version: 1\nrules:\n"+text.String(), "more than 1,000 entries: 10000 rules")
}

func TestRefusingAFileCostsInProportionToItsSize(t *testing.T) {
	for name, line := range map[string]string{
		"stray fields": "cost: 1\n", "sections": "rules: {}\n", "unknown plans": "  /s%d: {plan: q%d}\n", "rules given twice": "  /r%d: {kill: on}\n",
	} {
		cost := func(n int) (bytes uint64) {
			var plans, good, bad strings.Builder
			for i := range n {
				fmt.Fprintf(&plans, "  p%d: {limits: 1/s}\n", i)
				fmt.Fprintf(&good, "  /r%d: {limits: 1/s}\n", i)
				bad.WriteString(strings.ReplaceAll(line, "%d", fmt.Sprint(i)))
			}
			path := save(t, "", "version: 1\nplans:\n"+plans.String()+"rules:\n"+good.String()+bad.String())
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := policy.Load(path, program())
			runtime.ReadMemStats(&after)
			problemsOf(t, err)
			return after.TotalAlloc - before.TotalAlloc
		}
		if small, large := cost(50), cost(500); large > 15*small {
			t.Errorf("%s: a file 10 times as large allocates %d times as much", name, large/small)
		}
	}
}
