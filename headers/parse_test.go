package headers_test

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/headers"
)

var hintTime = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// parsedLines builds a header from "Name: value" lines.
func parsedLines(text string) http.Header {
	h := http.Header{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
		h.Add(name, value)
	}
	return h
}

type hintCase struct {
	Name    string
	Headers map[string]string
	WaitMS  json.RawMessage `json:"wait_ms"`
}

func (c hintCase) text() (text string) {
	for name, value := range c.Headers {
		text += name + ": " + value + "\n"
	}
	return text
}

func hintCases(t testing.TB) (cases []hintCase) {
	data, err := os.ReadFile("../testdata/retry-hints.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(data, &cases); err != nil || len(cases) == 0 {
		t.Fatalf("%d cases, error %v", len(cases), err)
	}
	return cases
}

func TestWaitsAsRealAPIsSpellThem(t *testing.T) {
	for _, c := range hintCases(t) {
		got := "null"
		if wait, ok := headers.ParseWait(parsedLines(c.text()), hintTime); wait == math.MaxInt64 {
			got = `"longer than any cap"`
		} else if ok {
			got = fmt.Sprint(float64(wait) / float64(time.Millisecond))
		}
		if got != string(c.WaitMS) {
			t.Errorf("%s: %v gave %s ms, want %s", c.Name, c.Headers, got, c.WaitMS)
		}
	}
}

