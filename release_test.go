package weir_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
)

// These tests read what testdata/released/write.go left, built at this commit.
const released = "e8f4f47"

func succeeds[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func TestWhatTheReleaseStoredOpensWhole(t *testing.T) {
	var dump struct {
		At      time.Time
		Entries []struct {
			Key     string
			TTL     int64 `json:"ttl_ms"`
			Text    []byte
			Members map[string]float64
		}
	}
	if err := json.Unmarshal(succeeds(os.ReadFile("testdata/released/redis-"+released+".json"))(t), &dump); err != nil {
		t.Fatal(err)
	}
	m := miniredis.RunT(t)
	m.SetTime(dump.At)
	rdb := redistest.Client(t, m.Addr())
	for _, e := range dump.Entries {
		for member, score := range e.Members {
			succeeds(rdb.ZAdd(t.Context(), e.Key, redis.Z{Score: score, Member: member}).Result())(t)
		}
		if e.Members == nil {
			succeeds(rdb.Set(t.Context(), e.Key, e.Text, 0).Result())(t)
		}
		m.SetTTL(e.Key, time.Duration(e.TTL)*time.Millisecond)
	}
	st := openReleased(t, rdb)

	// These last seconds, so they are checked only here, where the clock stands still.
	t.Run("slots", func(t *testing.T) {
		slots := succeeds(ratelimit.NewCap(ratelimit.CapConfig{Name: "exports", Store: st, Max: 3, Timeout: time.Minute}))(t)
		for _, want := range []bool{true, false} {
			slot := succeeds(slots.Acquire(t.Context(), "acme"))(t)
			defer slot.Release()
			if slot.Allowed != want || slot.Degraded {
				t.Errorf("beside the release's two of three slots: got %+v, want Allowed %t", slot, want)
			}
		}
	})
	t.Run("plan", func(t *testing.T) {
		if got := releasedPolicy(t, st)("/v1/chat").Header().Get("X-RateLimit-Remaining"); got != "6" {
			t.Errorf("after two costs of 7 from a burst of 20, %q remain, want 6", got)
		}
	})
}

func TestWhatTheReleaseWritesToARealRedisOpensWhole(t *testing.T) {
	server := redistest.Start(t, "--appendonly", "yes")
	if exec.Command("git", "cat-file", "-e", released).Run() != nil {
		t.Skip("this copy has no git history to build the release from")
	}
	// Today's go.mod has all that the release needs, so nothing is downloaded.
	write := exec.Command("sh", "-ec", `git archive $1 | tar -xC "$2"; cp go.mod go.sum "$2"; cp -r testdata/released "$2/testdata"
		cd "$2"; go run ./testdata/released $3`, "sh", released, t.TempDir(), server.Addr)
	if out, err := write.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	openReleased(t, server.Client(t))
}

func openReleased(t *testing.T, rdb *redis.Client) *redisstore.Store {
	st := succeeds(redisstore.New(rdb, redisstore.Config{}))(t)
	t.Cleanup(func() { _ = st.Close() })
	t.Run("counters", func(t *testing.T) { checkReleasedCounters(t, st) })
	t.Run("records", func(t *testing.T) { checkReleasedRecords(t, st) })
	t.Run("policy file", func(t *testing.T) {
		post := releasedPolicy(t, st)
		for i, want := range []int{200, 200, 429} {
			if got := post("/login").Code; got != want {
				t.Errorf("login %d of 5: got %d, want %d", 4+i, got, want)
			}
		}
	})
	return st
}

func checkReleasedCounters(t *testing.T, st *redisstore.Store) {
	for name, texts := range map[string][]string{
		"bucket": {"10/1000d"}, "burst": {"5/1000d burst 10"}, "fixed": {"10/1000d fixed_window"},
		"sliding": {"10/1000d sliding_window"}, "log": {"10/1000d sliding_log"}, "several": {"100/s", "10/1000d fixed_window"},
	} {
		var limits []ratelimit.Limit
		for _, text := range texts {
			limits = append(limits, succeeds(ratelimit.ParseLimit(text))(t))
		}
		limiter := succeeds(ratelimit.New(ratelimit.Config{Name: name, Store: st, Limits: limits, Timeout: time.Minute}))(t)
		for i, want := range []bool{true, true, true, false} {
			if d := succeeds(limiter.Allow(t.Context(), "acme"))(t); d.Allowed != want || d.Degraded {
				t.Errorf("%v, call %d of 10: got %v, want Allowed %t", texts, 8+i, d, want)
			}
		}
	}
}

func acme(*http.Request) (string, error) { return "acme", nil }

func releasedPolicy(t *testing.T, st *redisstore.Store) (post func(path string) *httptest.ResponseRecorder) {
	h := succeeds(policy.Load("testdata/policy-v1.yaml", policy.Config{
		Name: "edge", Store: st, Timeout: time.Minute,
		Keys:  map[string]middleware.KeyFunc{"account": acme},
		Plan:  func(*http.Request) (string, error) { return "free", nil },
		Costs: map[string]func(*http.Request) (int64, error){"tokens": func(*http.Request) (int64, error) { return 7, nil }},
	}))(t).Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	return func(path string) *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, path, nil))
		return w
	}
}

func checkReleasedRecords(t *testing.T, st *redisstore.Store) {
	const body, replay = `{"amount": 500, "currency": "usd"}`, "paid é\x00"
	runner := succeeds(idempotency.New(idempotency.Config{Name: "payments", Store: st, Timeout: time.Minute, MaxWait: -1}))(t)
	for _, c := range []struct {
		key, target, body string
		fingerprint       middleware.FingerprintFunc
		state             store.RecordState
		status            int
		holds             string
	}{
		{"done", "/payments?b=2&a=1", body, nil, store.RecordDone, 201, replay},
		{"done", "/payments?b=2&a=1", `{"amount": 5}`, nil, store.RecordDone, 422, ""},
		{"escaped", "/pay%20ments/caf%C3%A9", body, nil, store.RecordDone, 201, replay},
		{"json", "/payments", `{"currency":"usd","amount":500}`, middleware.FingerprintJSON, store.RecordDone, 201, replay},
		{"failed", "/payments", body, nil, store.RecordFailed, 200, "attempt 2"},
		{"running", "/payments", body, nil, store.RecordRunning, 409, ""},
		{"unknown", "/payments", body, nil, store.RecordUnknown, 500, "unknown"},
	} {
		if got := succeeds(runner.Lookup(t.Context(), "acme", c.key))(t).State; got != c.state {
			t.Errorf("record %q is %v, want %v", c.key, got, c.state)
		}
		r, w := httptest.NewRequest(http.MethodPost, c.target, strings.NewReader(c.body)), httptest.NewRecorder()
		r.Header.Set("Idempotency-Key", c.key)
		r.Header.Set("Content-Type", "application/json")
		once := middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: acme, Fingerprint: c.fingerprint})
		once(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			attempt, _ := idempotency.AttemptFrom(r.Context())
			fmt.Fprint(w, "attempt ", attempt.Number)
		})).ServeHTTP(w, r)
		if w.Code != c.status || !strings.Contains(w.Body.String(), c.holds) || c.holds == replay && w.Header().Get("Location") != "/payments/1" {
			t.Errorf("key %q with %s: got %d %v %q, want %d with %q", c.key, c.body, w.Code, w.Header(), w.Body, c.status, c.holds)
		}
	}
}
