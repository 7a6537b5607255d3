package main

import (
	"context"
	"log"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/bench/internal/compare"
	"github.com/weir/weir/bench/internal/relay"
	"github.com/weir/weir/idempotency"
)

// withDistantRedis is withRedis, with later clients 1 ms away.
func withDistantRedis(run func(*server)) {
	withRedis(func(s *server) {
		addr, stop, err := relay.Start(s.addr, time.Millisecond)
		check(err)
		s.addr, s.closers = addr, append(s.closers, stop)
		run(s)
	})
}

func onDistantRedis() {
	const where = "Redis 1 ms away"
	withDistantRedis(func(s *server) { s.compare(where, redisRow(1, 1, true), 0.95) })
	withDistantRedis(func(s *server) { s.compare(where, redisRow(10_000, 256, true), 7) })
	withDistantRedis(func(s *server) {
		runner := must(idempotency.New(idempotency.Config{Name: "bench", Store: s.store(false)}))
		results := compare.Run(redisRow(1, 256, true).plan, firstCalls("Weir", byRunner(runner)), firstCalls("SET NX and SET", byHand(s.client())))
		speed := compare.Print(where+", first idempotent calls, callers: 256", results[0], results[1])
		compare.Verdict(speed >= 2, "%.2fx the hand-written calls; want 2x", speed)
	})
}

// A once runs work under a key that it has not seen, and keeps the result.
type once func(key string, work func() string)

func firstCalls(name string, do once) compare.Contender {
	var keys atomic.Int64
	result := strings.Repeat("x", 256)
	return compare.Contender{Name: name, Run: func(_, n int) {
		for range n {
			ran := false
			if do(strconv.FormatInt(keys.Add(1), 10), func() string { ran = true; return result }); !ran {
				log.Panicf("%s did not run a first call", name)
			}
		}
	}}
}

func byRunner(r *idempotency.Runner) once {
	return func(key string, work func() string) {
		must(r.Do(context.Background(), idempotency.Request{Scope: "account", Key: key}, func(context.Context) (string, error) { return work(), nil }))
	}
}

// byHand has no fingerprint, no owner and no bound on its wait.
func byHand(client *redis.Client) once {
	ctx := context.Background()
	return func(key string, work func() string) {
		if key = "account:" + key; must(client.SetNX(ctx, key, "running", 15*time.Second).Result()) {
			check(client.Set(ctx, key, work(), 24*time.Hour).Err())
		}
	}
}