func TestWaitsAtTheEdges(t *testing.T) {
	const none = -1
	for text, want := range map[string]time.Duration{
		"Retry-After: 3\nRetry-After: 7":                                            7 * time.Second,
		"Retry-After: Thu, 01 Jan 2026 00:00:40 GMT, Thu, 01 Jan 2026 00:00:30 GMT": 40 * time.Second,
		"Retry-After: Thu, 01 Jan 2026 01:00:30 +0100":                              30 * time.Second,
		"Retry-After: 1767225620\nDate: Thu, 01 Jan 2026 00:00:15 GMT":              5 * time.Second,
		"Retry-After: 1767225590":                                                   0,
		"Retry-After: 1000000000":                                                   1e9 * time.Second,
		"Retry-After: " + strings.Repeat("9", 400):                                  math.MaxInt64,
		"Retry-After-Ms: 99999999999999999999":                                      math.MaxInt64,
		"Retry-After: 0x10":                                                         none,
		"Retry-After: 1e3":                                                          none,
		"Retry-After: -5s":                                                          none,
		"X-RateLimit-Remaining: 0":                                                  none,
		"RateLimit: \"a\";r=0;t=3, \"b\";r=0;t=9":                                   9 * time.Second,
	} {
		got, ok := headers.ParseWait(parsedLines(text), hintTime)
		if !ok {
			got = none
		}
		if got != want {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

func TestQuotasInEachDialect(t *testing.T) {
	plain := headers.Quota{Capacity: 100, Remaining: 50, ResetAfter: 30 * time.Second}
	windowed, named := plain, plain
	windowed.Period = time.Minute
	named.Name, named.Period = "api", time.Minute
	for text, want := range map[string][]headers.Quota{
		"X-RateLimit-Limit: 100\nX-RateLimit-Remaining: 50.9\nX-RateLimit-Reset: 1767225630":             {plain},
		"RateLimit-Limit: 100\nRateLimit-Remaining: 50\nRateLimit-Reset: 30\nRateLimit-Policy: 100;w=60": {windowed},
		"RateLimit: limit=100, remaining=50, reset=30\nRateLimit-Policy: 5;w=1, 100;w=60":                {windowed},
		"RateLimit: \"api\"; r=50; t=30\nRateLimit-Policy: \"other\";q=1;w=1, \"api\"; q=100; w=60":      {named},
		"RateLimit: api;a=50;w=30;c=2\nRateLimit-Policy: api;q=100;w=60":                                 {named},
		"X-RateLimit-Remaining-Tokens: 900\nX-RateLimit-Reset-Tokens: 20ms\n" +
			"Anthropic-RateLimit-Input-Tokens-Remaining: 7\nAnthropic-RateLimit-Input-Tokens-Reset: 2026-01-01T00:00:08Z": {
			{Name: "input-tokens", Remaining: 7, ResetAfter: 8 * time.Second},
			{Name: "tokens", Remaining: 900, ResetAfter: 20 * time.Millisecond},
		},
		"RateLimit: \"api\";r=-1;t=3":  nil,
		"RateLimit: \"api;r=1":         nil,
		"Content-Type: text/ratelimit": nil,
	} {
		if got := headers.ParseQuotas(parsedLines(text), hintTime); !reflect.DeepEqual(got, want) {
			t.Errorf("%q:\n got %+v\nwant %+v", text, got, want)
		}
	}
}

func TestTheTightestSixteenQuotasAreKept(t *testing.T) {
	h := http.Header{}
	for i := 40; i >= 0; i-- {
		h.Add("RateLimit", fmt.Sprintf("p%d;r=%d;t=1", i, i))
	}
	if got := headers.ParseQuotas(h, hintTime); len(got) != 16 || got[0].Name != "p0" {
		t.Errorf("got %+v", got)
	}
}

func TestConcurrencyLimitsAreRecognised(t *testing.T) {
	for text, want := range map[string]bool{
		"Stripe-Rate-Limited-Reason: endpoint-concurrency":          true,
		"Stripe-Rate-Limited-Reason: global-rate":                   false,
		"RateLimit-Policy: \"jobs\";q=5;qu=\"concurrent-requests\"": true,
		"RateLimit-Policy: \"concurrent-requests\";q=5;w=1":         false,
	} {
		if got := headers.NamesConcurrencyLimit(parsedLines(text)); got != want {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func FuzzParseWait(f *testing.F) {
	for _, c := range hintCases(f) {
		f.Add(c.text())
	}
	f.Fuzz(func(t *testing.T, text string) {
		h := parsedLines(text)
		wait, ok := headers.ParseWait(h, hintTime)
		if wait < 0 || !ok && wait != 0 {
			t.Errorf("%q: wait %v, ok %v", text, wait, ok)
		}
		if named, ok := headers.ParseRetryAfter(h, hintTime); ok && named != wait {
			t.Errorf("%q: wait %v, but Retry-After says %v", text, wait, named)
		}
	})
}

func FuzzParseQuotas(f *testing.F) {
	f.Add(`"api";r=50;t=30`, `"api";q=100;w=60;qu="concurrent-requests";pk=:YQ==:`, "5", "6m0s")
	f.Add("limit=100, remaining=0, reset=12", "100;w=60", "0.0", "1767225601250")
	f.Add(`%"a";r=@1, (a b);t=1`, `?1;w=1.5`, "-1", "2026-01-01T00:01Z")
	f.Fuzz(func(t *testing.T, combined, policy, remaining, reset string) {
		h := http.Header{
			"Ratelimit": {combined}, "Ratelimit-Policy": {policy},
			"X-Ratelimit-Limit": {remaining}, "X-Ratelimit-Remaining": {remaining}, "X-Ratelimit-Reset": {reset},
		}
		if headers.NamesConcurrencyLimit(h) && !strings.Contains(policy, "concurrent-requests") {
			t.Errorf("%q names no concurrency limit", policy)
		}
		for _, q := range headers.ParseQuotas(h, hintTime) {
			if q.Capacity < 0 || q.Remaining < 0 || q.ResetAfter < 0 || q.Period < 0 {
				t.Errorf("%v: %+v", h, q)
			}
		}
	})
}

func ExampleParseWait() {
	h := http.Header{}
	h.Set("X-RateLimit-Remaining-Tokens", "0")
	h.Set("X-RateLimit-Reset-Tokens", "6m0s")
	fmt.Println(headers.ParseWait(h, time.Now()))
	// Output: 6m0s true
}
