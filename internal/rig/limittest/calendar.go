// Package limittest runs the project's case files of limits on a store.
package limittest

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/storetest"
)

// Calendar runs the cases of the calendar.json at path, each on a new harness,
// whose clock must move on demand.
func Calendar(t *testing.T, path string, harness func(*testing.T) storetest.LimiterHarness) {
	var cases []struct {
		Limit   ratelimit.Limit
		At, End time.Time
	}
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &cases)
	}
	if err != nil || len(cases) == 0 {
		t.Fatalf("%s has %d cases: %v", path, len(cases), err)
	}
	for _, c := range cases {
		t.Run(c.Limit.String()+" at "+c.At.Format(time.RFC3339), func(t *testing.T) {
			h := harness(t)
			allow := func(limit ratelimit.Limit, cost int64) ratelimit.Decision {
				l, err := ratelimit.New(ratelimit.Config{Name: "calendar", Store: h.Store, Limits: []ratelimit.Limit{limit}, Timeout: time.Minute})
				if err != nil {
					t.Fatal(err)
				}
				d, err := l.AllowN(t.Context(), t.Name(), cost)
				if err != nil || d.Degraded {
					t.Fatalf("got %v, %v; want the store's decision", d, err)
				}
				return d
			}
			h.Advance(c.At.Sub(allow(ratelimit.PerSecond(1), 0).ResetAt()))
			if d := allow(c.Limit, c.Limit.Count); !d.Allowed || !d.ResetAt().Equal(c.End) {
				t.Fatalf("got %v with a reset at %v; want it allowed, and %v", d, d.ResetAt().UTC(), c.End)
			}
			h.Advance(c.End.Sub(c.At) - time.Millisecond)
			if d := allow(c.Limit, 1); d.Allowed || d.RetryAfter != time.Millisecond {
				t.Fatalf("a millisecond before the end, got %v; want that wait", d)
			}
			h.Advance(time.Millisecond)
			if d := allow(c.Limit, c.Limit.Count); !d.Allowed {
				t.Fatalf("at the end, got %v; want a whole allowance", d)
			}
		})
	}
}
