package policy

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// format lists the loader's fields, by the schema's name for each kind of mapping.
func format() map[string][]string {
	return map[string][]string{
		"": fieldNames(documentFields()), "plan": fieldNames(planFields()), "rule": fieldNames(ruleFields()),
		"key": fieldNames(keyFields()), "target": fieldNames(targetFields()), "retry": fieldNames(retryFields()),
		"override": fieldNames(overrideFields()), "charge": fieldNames(alsoFields()),
	}
}

func contents(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestSchemaHasTheLoadersFields(t *testing.T) {
	type schema struct {
		Properties           map[string]json.RawMessage
		AdditionalProperties any
		Definitions          map[string]schema
	}
	var root schema
	text := contents(t, "schema.json")
	if err := json.Unmarshal([]byte(text), &root); err != nil {
		t.Fatal(err)
	}
	for _, ref := range regexp.MustCompile(`"#/definitions/(\w+)"`).FindAllStringSubmatch(text, -1) {
		if _, ok := root.Definitions[ref[1]]; !ok {
			t.Errorf("%s is not defined", ref[0])
		}
	}
	root.Definitions[""] = root
	for name, want := range format() {
		s := root.Definitions[name]
		if got := slices.Sorted(maps.Keys(s.Properties)); !slices.Equal(got, slices.Sorted(slices.Values(want))) || s.AdditionalProperties != false {
			t.Errorf("%q: the schema has %v and allows others: %v; want exactly %v", name, got, s.AdditionalProperties, want)
		}
	}
}

func TestDocsAndGoldenFileHaveEveryField(t *testing.T) {
	docs, golden := contents(t, "../docs/policy.md"), contents(t, "../testdata/policy-v1.yaml")+contents(t, "testdata/additions.yaml")
	for _, names := range format() {
		for _, name := range names {
			if !regexp.MustCompile(`\n\| ` + "`{?" + regexp.QuoteMeta(name) + "[`:]").MatchString(docs) {
				t.Errorf("docs/policy.md has no row for %s", name)
			}
			if !strings.Contains(golden, name+":") {
				t.Errorf("neither golden file uses %s", name)
			}
		}
	}
}

// Describe loads a file, and writes out what the loader made of it.
func Describe(path string, cfg Config) (string, error) {
	p, err := Load(path, cfg)
	if err != nil {
		return "", err
	}
	s := p.current.Load()
	var lines []string
	for _, pl := range s.plans {
		lines = append(lines, fmt.Sprintf("%s: %q cap=%d", pl.owner, pl.limits, pl.concurrency))
		for value, a := range pl.overrides {
			lines = append(lines, fmt.Sprintf("%s for %s: %q cap=%d", pl.owner, value, a.limits, a.concurrency))
		}
	}
	for _, u := range s.rules {
		cost := fmt.Sprint(u.cost)
		if u.costOf != nil {
			cost = "function"
		}
		lines = append(lines, fmt.Sprintf("rule %s: key=%s %q cap=%d plan=%s cost=%s %v shadow=%t kill=%t/%v",
			u.id, u.key.id, u.limits, u.concurrency, u.plan, cost, u.onOutage, u.shadow, u.kill, u.retryAfter))
		for _, t := range u.also {
			lines = append(lines, fmt.Sprintf("rule %s: key=%s %q cap=%d plan=%s", t.owner, t.key.id, t.limits, t.concurrency, t.plan))
		}
		if u.counts != nil {
			lines = append(lines, fmt.Sprint("rule ", u.id, " counts ", slices.DeleteFunc([]int{200, 401, 403, 404, 500}, func(s int) bool { return !u.counts(s) })))
		}
	}
	for id, t := range s.targets {
		lines = append(lines, fmt.Sprintf("target %s: %s %q cap=%d %v provider=%s fallbacks=%s retry=%d/%v/%v/%v/%v", id, t.URL, t.limits, t.concurrency, t.onOutage,
			t.Provider, strings.ToLower(fmt.Sprint(t.Fallbacks)), t.MaxAttempts, t.AttemptTimeout, t.MaxRetryAfter, t.Backoff.Base, t.Backoff.Max))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n"), nil
}
