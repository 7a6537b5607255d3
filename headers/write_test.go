package headers_test

import (
	"fmt"
	"math"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dunglas/httpsfv"

	"github.com/weir/weir/headers"
)

func allowanceOf(name string, remaining int64, reset time.Duration) *headers.Allowance {
	return &headers.Allowance{
		Capacity: 100, Remaining: remaining, ResetAt: time.Unix(1000, 0).Add(reset), ResetAfter: reset, Cost: 2,
		Policies: []headers.Policy{{Name: name, Count: 100, Period: time.Minute}},
	}
}

func writeIn(s headers.Style, h http.Header, a *headers.Allowance) {
	(&headers.Writer{Style: s}).Write(h, a)
}

func writtenBy(s headers.Style, a *headers.Allowance) http.Header {
	h := http.Header{}
	writeIn(s, h, a)
	return h
}

func TestEachStyleWritesItsFieldsAndNamesThem(t *testing.T) {
	const x = "X-Ratelimit-Limit: 100\nX-Ratelimit-Remaining: 50\nX-Ratelimit-Reset: 1030\n"
	const policy = "Ratelimit-Policy: \"api\";q=100;w=60\n"
	for style, want := range map[headers.Style]string{
		0:                       x,
		headers.StyleXRateLimit: x,
		headers.StyleDraft11:    "Ratelimit: \"api\";r=50;t=30\n" + policy,
		headers.StyleDraft12:    "Ratelimit: \"api\";a=50;w=30;c=2\n" + policy,
		headers.StyleXRateLimit | headers.StyleDraft11 | headers.StyleDraft12: "Ratelimit: \"api\";r=50;t=30;a=50;w=30;c=2\n" + policy + x,
		headers.StyleNone:                        "",
		headers.StyleNone | headers.StyleDraft11: "",
	} {
		h := writtenBy(style, allowanceOf("api", 50, 29*time.Second+1))
		var text strings.Builder
		_ = h.Write(&text)
		if got := strings.ReplaceAll(text.String(), "\r", ""); got != want {
			t.Errorf("style %04b wrote\n%swant\n%s", style, got, want)
		}
		h.Set("Retry-After", "1")
		names := style.Names()
		for _, name := range names {
			if h.Get(name) == "" {
				t.Errorf("style %04b names %s, and does not write it", style, name)
			}
		}
		if len(names) != len(h) {
			t.Errorf("style %04b names %v, and writes %v", style, names, h)
		}
		if headers.DeleteRateLimit(h); len(h) != 1 {
			t.Errorf("DeleteRateLimit left %v, want Retry-After alone", h)
		}
	}
}

func TestWriteKeepsTheTighterLimitInEitherOrder(t *testing.T) {
	tight := allowanceOf("tight", 5, 30*time.Second)
	refusal := allowanceOf("refusal", 70, time.Minute)
	refusal.Refused, refusal.RetryAfter = true, time.Second
	for _, style := range []headers.Style{headers.StyleXRateLimit, headers.StyleDraft11, headers.StyleDraft12, 7} {
		for _, loose := range []*headers.Allowance{allowanceOf(`a";r=0;a=0`, 6, time.Hour), allowanceOf("sooner", 5, 29*time.Second)} {
			for _, c := range [][3]*headers.Allowance{{tight, loose, tight}, {loose, tight, tight}, {tight, refusal, refusal}} {
				h := writtenBy(style, c[0])
				writeIn(style, h, c[1])
				if want := writtenBy(style, c[2]); !reflect.DeepEqual(h, want) {
					t.Errorf("%s then %s gave %v, want %v", c[0].Policies[0].Name, c[1].Policies[0].Name, h, want)
				}
			}
		}
	}
}

func TestFieldsOfDifferentStylesNeverDisagree(t *testing.T) {
	loose, tight := allowanceOf("loose", 9, time.Minute), allowanceOf("tight", 1, time.Minute)
	h := writtenBy(headers.StyleXRateLimit, loose)
	writeIn(headers.StyleDraft12, h, tight)
	want := writtenBy(headers.StyleXRateLimit|headers.StyleDraft12, tight)
	if writeIn(headers.StyleNone, h, allowanceOf("hidden", 0, time.Minute)); !reflect.DeepEqual(h, want) {
		t.Errorf("fields = %v, want %v", h, want)
	}
	if writeIn(headers.StyleNone, h, &headers.Allowance{Refused: true}); len(h) != 0 {
		t.Errorf("a refusal with no fields of its own left another limit's: %v", h)
	}
}

