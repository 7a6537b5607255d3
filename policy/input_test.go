package policy_test

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"go.yaml.in/yaml/v4"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

const goldenFile = "../testdata/policy-v1.yaml"

const goldenMeaning = `plan free: ["10/s burst 20" "1000/day fixed_window name=daily"] cap=2
plan pro: ["600/min sliding_window per_request" "1000000/30d"] cap=-1
plan staff: ["unlimited"] cap=-1
rule /: key=ip ["100/min"] cap=-1 plan= cost=1 local shadow=false kill=false/1m0s
rule /v0/: key=ip [] cap=-1 plan= cost=1 local shadow=false kill=true/10m0s
rule /v1/: key=account [] cap=-1 plan=auto cost=1 local shadow=false kill=false/1m0s
rule GET /healthz: key=ip ["unlimited"] cap=-1 plan= cost=1 local shadow=false kill=false/1m0s
rule GET /search/{$}: key=first_of(header:X-Api-Key,ip) ["30/min"] cap=4 plan= cost=1 allow shadow=true kill=false/1m0s
rule GET /v1/exports/{}: key=join(account,header:X-Region) [] cap=-1 plan=free cost=5 local shadow=false kill=false/1m0s
rule POST /login: key=ip ["5/15m sliding_log"] cap=-1 plan= cost=1 local shadow=false kill=false/1m0s
rule POST /v1/chat: key=account [] cap=-1 plan=auto cost=function refuse shadow=false kill=false/1m0s
rule reports.example.com/files/: key=global [] cap=8 plan= cost=1 local shadow=false kill=false/1m0s
target backup: https://backup.example.net [] cap=-1 local provider= fallbacks=[] retry=0/0s/0s/0s/0s
target primary: https://api.example.com/v1 ["50/s" "90000/h"] cap=16 refuse provider=example fallbacks=[backup] retry=3/20s/30s/250ms/5s`

func describe(t *testing.T, text string) string {
	t.Helper()
	meaning, err := policy.Describe(save(t, "", text), quiet())
	if err != nil {
		t.Fatal(err)
	}
	return meaning
}

func TestGoldenFileAsPeopleSaveIt(t *testing.T) {
	data, err := os.ReadFile(goldenFile)
	must(t, err)
	golden := strings.ReplaceAll(string(data), "\r", "") // a checkout on Windows may have added them
	var tree any
	must(t, yaml.Load(data, &tree))
	asJSON, err := json.MarshalIndent(tree, "", "\t")
	must(t, err)
	asUTF16, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+golden)))
	must(t, err)
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(golden) }

	for name, text := range map[string]string{
		"as it is":           golden,
		"BOM and CRLF":       "\ufeff" + replace("\n", "\r\n"),
		"CR":                 replace("\n", "\r"),
		"UTF-16":             string(asUTF16),
		"no last newline":    strings.TrimSpace(golden),
		"document markers":   "---\n" + golden + "---\n",
		"comments":           replace("\n", " # why\n\n"),
		"trailing spaces":    replace("\n", " \t\n"),
		"tabs":               replace("  ", "\t"),
		"quoted numbers":     regexp.MustCompile(`(?m): (\d+|true)$`).ReplaceAllString(golden, `: " $1"`),
		"decimal points":     regexp.MustCompile(`(?m): (\d+)$`).ReplaceAllString(golden, `: $1.0`),
		"names in capitals":  regexp.MustCompile(`(?m)^ *[a-z_]+:`).ReplaceAllStringFunc(golden, strings.ToUpper),
		"values in capitals": replace("refuse", "REFUSE", "auto", "Auto", "true", "True", "plan: free", "plan: FREE", "account", "Account", "tokens", "Tokens", "unlimited", "Unlimited", "[backup]", "BACKUP", "20s", "20S"),
		"other spellings":    replace("on_outage", "onOutage", "max_attempts", "max-attempts", "POST /", "post  /", "X-Region", "x-region", "true", "yes", "10m", "10 minutes", "reports.", "Reports."),
		"pasted characters":  replace("key: account", "key: account\u200b", "POST /", "POST\u00a0/", "cost: 5", "cost: 5\u00a0", "  free:", "  free\u200b:"),
		"JSON":               string(asJSON),
		"JSON from Windows":  "\ufeff" + strings.ReplaceAll(string(asJSON), "\n", "\r\n"),
		"JSON from PHP":      strings.ReplaceAll(string(asJSON), "/", `\/`),
		"JSON on one line":   regexp.MustCompile(`\n\t*`).ReplaceAllString(strings.ReplaceAll(string(asJSON), `": `, `":`), ""),
	} {
		t.Run(name, func(t *testing.T) {
			if got := describe(t, text); got != goldenMeaning {
				t.Errorf("got\n%s\nwant\n%s", got, goldenMeaning)
			}
		})
	}
}

