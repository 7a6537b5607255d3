package weir_test

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
)

// These are the tests that docs/testing.md shows.

func oneADay(t *testing.T, st store.Limiter) (allowed func() bool) {
	limiter, err := ratelimit.New(ratelimit.Config{
		Name: "api", Store: st, Limits: []ratelimit.Limit{ratelimit.PerDay(1)},
		Timeout: time.Minute, // a busy machine must not look like an outage
	})
	if err != nil {
		t.Fatal(err)
	}
	return func() bool {
		d, err := limiter.Allow(t.Context(), "alice")
		if err != nil || d.Degraded {
			t.Fatalf("got %v, %v; want the store's decision", d, err)
		}
		return d.Allowed
	}
}

func storeOver(t *testing.T, rdb *redis.Client) *redisstore.Store {
	st, err := redisstore.New(rdb, redisstore.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = st.Close(), rdb.Close() })
	return st
}

func TestLimitInVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		allowed := oneADay(t, nil)
		if !allowed() || allowed() {
			t.Fatal("want one request to pass, and the next refused")
		}
		time.Sleep(24 * time.Hour) // takes no real time
		if !allowed() {
			t.Error("refused a day later")
		}
	})
}

func TestLimitOnMiniredis(t *testing.T) {
	m := miniredis.RunT(t)
	allowed := oneADay(t, storeOver(t, redis.NewClient(&redis.Options{Addr: m.Addr()})))
	if !allowed() || allowed() {
		t.Fatal("want one request to pass, and the next refused")
	}
	m.FastForward(24 * time.Hour)
	if !allowed() {
		t.Error("refused a day later")
	}
}

func TestLimitOnMiniredisInVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := miniredis.NewMiniRedis()
		m.ClockTTL(true)
		t.Cleanup(m.Close)
		rdb := redis.NewClient(&redis.Options{
			Addr:     "127.0.0.1:6379", // never dialled, but it must not be a host name
			PoolSize: 100,              // above the test's concurrency
			Dialer:   func(context.Context, string, string) (net.Conn, error) { return m.Dial() },
		})
		allowed := oneADay(t, storeOver(t, rdb))
		if !allowed() || allowed() {
			t.Fatal("want one request to pass, and the next refused")
		}
		time.Sleep(24 * time.Hour)
		if !allowed() {
			t.Error("refused a day later")
		}
	})
}