func TestPolicyWindowsAreWholeSeconds(t *testing.T) {
	got := writtenBy(headers.StyleDraft11, &headers.Allowance{Policies: []headers.Policy{
		{Count: 3, Period: 100 * time.Millisecond}, {Count: 3, Period: 1500 * time.Millisecond}, {Count: 3},
	}}).Get("RateLimit-Policy")
	if want := `"default";q=30;w=1, "default-2";q=4;w=2, "default-3";q=3`; got != want {
		t.Errorf("RateLimit-Policy = %s, want %s", got, want)
	}
}

func TestAddingToOneFieldLeavesItsNeighbours(t *testing.T) {
	h := writtenBy(7, allowanceOf("api", 50, time.Second))
	want := h.Clone()
	for name := range want {
		h.Add(name, "more")
		want.Add(name, "more")
	}
	if !reflect.DeepEqual(h, want) {
		t.Errorf("fields = %v, want %v", h, want)
	}
}

func TestLaterWritesNeverChangeAnEarlierResponse(t *testing.T) {
	var writer headers.Writer
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			responses := make([]http.Header, 300)
			for i := range responses {
				responses[i] = http.Header{}
				writer.Write(responses[i], &headers.Allowance{Capacity: math.MaxInt64, Remaining: int64(i / 2), ResetAt: time.Unix(int64(i), 0)})
				responses[i]["X-Ratelimit-Limit"][0] += "!"
			}
			for i, h := range responses {
				want := fmt.Sprintf("map[X-Ratelimit-Limit:[9223372036854775807!] X-Ratelimit-Remaining:[%d] X-Ratelimit-Reset:[%d]]", i/2, i)
				if got := fmt.Sprint(h); got != want {
					t.Errorf("response %d = %s, want %s", i, got, want)
				}
			}
		})
	}
	wg.Wait()
}

func FuzzIETFFieldsAreWellFormed(f *testing.F) {
	f.Add("api", "api", int64(5), int64(time.Second))
	f.Add("a\r\nSet-Cookie: x", `"\`, int64(math.MaxInt64), int64(1))
	f.Add("é", "\xff", int64(-1), int64(math.MaxInt64))
	f.Fuzz(func(t *testing.T, a, b string, n, d int64) {
		h := writtenBy(headers.StyleDraft11|headers.StyleDraft12, &headers.Allowance{
			Remaining: n, Cost: n, ResetAfter: time.Duration(d),
			Policies: []headers.Policy{{Name: a, Count: n, Period: time.Duration(d)}, {Name: b}},
		})
		state, err := httpsfv.UnmarshalList(h.Values("RateLimit"))
		policies, err2 := httpsfv.UnmarshalList(h.Values("RateLimit-Policy"))
		if err != nil || err2 != nil || len(state) != 1 || len(policies) != 2 {
			t.Fatalf("%v is not one item and two policies: %v, %v", h, err, err2)
		}
		if first := policies[0].(httpsfv.Item).Value; state[0].(httpsfv.Item).Value != first || policies[1].(httpsfv.Item).Value == first {
			t.Errorf("%v does not name the first policy alone", h)
		}
	})
}

func ExampleWriter() {
	writer := &headers.Writer{Style: headers.StyleDraft11}
	h := http.Header{}
	writer.Write(h, &headers.Allowance{
		Remaining: 50, ResetAfter: 30 * time.Second,
		Policies: []headers.Policy{{Name: "api", Count: 100, Period: time.Minute}},
	})
	fmt.Println(h.Get("RateLimit"))
	fmt.Println(h.Get("RateLimit-Policy"))
	// Output:
	// "api";r=50;t=30
	// "api";q=100;w=60
}

func ExampleStyle_Names() {
	style := headers.StyleXRateLimit | headers.StyleDraft11
	exposed := strings.Join(style.Names(), ", ") // for Access-Control-Expose-Headers
	fmt.Println(exposed)
	// Output: X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, RateLimit, RateLimit-Policy, Retry-After
}
