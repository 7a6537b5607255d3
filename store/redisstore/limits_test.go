package redisstore_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
	"github.com/weir/weir/store/redisstore"
	"github.com/weir/weir/store/storetest"
)

var utcMidnight = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func openLimitStore(t *testing.T, client redis.UniversalClient, cfg redisstore.Config) *redisstore.Store {
	t.Helper()
	s, err := redisstore.New(client, cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// patientLimiter never times out, so that every decision is the store's.
func patientLimiter(t *testing.T, s store.Limiter, name string, limits ...ratelimit.Limit) *ratelimit.Limiter {
	t.Helper()
	l, err := ratelimit.New(ratelimit.Config{Name: name, Store: s, Limits: limits, Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	return l
}

// exactly makes a decision that must not be degraded.
func exactly(t *testing.T, l *ratelimit.Limiter, key string, cost int64) ratelimit.Decision {
	t.Helper()
	d, err := l.AllowN(t.Context(), key, cost)
	if err != nil || d.Degraded {
		t.Errorf("AllowN(%q, %d) = %v, %v; want the store's decision", key, cost, d, err)
	}
	return d
}

func miniredisLimitHarness(t *testing.T) storetest.LimiterHarness {
	m, now := miniredis.RunT(t), utcMidnight
	m.SetTime(now)
	open := func() store.Limiter { return openLimitStore(t, redistest.Client(t, m.Addr()), redisstore.Config{}) }
	return storetest.LimiterHarness{Store: open(), Replica: open(), Advance: func(d time.Duration) {
		now = now.Add(d)
		m.SetTime(now)
		m.FastForward(d)
	}}
}

// storedClockHarness runs the scripts on a real Redis, in virtual time.
func storedClockHarness(t *testing.T, client *redis.Client) storetest.LimiterHarness {
	now := utcMidnight
	advance := func(d time.Duration) {
		now = now.Add(d)
		if err := client.Set(t.Context(), "clock", now.UnixMicro(), 0).Err(); err != nil {
			t.Fatal(err)
		}
	}
	advance(0)
	open := func() store.Limiter {
		s := openLimitStore(t, client, redisstore.Config{})
		s.UseStoredClock()
		return s
	}
	return storetest.LimiterHarness{Store: open(), Replica: open(), Advance: advance}
}

func TestLimiterConformsOnMiniredis(t *testing.T) {
	t.Parallel()
	storetest.Limiter(t, miniredisLimitHarness)
}

func TestLimiterConformsOnRedis(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t).Client(t)
	t.Run("virtual time", func(t *testing.T) {
		storetest.Limiter(t, func(t *testing.T) storetest.LimiterHarness { return storedClockHarness(t, client) })
	})
	for name, cfg := range map[string]redisstore.Config{"own clock": {}, "proxied": {Proxied: true}} {
		t.Run(name, func(t *testing.T) {
			storetest.Limiter(t, func(t *testing.T) storetest.LimiterHarness {
				return storetest.LimiterHarness{Store: openLimitStore(t, client, cfg), Replica: openLimitStore(t, client, cfg)}
			})
		})
	}
}

type timeline struct {
	Name   string
	Limits []struct {
		Algorithm    string
		Count, Burst int64
		PeriodMS     int64 `json:"period_ms"`
	}
	Steps []struct {
		AtMS            int64 `json:"at_ms"`
		Cost, Remaining int64
		Allowed         bool
		RetryAfterMS    int64 `json:"retry_after_ms"`
	}
}

func readTestdata[T any](t *testing.T, name string) (v T) {
	t.Helper()
	text, err := os.ReadFile("../../testdata/" + name)
	if err == nil {
		err = json.Unmarshal(text, &v)
	}
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestTimelinesHoldOnEveryStore(t *testing.T) {
	t.Parallel()
	runAll := func(t *testing.T, harness func(*testing.T) storetest.LimiterHarness) {
		for _, c := range readTestdata[[]timeline](t, "limits.json") {
			t.Run(c.Name, func(t *testing.T) { c.run(t, harness(t)) })
		}
	}
	t.Run("memory", func(t *testing.T) {
		runAll(t, func(*testing.T) storetest.LimiterHarness {
			now := utcMidnight
			return storetest.LimiterHarness{
				Store:   memstore.New(memstore.Config{Now: func() time.Time { return now }}),
				Advance: func(d time.Duration) { now = now.Add(d) },
			}
		})
	})
	t.Run("miniredis", func(t *testing.T) { runAll(t, miniredisLimitHarness) })
	t.Run("redis", func(t *testing.T) {
		client := redistest.Start(t).Client(t)
		runAll(t, func(t *testing.T) storetest.LimiterHarness { return storedClockHarness(t, client) })
	})
}

func (c timeline) run(t *testing.T, h storetest.LimiterHarness) {
	var limits []ratelimit.Limit
	for _, l := range c.Limits {
		limit, err := ratelimit.ParseLimit("1/s " + l.Algorithm)
		if err != nil {
			t.Fatal(err)
		}
		limit.Count, limit.Burst, limit.Period = l.Count, l.Burst, time.Duration(l.PeriodMS)*time.Millisecond
		limits = append(limits, limit)
	}
	limiter, at := patientLimiter(t, h.Store, c.Name, limits...), int64(0)
	for i, step := range c.Steps {
		h.Advance(time.Duration(step.AtMS-at) * time.Millisecond)
		at = step.AtMS
		d := exactly(t, limiter, "key", step.Cost)
		if d.Allowed != step.Allowed || d.Allowed && d.Remaining != step.Remaining || (d.RetryAfter+time.Millisecond-1).Milliseconds() != step.RetryAfterMS {
			t.Fatalf("step %d: got %v, want %+v", i, d, step)
		}
	}
}

func TestFastForwardAloneRefillsLimits(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"5/min", "5/day fixed_window", "5/day sliding_window", "5/min sliding_log"} {
		limit, _ := ratelimit.ParseLimit(text)
		m := miniredis.RunT(t)
		m.SetTime(utcMidnight.Add(time.Second))
		// The second limit keeps the key alive, so its TTL running out cannot be what frees the first.
		l := patientLimiter(t, openLimitStore(t, redistest.Client(t, m.Addr()), redisstore.Config{}), "api", limit, ratelimit.Limit{Count: 99, Period: 9000 * time.Hour})
		for range 3 {
			for range 5 {
				exactly(t, l, "key", 1)
			}
			wait := exactly(t, l, "key", 1).RetryAfter
			m.FastForward(wait - time.Second)
			if d := exactly(t, l, "key", 1); d.Allowed {
				t.Fatalf("%s: a second early, got %v; want a refusal", text, d)
			}
			m.FastForward(time.Second)
			if d := exactly(t, l, "key", 1); !d.Allowed {
				t.Fatalf("%s: after %v, got %v; want it allowed", text, wait, d)
			}
		}
	}
}

func TestKeysHideTheirTextAndExpireWhenWhole(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t).Client(t)
	l := patientLimiter(t, openLimitStore(t, client, redisstore.Config{Prefix: "shop"}), "secret-name", ratelimit.PerDay(4))
	exactly(t, l, "secret-key"+strings.Repeat("x", 5000), 1)
	keys := client.Keys(t.Context(), "*:l:*").Val()
	if len(keys) != 1 || !strings.HasPrefix(keys[0], "shop:v1:l:{") || len(keys[0]) != len("shop:v1:l:{}")+24 {
		t.Fatalf("got the keys %q, want one digest under shop:v1:l:", keys)
	}
	if ttl := client.PTTL(t.Context(), keys[0]).Val(); ttl > 6*time.Hour || ttl < 5*time.Hour {
		t.Errorf("got a TTL of %v, want the 6h that one token takes", ttl)
	}
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	client := redistest.Client(t, "127.0.0.1:0")
	for want, open := range map[string]func() (*redisstore.Store, error){
		"the client is nil":     func() (*redisstore.Store, error) { return redisstore.New(nil, redisstore.Config{}) },
		"client is nil; pass":   func() (*redisstore.Store, error) { return redisstore.New((*redis.Client)(nil), redisstore.Config{}) },
		`Config.Prefix is "a b`: func() (*redisstore.Store, error) { return redisstore.New(client, redisstore.Config{Prefix: "a b"}) },
	} {
		if _, err := open(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
