package main

import (
	"context"
	"log"
	"sync"
	"time"

	"github.com/go-chi/httprate"
	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	sethvargo "github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	throttledstore "github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"
	"golang.org/x/time/rate"

	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
)

// Every limit is a count for this period, which is long so that keys keep their state.
const period = 30 * 24 * time.Hour

// weir has default settings. A degraded decision stops the run, since it is not
// the work that is being measured.
func weir(name string, st store.Limiter, count int) limiter {
	l := must(ratelimit.New(ratelimit.Config{
		Name: name, Store: st, Limits: []ratelimit.Limit{{Count: int64(count), Period: period}},
	}))
	return limiter{name, func(key string) bool {
		d, err := l.Allow(context.Background(), key)
		if err != nil || d.Degraded {
			log.Panicf("%s: degraded: %t, error: %v", name, d.Degraded, err)
		}
		return d.Allowed
	}}
}

var memoryPeers = []func(count int) limiter{sethvargoLimiter, timeRate, httprateLimiter, ululeInMemory, throttledLimiter}

func sethvargoLimiter(count int) limiter {
	s := must(sethvargo.New(&sethvargo.Config{Tokens: uint64(count), Interval: period}))
	return limiter{"sethvargo/go-limiter", func(key string) bool {
		_, _, _, ok, err := s.Take(context.Background(), key)
		check(err)
		return ok
	}}
}

func timeRate(count int) limiter {
	var limiters sync.Map
	return limiter{"x/time/rate behind a map", func(key string) bool {
		l, ok := limiters.Load(key)
		if !ok {
			l, _ = limiters.LoadOrStore(key, rate.NewLimiter(rate.Limit(float64(count)/period.Seconds()), count))
		}
		return l.(*rate.Limiter).Allow()
	}}
}

// httprate decides only inside an HTTP handler. This is its counter alone, the
// part that is not HTTP, without the lock that it holds around the two calls.
func httprateLimiter(count int) limiter {
	counter := httprate.NewLocalLimitCounter(period)
	return limiter{"httprate's counter", func(key string) bool {
		window := time.Now().UTC().Truncate(period)
		current, _, err := counter.Get(key, window, window.Add(-period))
		check(err)
		return current < count && counter.Increment(key, window) == nil
	}}
}

func ululeInMemory(count int) limiter { return ululeOver(ululememory.NewStore(), count) }

func ululeOnRedis(client *redis.Client, count int) limiter {
	return ululeOver(must(ululeredis.NewStore(client)), count)
}

func ululeOver(st ulule.Store, count int) limiter {
	l := ulule.New(st, ulule.Rate{Period: period, Limit: int64(count)})
	return limiter{"ulule/limiter", func(key string) bool { return !must(l.Get(context.Background(), key)).Reached }}
}

func throttledLimiter(count int) limiter {
	l := must(throttled.NewGCRARateLimiterCtx(must(throttledstore.NewCtx(0)),
		throttled.RateQuota{MaxRate: throttled.PerDuration(count, period), MaxBurst: count - 1}))
	l.SetMaxCASAttemptsLimit(1 << 20) // at its default of 10, callers of one key get errors
	return limiter{"throttled", func(key string) bool {
		limited, _, err := l.RateLimitCtx(context.Background(), key, 1)
		check(err)
		return !limited
	}}
}

func redisRate(client *redis.Client, count int) limiter {
	l, limit := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: count, Burst: count, Period: period}
	return limiter{"go-redis/redis_rate", func(key string) bool { return must(l.Allow(context.Background(), key, limit)).Allowed > 0 }}
}
