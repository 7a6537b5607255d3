package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// wantProblem checks that text has one problem, whose line holds each part of want
// between its "…" marks.
func wantProblem(t *testing.T, cfg policy.Config, text, want string) {
	t.Helper()
	path := save(t, "", text)
	p, err := policy.Load(path, cfg)
	if p != nil {
		t.Errorf("%.200q: got a Policy, want %q", text, want)
		return
	}
	rest, ok := strings.TrimPrefix(err.Error(), path), len(problemsOf(t, err)) == 1
	for part := range strings.SplitSeq(want, "…") {
		var found bool
		_, rest, found = strings.Cut(rest, part)
		ok = ok && found
	}
	if !ok {
		t.Errorf("%.200q:\n got %.500v\nwant %s", text, err, want)
	}
}

func TestProblemsOfARule(t *testing.T) {
	for rule, want := range map[string]string{
		"/a: {limts: 1/s}":                          `:3:8: rules["/a"].limts: unknown field "limts"; did you mean "limits"?`,
		"/a: {limit: 1/s}":                          `did you mean "limits"?`,
		"/a: {limits: 1/s, outage: allow}":          `did you mean "on_outage"?`,
		"/a: {limits: 1/s, kill_switch: on}":        `did you mean "kill"?`,
		"/a: {limits: 1/s, burst: 3}":               `unknown field "burst"; use one of key, limits,`,
		"/a: {limits: [1/s, 5/fortnight]}":          `:3:22: rules["/a"].limits[1]: limit "5/fortnight"…not a unit; the units are`,
		"/a: {limits: 100}":                         `the period is missing; write it as in 100/min`,
		"/a: {limits: '1,000/min'}":                 `ambiguous; write the count as digits alone`,
		"/a: {limits: {count: 1}}":                  `a mapping does not belong here; write a limit such as 100/min`,
		"/a: {limits: }":                            `the value is missing`,
		"/a: {limits: []}":                          `the list is empty; …"unlimited"`,
		"/a: {limits: [1/s name=a, 2/s name=a]}":    `.limits: limit "2/s name=a": another limit has the same name`,
		"/a: {limits: 1/s, LIMITS: 2/s}":            `.LIMITS: line 3 has this already; keep one`,
		"/a: 5/min":                                 `rules["/a"]: "5/min" does not belong here; write a mapping of the fields key, limits`,
		"/a: {key: ip}":                             `the rule has no limits`,
		"/a: {limits: 1/s, plan: free}":             `.plan: the rule has both`,
		"/a: {plan: fre}":                           `.plan: unknown plan "fre"; did you mean "free"?`,
		"/a: {limits: 5/s, cost: 6}":                `.cost: a cost of 6 can never pass the limit "5/s"`,
		"/a: {limits: 5/s, cost: -1}":               `"-1" is not a number that fits here; write a whole number from 0`,
		"/a: {limits: 5/s, cost: 1.5}":              `"1.5" is not a number`,
		"/a: {limits: 5/s, cost: token}":            `unknown cost "token"; did you mean "tokens"?`,
		"/a: {concurrency: 1.000}":                  `"1.000" is not a number…digits alone`,
		"/a: {concurrency: 2147483648}":             `to 2147483647`,
		"/a: {kill: ture}":                          `"ture" is neither true nor false`,
		"/a: {kill: true, retry_after: 30}":         `"30" is not a length of time; …with its unit`,
		"/a: {kill: true, retry_after: 0s}":         `above zero`,
		"/a: {limits: 1/s, on_outage: alow}":        `did you mean "allow"?`,
		"/a: {limits: 1/s, key: acount}":            `unknown key "acount"; did you mean "account"?`,
		"/a: {limits: 1/s, key: [ip, account]}":     `a list does not belong here; …first_of`,
		"/a: {limits: 1/s, key: 'header:a b'}":      `"a b" is not a header's name`,
		"/a: {limits: 1/s, key: {join: []}}":        `.key.join: …list from 1 to 8`,
		"/a: {limits: 1/s, key: {join: [ip, {}]}}":  `.key.join[1]: a key is of exactly one kind`,
		"/a: {<<: 5, limits: 1/s}":                  `write an alias of a mapping`,
		"login: {limits: 1/s}":                      `rules.login: "login" is not a route`,
		"POST v1/login: {limits: 1/s}":              `"v1" would be taken for a host; start the path with a slash`,
		"https://a.example/x: {limits: 1/s}":        `is not a host's name`,
		"a.example:8080/: {limits: 1/s}":            `no scheme, port or wildcard`,
		"PSOT /a: {limits: 1/s}":                    `unknown method "PSOT"; did you mean "POST"?`,
		"ANY /a: {limits: 1/s}":                     `write the path alone`,
		"GET,POST /a: {limits: 1/s}":                `one method at most`,
		"/v1/*: {limits: 1/s}":                      `* is not a wildcard; end the path with a slash`,
		"/users/:id: {limits: 1/s}":                 `"/users/{id}"`,
		"/a?b=1: {limits: 1/s}":                     `no query`,
		"/a//b: {limits: 1/s}":                      `write "/a/b"`,
		"/{id:[0-9]+}: {limits: 1/s}":               `bad wildcard name`,
		"/{a}: {kill: on}\n  /{b}: {kill: on}":      `:4:3: …line 3 has this already`,
		"GET /: {kill: on}\n  /login: {kill: on}":   `:4:3: …"GET /" on line 3, and neither is the more specific`,
		"/a:\n    limits: 1/s\n  cost: 1":           `:5:3: rules.cost: this field stands outside its block; indent it`,
		`"/a\nlevel=INFO x y": {limits: 1/s}`:       `rules["/a\nlevel=INFO x y"]`,
		strings.Repeat("/a", 33) + ": {kill: true}": `at most 512 bytes and 32 segments`,
	} {
		wantProblem(t, program(), rules(rule)+plans, want)
	}
}