func TestAddedFieldsAsPeopleSaveThem(t *testing.T) {
	text := strings.ReplaceAll(contents(t, "testdata/additions.yaml"), "\r", "")
	var tree any
	must(t, yaml.Load([]byte(text), &tree))
	asJSON, err := json.Marshal(tree)
	must(t, err)
	for _, text := range []string{
		text, string(asJSON), "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		strings.NewReplacer("count_status", "Count-Status", "also", "ALSO", "[401, 403]", "403,401", "- {key", "{key", "/month", " per Month").Replace(text),
	} {
		got := describe(t, text)
		for _, want := range []string{
			`plan pro: ["100/s" "100000/month"] cap=20`, `plan pro for acme: ["100/s" "500000/month day=15 zone=Europe/Berlin"] cap=20`,
			`rule /v1/ also 1: key=header:X-User ["60/min"]`, "rule /v1/ counts [200 401 403 404]", "rule POST /login counts [401 403]",
			`["5/min sliding_log lockout=15m..1h"]`,
		} {
			if !strings.Contains(got, want) {
				t.Errorf("%s\nwas read as\n%s\nwhich lacks %s", text, got, want)
			}
		}
	}
}

func TestMergeKeys(t *testing.T) {
	got := describe(t, `version: 1
anchors:
  - &a {limits: &limit 1/s, cost: 0}
  - &b {<<: *a, limits: 2/s, concurrency: 2}
  - &more {/x: {limits: *limit}, /y: *a}
rules:
  <<: *more
  /y: {Concurrency: 3, <<: [*b, *a]}
`)
	if want := describe(t, rules("/x: {limits: 1/s}", "/y: {limits: 2/s, cost: 0, concurrency: 3}")); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

// A keyLog remembers under which names state is kept.
type keyLog struct {
	*memstore.Store
	keys *[]string
}

func (s keyLog) Take(ctx context.Context, req store.TakeRequest) (store.TakeResult, error) {
	*s.keys = append(*s.keys, req.Limits.Name()+"|"+req.Key)
	return s.Store.Take(ctx, req)
}

// Replicas of two releases share a limit only while these stay.
func TestNamesInTheStore(t *testing.T) {
	var got []string
	g := newRigAt(t, goldenFile, func(c *policy.Config) { c.Name, c.Store = "api", keyLog{memstore.New(memstore.Config{}), &got} })
	g.send("POST /login")
	g.send("/v1/exports/7", "Account: ann", "X-Region: eu")
	want := []string{"api|POST /login\nip\n192.0.2.1", "api|plan free\njoin(account,header:X-Region)\n3:ann2:eu"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzReload(f *testing.F) {
	data, _ := os.ReadFile(goldenFile)
	f.Add(string(data))
	f.Add(rules("/keep: {plan: a}", "GET /{x}: &r {<<: {kill: on}}") + "plans: {a: {}}\ntargets: {a: {fallbacks: [b]}, b: {url: 1}}")
	f.Fuzz(func(t *testing.T, text string) {
		g := newRig(t, rules("GET /keep: {limits: 7/day}"))
		save(t, g.path, text)
		err := g.Reload()
		w := g.send("/keep", "Account: a")
		if err == nil {
			return
		}
		for _, p := range problemsOf(t, err) {
			if p.Message == "" || p.Mend == "" || strings.ContainsAny(p.Path+p.Message+p.Mend, "\r\n") {
				t.Errorf("got the problem %+v, want a message and a mend on one line", p)
			}
		}
		if w.Code == 200 && w.Header().Get("X-RateLimit-Limit") == "" && !strings.Contains(text, "keep") {
			t.Error("a reload with problems removed the rule")
		}
	})
}
