package redisstore_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/internal/rig/limittest"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
	"github.com/weir/weir/store/storetest"
)

func limitsOf(t *testing.T, text string) []ratelimit.Limit {
	t.Helper()
	limits, err := ratelimit.ParseLimits(text)
	if err != nil {
		t.Fatal(err)
	}
	return limits
}

// passes makes n requests, one after another, and returns how many passed.
func passes(t *testing.T, l *ratelimit.Limiter, key string, n int) (admitted int) {
	t.Helper()
	for range n {
		if exactly(t, l, key, 1).Allowed {
			admitted++
		}
	}
	return admitted
}

func usedBy(t *testing.T, l *ratelimit.Limiter, key string) int64 {
	t.Helper()
	usage, err := l.Usage(t.Context(), key)
	if err != nil {
		t.Fatal(err)
	}
	return usage[0].Used
}

// onBothServers runs a test on miniredis and on a real Redis, each with a clock that moves on demand.
func onBothServers(t *testing.T, test func(t *testing.T, harness func(*testing.T) storetest.LimiterHarness)) {
	t.Run("miniredis", func(t *testing.T) { test(t, miniredisLimitHarness) })
	t.Run("redis", func(t *testing.T) {
		client := redistest.Start(t).Client(t)
		test(t, func(t *testing.T) storetest.LimiterHarness { return storedClockHarness(t, client) })
	})
}

func TestCalendarCases(t *testing.T) {
	t.Parallel()
	onBothServers(t, func(t *testing.T, harness func(*testing.T) storetest.LimiterHarness) {
		limittest.Calendar(t, "../../testdata/calendar.json", harness)
	})
}

func TestRedissClockDecidesTheWindowHoweverFarItIsFromTheReplicas(t *testing.T) {
	t.Parallel()
	for _, year := range []int{1991, 2063} {
		synctest.Test(t, func(t *testing.T) {
			m, client := redistest.Virtual(t)
			m.SetTime(time.Date(year, time.June, 20, 0, 0, 0, 0, time.UTC))
			w := tap(client)
			l := patientLimiter(t, openLimitStore(t, client, redisstore.Config{}), "api", limitsOf(t, "5/month day=15 zone=Asia/Tokyo")...)
			d := exactly(t, l, "key", 1)
			if want := time.Date(year, time.July, 14, 15, 0, 0, 0, time.UTC); d.Remaining != 4 || !d.ResetAt().Equal(want) {
				t.Errorf("got %v with a reset at %v; want 4 remaining until %v", d, d.ResetAt().UTC(), want)
			}
			before := w.trips.Load()
			if got, trips := passes(t, l, "other", 6), w.trips.Load()-before; got != 5 || trips != 6 {
				t.Errorf("the next 6 requests got %d in %d round trips; want 5 in 6", got, trips)
			}
		})
	}
}

func TestFastForwardAloneEndsMonthsAndLocks(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"2/s", "2/month zone=Europe/Paris", "2/min sliding_log lockout=15m..1h", "2/month, 1000/1000d"} {
		m := miniredis.RunT(t)
		m.SetTime(utcMidnight)
		l := patientLimiter(t, openLimitStore(t, redistest.Client(t, m.Addr()), redisstore.Config{}), "api", limitsOf(t, text)...)
		for round := range 5 {
			exactly(t, l, "key", 2)
			wait := exactly(t, l, "key", 2).RetryAfter
			m.FastForward(wait - 100*time.Millisecond)
			if d := exactly(t, l, "key", 2); d.Allowed {
				t.Fatalf("%s, round %d: a little early, got %v; want a refusal", text, round, d)
			}
			m.FastForward(100 * time.Millisecond)
			if d, err := l.Peek(t.Context(), "key"); err != nil || d.Remaining != 2 {
				t.Fatalf("%s, round %d: after %v, got %v, %v; want 2 remaining", text, round, wait, d, err)
			}
		}
	}
}

// Each stored value of the golden file meets limits whose counts are 7 higher.
func TestReleasedCountersAreAdoptedByAChangedLimit(t *testing.T) {
	t.Parallel()
	golden := readTestdata[goldenLimits](t, "limits-v1.json")
	run := func(t *testing.T, addr string) {
		client := redistest.Client(t, addr)
		s := storedClockHarness(t, client).Store
		for _, c := range golden.Cases {
			client.Set(t.Context(), golden.RedisKey, c.After, 0)
			raised := c.Limits[0]
			if raised.Count += 7; raised.Burst > 0 {
				raised.Burst += 7
			}
			d := exactly(t, patientLimiter(t, s, golden.Name, raised), golden.Key, 1)
			oldID := c.After[strings.LastIndex(c.After[:len(c.After)-1], ";")+1:][:4]
			if after := client.Get(t.Context(), golden.RedisKey).Val(); d.Remaining != c.Remaining+6 || strings.Contains(after, oldID) {
				t.Errorf("%s: got %v and %q; want %d remaining, under the new limit alone", c.About, d, after, c.Remaining+6)
			}
		}
	}
	t.Run("miniredis", func(t *testing.T) { run(t, miniredis.RunT(t).Addr()) })
	t.Run("redis", func(t *testing.T) { run(t, redistest.Start(t).Addr) })
}