func TestProblemsOfTheFile(t *testing.T) {
	const v = "version: 1\n"
	for text, want := range map[string]string{
		"":                                     `: the file is empty; write "version: 1"`,
		"rules: {}":                            `:1:1: version: the version is missing; add "version: 1"`,
		"vversion: 1\nrules: {}":               `did you mean "version"?`,
		"rules: {}\nversion: 2":                `:2:1: version: unknown version "2"`,
		v:                                      `no plans, rules or targets; …"rules: {}"`,
		v + "rule: {}":                         `:2:1: rule: unknown field "rule"; did you mean "rules"?`,
		v + "rules:\n  - route: /a":            `rules: a list does not belong here; …"POST /login: {limits: 5/min}"`,
		v + "rules:\n  /a: {limits: 1/s\n":     `cannot be read as YAML or JSON: …from line 3`,
		v + "rules:\n  /a: *nowhere":           `:3:…nowhere`,
		v + "rules: {}\n---\n" + v:             `:4:1: a second document starts here`,
		v + "rules: {}\n# caf\xe9 noir\n":      `:3:…save the file as UTF-8`,
		"```yaml\n" + v + "```":                `:1:1: …remove the lines of backticks`,
		v + "rules:\u00a0\n  /a: {kill: on}":   `the no-break space on line 2`,
		"{\n// why\n\"version\": 1}":           `start the comment on line 2 with #`,
		v + "rules:\n  /a:\n\t\tkill: on":      `:4:…indentation`,
		v + "plans: {auto: {limits: 1/s}}":     `plans.auto: …another name`,
		v + "plans: {a b: {limits: 1/s}}":      `plans["a b"]: "a b" cannot be a name`,
		v + "plans: {a: {}}":                   `the plan has no limits`,
		v + "rules: {/: {plan: auto}}":         `the file has no plans`,
		v + "targets: {a: {url: example.com}}": `targets.a.url: the target has a URL that is not absolute; write it as https://`,
		v + "targets: {a: {fallbacks: backpu}, backup: {}}":               `unknown target "backpu"; did you mean "backup"?`,
		v + "targets: {a: {retry: {max_attempts: 0}}}":                    `targets.a.retry.max_attempts: …from 1 to 1000`,
		v + "targets: {a: {retry: {attempts: 2}}}":                        `did you mean "max_attempts"?`,
		v + "targets: {a: {retry: {backoff_base: 2s, backoff_max: 1s}}}":  `targets.a.retry: …backoff_max (1s) below backoff_base (2s); raise backoff_max`,
		"{\n\"version\": 1,\n\"rules\": {\"/\": {\"limits\": \"lots\"}}}": `:3:17: rules["/"].limits:`,
	} {
		wantProblem(t, program(), text, want)
	}
}

