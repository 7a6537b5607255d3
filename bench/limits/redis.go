package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/bench/internal/compare"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/store/redisstore"
)

// A server is an empty Redis, and whatever has been opened on it.
type server struct {
	addr    string
	admin   *redis.Client
	closers []func() error
}

func withRedis(run func(*server)) {
	dir := must(os.MkdirTemp("", "weir-bench"))
	defer os.RemoveAll(dir)
	process := must(redistest.Launch("redis-server", dir))
	defer process.Stop()
	s := &server{addr: process.Addr}
	s.admin = s.client()
	run(s)
	for i := len(s.closers) - 1; i >= 0; i-- {
		check(s.closers[i]())
	}
}

func (s *server) client() *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: s.addr})
	s.closers = append(s.closers, c.Close)
	return c
}

func (s *server) store(localFirst bool) *redisstore.Store {
	st := must(redisstore.New(s.client(), redisstore.Config{LocalFirst: localFirst}))
	s.closers = append(s.closers, st.Close)
	return st
}

func (s *server) weir(name string, localFirst bool, count int) limiter {
	return weir(name, s.store(localFirst), count)
}

// info returns the number that follows prefix in Redis's INFO.
func (s *server) info(prefix string) float64 {
	_, rest, _ := strings.Cut(must(s.admin.Info(context.Background(), "all").Result()), "\n"+prefix)
	return must(strconv.ParseFloat(rest[:strings.IndexAny(rest, ",\r")], 64))
}

func redisRow(keys, callers int, allowed bool) row {
	return row{keys: keys, allowed: allowed, plan: compare.Plan{Callers: callers, Cores: 2, Rounds: 15, Turn: 100 * time.Millisecond}}
}

// redisCount is count for rows whose many keys are each seen only a few times a
// second. It is lower, so that a bucket is not full again, and its key gone, in between.
func (r row) redisCount() int {
	if r.allowed && r.keys > 1 {
		return 100_000
	}
	return r.count()
}

func onRedis() {
	for _, c := range []struct {
		row    row
		target float64
	}{
		{redisRow(1, 64, true), 12}, {redisRow(1, 64, false), 12},
		{redisRow(10_000, 64, true), 3}, {redisRow(10_000, 64, false), 3},
		{redisRow(1, 1, true), 0},
	} {
		withRedis(func(s *server) { s.compare("Redis on loopback", c.row, c.target) })
	}
}

// compare runs one row, which has no target if that is zero.
func (s *server) compare(where string, r row, target float64) {
	n := r.redisCount()
	results := r.run(s.weir("Weir", false, n), ululeOnRedis(s.client(), n), redisRate(s.client(), n))
	if speed := compare.Print(where+", "+r.String(), results[0], results[1:]...); target > 0 {
		compare.Verdict(speed >= target, "%.2fx the best peer; want %vx", speed, target)
	}
}

func localFirst() {
	withRedis(func(s *server) {
		r := redisRow(1, 64, true)
		n := r.count()
		local := s.weir("Weir, LocalFirst", true, n)
		results := r.run(local, ululeOnRedis(s.client(), n), redisRate(s.client(), n), weir("Weir, memstore", nil, n))
		speed := compare.Print("Local-first, "+r.String(), results[0], results[1:3]...)
		compare.Verdict(speed >= 100, "%.0fx the best peer; want 100x", speed)
		slower := results[3].SpeedOver(results[0])
		compare.Verdict(slower <= 1.5, "%.2fx memstore's time of %.1f ns; want at most 1.5x", slower, results[3].Median())
		compare.Verdict(results[0].Allocs < 0.005, "%.4f allocations; want 0", results[0].Allocs)

		before := s.info("cmdstat_evalsha:calls=")
		jobs := r.run(local)[0].Jobs
		calls := 1000 * (s.info("cmdstat_evalsha:calls=") - before) / float64(jobs)
		compare.Verdict(calls < 1, "%.4f script calls for 1,000 decisions; want under 1", calls)
	})
	withRedis(func(s *server) {
		r := redisRow(100_000, 64, true)
		r.plan.Rounds = 31
		results := r.run(s.weir("Weir, LocalFirst", true, r.redisCount()), s.weir("Weir, exact", false, r.redisCount()))
		speed := compare.Print("Local-first, quiet keys, "+r.String(), results[0], results[1])
		fmt.Printf("  %.2fx the exact path; want it no slower\n", speed)
	})
}