// chargesOn returns a charge of 1 for each key, under 3 a decade.
func chargesOn(t *testing.T, s store.Limiter, keys ...string) (charges []store.Charge) {
	t.Helper()
	set, err := store.NewLimitSet("api", store.Limit{Count: 3, Period: 3650 * 24 * time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range keys {
		charges = append(charges, store.Charge{Store: s, TakeRequest: store.TakeRequest{Limits: set, Key: key, Cost: 1}})
	}
	return charges
}

func wantRemaining(t *testing.T, c store.Charge, want int64) {
	t.Helper()
	c.Peek = true
	if res, err := c.Store.Take(t.Context(), c.TakeRequest); err != nil || res.Remaining != want {
		t.Errorf("key %q has %+v, %v; want %d remaining", c.Key, res, err, want)
	}
}

func TestSeveralKeysTakeOneCallOnASingleServer(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t).Client(t)
	w := tap(client)
	s, other := openLimitStore(t, client, redisstore.Config{}), openLimitStore(t, client, redisstore.Config{Prefix: "other"})
	charges := append(chargesOn(t, s, "org", "user"), chargesOn(t, other, "org")...)
	for i := range int64(4) {
		if res, err := s.TakeAll(t.Context(), charges); err != nil || res[2].Allowed != (i < 3) || w.calls.Load() != i+1 {
			t.Fatalf("request %d: got %+v, %v after %d calls; want one call for each, and 3 allowed", i+1, res, err, w.calls.Load())
		}
	}
}

func TestSeveralKeysAreLeftApartUnlessTheServerIsKnownToBeSingle(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := server.Client(t)
	s := openLimitStore(t, client, redisstore.Config{})
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": server.Addr}})
	t.Cleanup(func() { _ = ring.Close() })
	for name, charges := range map[string][]store.Charge{
		"a proxy":                chargesOn(t, openLimitStore(t, client, redisstore.Config{Proxied: true}), "org", "user"),
		"a ring":                 chargesOn(t, openLimitStore(t, ring, redisstore.Config{}), "org", "user"),
		"another client":         append(chargesOn(t, s, "org"), chargesOn(t, openLimitStore(t, server.Client(t), redisstore.Config{}), "user")...),
		"one key, by two Stores": append(chargesOn(t, s, "org"), chargesOn(t, openLimitStore(t, client, redisstore.Config{}), "org")...),
	} {
		if _, err := charges[0].Store.(*redisstore.Store).TakeAll(t.Context(), charges); !errors.Is(err, store.ErrApart) {
			t.Errorf("%s: got %v, want ErrApart", name, err)
		}
		wantRemaining(t, charges[0], 3)
	}
}

func TestAnUnreadableKeyAmongSeveralChargesNone(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t).Client(t)
	s := openLimitStore(t, client, redisstore.Config{})
	client.Set(t.Context(), s.LimitKey("api", "damaged"), "hello", 0)
	charges := chargesOn(t, s, "before", "damaged", "after")
	if _, err := s.TakeAll(t.Context(), charges); !errors.Is(err, store.ErrUnreadable) {
		t.Errorf("got %v, want ErrUnreadable", err)
	}
	wantRemaining(t, charges[0], 3)
	wantRemaining(t, charges[2], 3)
}

func TestALockedKeyOutlivesItsCounterAndThenExpires(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t).Client(t)
	s := openLimitStore(t, client, redisstore.Config{})
	passes(t, patientLimiter(t, s, "login", limitsOf(t, "1/min lockout=15m..1h")...), "key", 2)
	if ttl := client.PTTL(t.Context(), s.LimitKey("login", "key")).Val(); ttl > 76*time.Minute+time.Second || ttl < 70*time.Minute {
		t.Errorf("got a TTL of %v; want the lock's 15m, and the 61m for which it is remembered", ttl)
	}
}

func TestFastForwardReachesEveryKeyOfABatch(t *testing.T) {
	t.Parallel()
	m := miniredis.RunT(t)
	m.SetTime(utcMidnight)
	s := openLimitStore(t, redistest.Client(t, m.Addr()), redisstore.Config{})
	set := (*quota.Set)(chargesOn(t, s, "any")[0].Limits)
	take := func(cost int64, keys ...string) []int64 {
		admitted, err := s.TakeFrom(set, cost, keys...)
		if err != nil {
			t.Fatal(err)
		}
		return admitted
	}
	take(3, "old", "older")
	m.FastForward(1217 * 24 * time.Hour)
	take(1, "new")
	if got := take(1, "new", "old", "older", "old"); !slices.Equal(got, []int64{1, 1, 1, 0}) {
		t.Errorf("a token's time later, one call admitted %v; want all but the last", got)
	}
}