// A counterStore has the fixed window and nothing else.
type counterStore struct{ store.Limiter }

func (counterStore) LimitFeatures() store.LimitFeatures {
	return store.LimitFeatures{Algorithms: []store.Algorithm{store.FixedWindow}}
}

func TestProblemsWithWhatTheProgramOffers(t *testing.T) {
	cfg := policy.Config{Name: "api", Store: counterStore{memstore.New(memstore.Config{})}}
	wantProblem(t, cfg, rules("/: {limits: 1/s}"), `.limits: limit "1/s": the store has no token_bucket`)
	wantProblem(t, cfg, rules("/: {concurrency: 1}"), `the store cannot count requests in flight`)
	wantProblem(t, policy.Config{}, rules("/: {plan: auto}")+plans, `set policy.Config.Plan`)
}

func TestEveryProblemIsListedInTheFilesOrder(t *testing.T) {
	_, err := policy.Load(save(t, "", rules("/a: {plan: gold}", "/b: {limits: lots, shadow: 7}", "c: {kill: true}")+"plans: {free: {}}"), program())
	var got []string
	for _, p := range problemsOf(t, err) {
		got = append(got, fmt.Sprint(p.Line, " ", p.Path))
	}
	if want := `3 rules["/a"].plan, 4 rules["/b"].limits, 4 rules["/b"].shadow, 5 rules.c, 6 plans.free`; strings.Join(got, ", ") != want {
		t.Errorf("got %q, want %s", got, want)
	}
}

func TestFileThatIsNoFile(t *testing.T) {
	dir := t.TempDir()
	for _, path := range []string{dir, dir + "/missing"} {
		if _, err := policy.Load(path, program()); err == nil || !strings.HasPrefix(err.Error(), path+": the file cannot be read: ") {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

func TestFilePastABoundIsRefused(t *testing.T) {
	const start = "version: 1\nrules: {}\nanchors:\n"
	// Written out, each of these would hold 9^20 values.
	aliases, merges := "  - &n0 {a: b}\n", "  - &n0 {a: b}\n"
	for i := range 20 {
		nine := strings.Repeat(fmt.Sprintf("*n%d, ", i), 9)
		aliases += fmt.Sprintf("  - &n%d [%s]\n", i+1, nine)
		merges += fmt.Sprintf("  - &n%d {<<: [%s]}\n", i+1, nine)
	}
	var many string
	for i := range 1001 {
		many += fmt.Sprintf("/%d: {kill: on}\n  ", i)
	}
	for text, want := range map[string]string{
		start + strings.Repeat("#", 1<<20):            "larger than 1 MiB",
		start + " " + strings.Repeat("[", 100_000):    "depth of 32",
		start + " " + strings.Repeat("- ", 100) + "a": "depth of 32",
		start + " &a [*a]":                            ":4:…nested more than 32 deep",
		start + " &a {<<: *a}":                        ":4:…nested more than 32 deep",
		start + aliases:                               ":9:…more than 100,000 values",
		start + merges:                                ":9:…more than 100,000 values",
		start + " [&a " + strings.Repeat("a", 9000) + strings.Repeat(", *a", 500) + "]": "4 MiB",
		rules(many): "more than 1,000 entries",
	} {
		wantProblem(t, program(), text, want)
	}
}
