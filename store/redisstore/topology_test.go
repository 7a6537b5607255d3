package redisstore_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/redisstore"
	"github.com/weir/weir/store/storetest"
)

// A topology is the way to one deployment of Redis.
type topology redis.UniversalOptions

var topologyLog = slog.New(slog.DiscardHandler)

func (o topology) client(t *testing.T) redis.UniversalClient {
	client := redis.NewUniversalClient((*redis.UniversalOptions)(&o))
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// replica returns a Store with a client of its own.
func (o topology) replica(t *testing.T, localFirst bool) *redisstore.Store {
	t.Helper()
	s, err := redisstore.New(o.client(t), redisstore.Config{LocalFirst: localFirst, Logger: topologyLog})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// quotaOn returns a limiter of count for each key, which neither refills nor times out during a test.
func quotaOn(t *testing.T, s *redisstore.Store, name string, count int64) *ratelimit.Limiter {
	t.Helper()
	l, err := ratelimit.New(ratelimit.Config{
		Name: name, Store: s, Timeout: time.Minute, Logger: topologyLog,
		Limits: []ratelimit.Limit{{Count: count, Period: 3650 * 24 * time.Hour, Algorithm: ratelimit.FixedWindow}},
	})
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func runnerOn(t *testing.T, s *redisstore.Store, hooks ...idempotency.Hook) *idempotency.Runner {
	t.Helper()
	r, err := idempotency.New(idempotency.Config{
		Name: "payments", Store: s, Timeout: time.Minute, Lease: time.Hour, MaxRun: time.Hour, MaxWait: time.Minute, Hooks: hooks, Logger: topologyLog,
	})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// conforms runs every suite against the deployment.
func (o topology) conforms(t *testing.T) { o.conformsOn(t, o.replica(t, false), o.replica(t, false)) }

func (o topology) conformsOn(t *testing.T, a, b *redisstore.Store) {
	t.Run("limits", func(t *testing.T) {
		storetest.Limiter(t, func(*testing.T) storetest.LimiterHarness { return storetest.LimiterHarness{Store: a, Replica: b} })
	})
	t.Run("slots", func(t *testing.T) {
		storetest.Slots(t, func(*testing.T) storetest.SlotsHarness { return storetest.SlotsHarness{Store: a, Replica: b} })
	})
	t.Run("records", func(t *testing.T) {
		storetest.Records(t, func(*testing.T) storetest.RecordsHarness { return storetest.RecordsHarness{Store: a, Replica: b} })
	})
	t.Run("a waiter wakes", func(t *testing.T) { duplicateWaits(t, a, b, nil) })
	t.Run("local first", o.sharesABusyKey)
}

// duplicateWaits has a duplicate wait on one replica for work on another. If there
// is an outage meanwhile, it asks again as a client would after a 503.
func duplicateWaits(t *testing.T, first, second *redisstore.Store, outage func()) {
	req, asked := idempotency.Request{Scope: "alice", Key: rand.Text()}, make(chan struct{})
	tellAsked := sync.OnceFunc(func() { close(asked) })
	waiter := runnerOn(t, second, func(context.Context, idempotency.Event) { tellAsked() })
	var wg sync.WaitGroup
	defer wg.Wait()
	_, err := runnerOn(t, first).Do(t.Context(), req, func(context.Context) (string, error) {
		wg.Go(func() {
			again := func(context.Context) (string, error) { return "paid twice", nil }
			got, err := waiter.Do(t.Context(), req, again)
			for deadline := time.Now().Add(3 * time.Minute); outage != nil && errors.Is(err, idempotency.ErrUnavailable) && time.Now().Before(deadline); {
				time.Sleep(20 * time.Millisecond)
				got, err = waiter.Do(t.Context(), req, again)
			}
			if err != nil || got.Value != "paid" || !got.Replayed {
				t.Errorf("the duplicate got %+v, %v; want a replay of the first result", got, err)
			}
		})
		if <-asked; outage != nil {
			outage()
		}
		return "paid", nil
	})
	if err != nil {
		t.Errorf("the first call: %v", err)
	}
}

// sharesABusyKey checks that a LocalFirst replica gets credit, and that Redis has
// counted exactly what it admitted once that is back.
func (o topology) sharesABusyKey(t *testing.T) {
	const count = 1_000_000_000
	name, lender := rand.Text(), o.replica(t, true)
	local, exact := quotaOn(t, lender, name, count), quotaOn(t, o.replica(t, false), name, count)
	left, deadline := int64(count), time.Now().Add(time.Minute)
	for lent := false; !lent; {
		for range 50 {
			if d, err := local.Allow(t.Context(), "busy"); err != nil || !d.Allowed || d.Degraded {
				t.Fatalf("Allow = %v, %v", d, err)
			}
		}
		d, err := exact.Allow(t.Context(), "busy")
		if left -= 51; err != nil || !d.Allowed || d.Degraded || d.Remaining > left || time.Now().After(deadline) {
			t.Fatalf("Allow = %v, %v; want less than %d left, with the rest lent", d, err, left)
		}
		lent = d.Remaining < left
	}
	if err := lender.Close(); err != nil {
		t.Fatal(err)
	}
	wantLeft(t, exact, "busy", left)
}

func wantLeft(t *testing.T, l *ratelimit.Limiter, key string, want int64) {
	t.Helper()
	if d, err := l.Peek(t.Context(), key); err != nil || d.Degraded || d.Remaining != want {
		t.Errorf("Peek(%s) = %v, %v; want %d left in Redis", key, d, err, want)
	}
}

func TestValkey(t *testing.T) {
	t.Parallel()
	topology{Addrs: []string{redistest.StartBinary(t, "valkey-server").Addr}}.conforms(t)
}

func TestSentinelThroughAFailover(t *testing.T) {
	t.Parallel()
	set := redistest.StartSentinelSet(t, smallestUser()...)
	o := topology{Addrs: set.Addrs(), MasterName: redistest.MasterName}
	a, b := o.replica(t, false), o.replica(t, false)
	t.Run("before", func(t *testing.T) { o.conformsOn(t, a, b) })

	limiters := []*ratelimit.Limiter{quotaOn(t, a, "api", 10), quotaOn(t, o.asSmallestUser().replica(t, true), "api", 10)}
	for _, l := range limiters {
		if d, err := l.AllowN(t.Context(), "k", 3); err != nil || !d.Allowed || d.Degraded {
			t.Fatalf("AllowN = %v, %v", d, err)
		}
	}
	duplicateWaits(t, b, a, func() { set.FailOver(t) })
	for _, l := range limiters {
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
			if d, _ := l.Peek(t.Context(), "k"); !d.Degraded {
				break
			}
		}
		wantLeft(t, l, "k", 4)
	}
	t.Run("after", func(t *testing.T) { o.conformsOn(t, b, a) })
}

// smallestACL is what docs/redis.md gives, and clusterACL what it adds for a Cluster.
const (
	smallestACL = "~weir:v1:* resetchannels -@all +evalsha +eval +time +get +mget +set +del +pexpire +pttl +zadd +zcard +zrem +zremrangebyscore +zscore"
	clusterACL  = "+cluster|slots +asking"
)

// smallestUser returns the arguments that give a server that user.
func smallestUser(more ...string) []string {
	return strings.Fields(fmt.Sprint("--user weir on >secret ", smallestACL, " ", strings.Join(more, " ")))
}

func (o topology) asSmallestUser() topology {
	o.Username, o.Password = "weir", "secret"
	return o
}

func TestSmallestACL(t *testing.T) {
	t.Parallel()
	for _, binary := range []string{"redis-server", "valkey-server"} {
		t.Run(binary, func(t *testing.T) {
			server := redistest.StartBinary(t, binary, smallestUser()...)
			o := topology{Addrs: []string{server.Addr}}.asSmallestUser()
			if err := o.client(t).ScriptLoad(t.Context(), "return 1").Err(); !redis.IsPermissionError(err) {
				t.Fatalf("SCRIPT LOAD = %v, want it denied", err)
			}
			o.conforms(t)
			used := server.Client(t).Info(t.Context(), "commandstats").Val()
			for rule := range strings.FieldsSeq(smallestACL) {
				if command, ok := strings.CutPrefix(rule, "+"); ok && !strings.Contains(used, "cmdstat_"+command+":") {
					t.Errorf("the ACL allows %s, which nothing used", command)
				}
			}
		})
	}
}

// steps counts what callers have done, so that a test can wait for more.
type steps struct{ atomic.Int64 }

func (s *steps) awaitMore(t *testing.T, n int64) {
	for want := s.Load() + n; s.Load() < want && !t.Failed(); {
		time.Sleep(time.Millisecond)
	}
}
