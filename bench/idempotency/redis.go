package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/bench/internal/compare"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/store/redisstore"
)

func onRedis() error {
	dir, err := os.MkdirTemp("", "weir-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	server, err := redistest.Launch("redis-server", dir)
	if err != nil {
		return err
	}
	defer server.Stop()

	var writes atomic.Int64
	var replicas [2]idempotency.Config
	for i := range replicas {
		client := redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return countedConn{conn, &writes}, err
		}})
		defer client.Close()
		s, err := redisstore.New(client, redisstore.Config{})
		if err != nil {
			return err
		}
		defer s.Close()
		replicas[i] = idempotency.Config{Name: "bench", Store: s}
	}
	keys := newKeys(2300)
	roundTrips(replicas[0], &writes, keys[:2000])
	wakeUps(replicas, keys[2000:])
	return nil
}

// A countedConn counts writes. The client makes one for each round trip.
type countedConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countedConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func roundTrips(cfg idempotency.Config, writes *atomic.Int64, keys []string) {
	c := weirCaller(&cfg)
	c.send("loads-the-script")
	for _, row := range []struct {
		title  string
		target int64
	}{{"A first call on Redis", 2}, {"A replay on Redis", 1}} {
		before, began := writes.Load(), time.Now()
		for _, key := range keys {
			c.send(key)
		}
		trips, n := writes.Load()-before, int64(len(keys))
		fmt.Printf("\n%s\n  %.3f round trips, %v\n", row.title, float64(trips)/float64(n), time.Since(began)/time.Duration(n))
		compare.Verdict(trips <= row.target*n, "at most %d", row.target)
	}
}

// wakeUps times a duplicate on one replica from the moment that the handler on
// the other returns, so the save is included.
func wakeUps(replicas [2]idempotency.Config, keys []string) {
	running, returned := make(chan struct{}), make(chan time.Time, 1)
	slow := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		running <- struct{}{}
		time.Sleep(10 * time.Millisecond)
		respond(w)
		returned <- time.Now()
	})
	holder, waiter := sender(wrap(replicas[0], slow)), weirCaller(&replicas[1])
	var delays []time.Duration
	for _, key := range keys {
		done := make(chan struct{})
		go func() { holder(key); close(done) }()
		<-running
		waiter.send(key)
		delays = append(delays, time.Since(<-returned))
		<-done
	}
	slices.Sort(delays)
	median := delays[len(delays)/2]
	fmt.Printf("\nA waiter on another replica\n  answered %v after the result at the median, %v at the 99th percentile\n", median, delays[len(delays)*99/100])
	compare.Verdict(median <= 5*time.Millisecond && *waiter.runs == 0, "within 5 ms at the median")
}
