package redisstore_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/store/redisstore"
)

// A logBook is a log that a test can search.
type logBook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBook) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logBook) count(words string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), words)
}

// A till is a replica that takes payments.
type till struct {
	t      *testing.T
	store  *redisstore.Store
	runner *idempotency.Runner
	log    logBook
	losses atomic.Int64 // that its hook has heard of
}

func openTill(t *testing.T, client redis.UniversalClient, cfg idempotency.Config) *till {
	t.Helper()
	p := &till{t: t}
	p.store = newRecordStore(t, client, p.log.logger())
	cfg.Name, cfg.Store, cfg.Timeout, cfg.Logger = "payments", p.store, time.Minute, p.log.logger()
	cfg.Hooks = []idempotency.Hook{func(_ context.Context, e idempotency.Event) {
		if e.Kind == idempotency.KindRecordsLost {
			p.losses.Add(1)
		}
	}}
	var err error
	if p.runner, err = idempotency.New(cfg); err != nil {
		t.Fatal(err)
	}
	return p
}

// pay uses a new key, and returns the attempt that the work saw, if it ran.
func (p *till) pay() (attempt *idempotency.Attempt, err error) {
	_, err = p.runner.Do(p.t.Context(), idempotency.Request{Scope: "alice", Key: rand.Text()}, func(ctx context.Context) (string, error) {
		a, _ := idempotency.AttemptFrom(ctx)
		attempt = &a
		return "paid", nil
	})
	return attempt, err
}

// wantDoubt pays, as soon as Redis answers, and checks what the work was told.
func (p *till) wantDoubt(when string, want bool) {
	p.t.Helper()
	var attempt *idempotency.Attempt
	eventually(p.t, "a payment runs", func() bool { attempt, _ = p.pay(); return attempt != nil })
	if attempt.MayHaveRun != want {
		p.t.Errorf("%s: MayHaveRun is %t, want %t", when, attempt.MayHaveRun, want)
	}
}

func TestAtMostOnceOnMiniredisNeedsNoOptIn(t *testing.T) {
	m := miniredis.RunT(t)
	p := openTill(t, redistest.Client(t, m.Addr()), idempotency.Config{AtMostOnce: true})
	for range 2 {
		if attempt, err := p.pay(); err != nil || attempt.MayHaveRun || p.log.count("\n") > 0 {
			t.Fatalf("got %+v, %v and the log %q; want a first run, and no word of a risk", attempt, err, &p.log.text)
		}
		m.FastForward(25 * time.Hour)
	}
}

func TestKeyedWorkIsRefusedOnARedisThatIsSetUpToLoseIt(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		args       string
		atMostOnce bool
		mend       string // empty if the server is sound
	}{
		{"--maxmemory 100mb --maxmemory-policy volatile-lru", false, "maxmemory-policy noeviction"},
		{"--maxmemory 100mb --maxmemory-policy allkeys-random --appendonly yes", true, "maxmemory-policy noeviction"},
		{"--maxmemory 100mb --maxmemory-policy noeviction", false, ""},
		{"--maxmemory 0 --maxmemory-policy allkeys-lru", false, ""},
		{"--appendonly no", true, "appendonly yes"},
		{"--appendonly yes", true, ""},
	} {
		client := redistest.Start(t, strings.Fields(c.args)...).Client(t)
		p := openTill(t, client, idempotency.Config{AtMostOnce: c.atMostOnce})
		attempt, err := p.pay()
		if c.mend == "" {
			if err != nil || p.log.count("\n") > 0 {
				t.Errorf("%+v: got %v, and the log %q; want neither", c, err, &p.log.text)
			}
			continue
		}
		if attempt != nil || !errors.Is(err, idempotency.ErrUnavailable) || p.log.count(c.mend) == 0 || p.log.count("RecordsMayBeLost") == 0 {
			t.Errorf("%+v: got %v, %v; want no run, ErrUnavailable, and both mends in the log", c, attempt, err)
		}
		if left := client.Keys(t.Context(), "weir:v1:r:*").Val(); len(left) > 0 {
			t.Errorf("%+v: the refused claim left %q", c, left)
		}
		if _, err := openTill(t, client, idempotency.Config{AtMostOnce: c.atMostOnce, RecordsMayBeLost: true}).pay(); err != nil {
			t.Errorf("%+v: with RecordsMayBeLost got %v", c, err)
		}
	}
}

func TestAChangeOfEvictionPolicyIsFollowed(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t, "--maxmemory", "100mb").Client(t)
	p := openTill(t, client, idempotency.Config{})
	for _, policy := range []string{"noeviction", "volatile-ttl", "noeviction"} {
		client.ConfigSet(t.Context(), "maxmemory-policy", policy)
		eventually(t, "payments follow "+policy, func() bool { _, err := p.pay(); return err == nil == (policy == "noeviction") })
	}
}

func TestEvictionIsOnlyAWarningForLimits(t *testing.T) {
	t.Parallel()
	var log logBook
	client := redistest.Start(t, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru").Client(t)
	l := quotaOn(t, newRecordStore(t, client, log.logger()), "api", 10)
	exactly(t, l, "key", 1)
	eventually(t, "the log names the mend", func() bool { return log.count("maxmemory-policy noeviction") == 1 })
	exactly(t, l, "key", 1)
}

func TestADeniedINFOIsSaidOnceAndWorkGoesOn(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, append(smallestUser(), "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru")...)
	p, admin := openTill(t, topology{Addrs: []string{server.Addr}}.asSmallestUser().client(t), idempotency.Config{AtMostOnce: true}), server.Client(t)
	eventually(t, "INFO has been denied three times", func() bool {
		if _, err := p.pay(); err != nil {
			t.Fatal(err)
		}
		denials := admin.ACLLog(t.Context(), 10).Val()
		return slices.ContainsFunc(denials, func(e *redis.ACLLogEntry) bool { return e.Object == "info" && e.Count >= 3 })
	})
	if n := p.log.count("INFO is not allowed"); n != 1 {
		t.Errorf("the log says so %d times, want once", n)
	}
}

func TestLostDataIsReportedAndKeptDataIsNot(t *testing.T) {
	t.Parallel()
	flush := func(t *testing.T, s *redistest.Server) error { return s.Client(t).FlushAll(t.Context()).Err() }
	crash := func(_ *testing.T, s *redistest.Server) error { return s.Restart() }
	for name, c := range map[string]struct {
		args           string
		snapshot, lost bool
		event          func(*testing.T, *redistest.Server) error
	}{
		"a flush":                    {"--appendonly yes", false, true, flush},
		"a crash with no files":      {"", false, true, crash},
		"a crash back to a snapshot": {"", true, true, crash},
		"a crash with an AOF":        {"--appendonly yes --appendfsync always", false, false, crash},
		"a flush of scripts": {"", false, false, func(t *testing.T, s *redistest.Server) error {
			return s.Client(t).ScriptFlush(t.Context()).Err()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, strings.Fields(c.args)...)
			tills := []*till{openTill(t, server.Client(t), idempotency.Config{}), openTill(t, server.Client(t), idempotency.Config{})}
			for i, p := range tills {
				if p.wantDoubt("before", false); i == 0 && c.snapshot {
					server.Client(t).Save(t.Context())
				}
			}
			if err := c.event(t, server); err != nil {
				t.Fatal(err)
			}
			slices.Reverse(tills) // the one that has lost a record goes first
			for _, p := range append(tills, openTill(t, server.Client(t), idempotency.Config{})) {
				p.wantDoubt("after", c.lost)
				p.wantDoubt("later", c.lost)
				if lines, events := p.log.count("Redis has lost data"), p.losses.Load(); lines > 1 || events != int64(lines) || lines == 1 != c.lost {
					t.Errorf("got %d lines in the log and %d events; want one of each: %t", lines, events, c.lost)
				}
			}
		})
	}
}

func TestAReplicaThatStartsAfterACrashBackToASnapshotIsTold(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	openTill(t, server.Client(t), idempotency.Config{}).wantDoubt("before", false)
	if err := errors.Join(server.Client(t).Save(t.Context()).Err(), server.Restart()); err != nil {
		t.Fatal(err)
	}
	openTill(t, server.Client(t), idempotency.Config{}).wantDoubt("after", true)
}

func TestALossIsInDoubtForOneTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, client := redistest.Virtual(t)
		p := openTill(t, client, idempotency.Config{TTL: time.Hour})
		p.wantDoubt("at first", false)
		time.Sleep(60 * 24 * time.Hour)
		p.wantDoubt("after every key has expired", false)
		m.FlushAll()
		p.wantDoubt("after a flush", true)
		time.Sleep(time.Hour - time.Second)
		p.wantDoubt("just within the TTL", true)
		time.Sleep(2 * time.Second)
		p.wantDoubt("after the TTL", false)
		late := openTill(t, redistest.VirtualClient(t, m), idempotency.Config{TTL: time.Hour})
		if late.wantDoubt("on a new replica", false); late.log.count("\n") > 0 || late.losses.Load() > 0 {
			t.Errorf("a new replica heard of an old loss: %s", &late.log.text)
		}
	})
}

func TestAReplicaThatHasOnlyLimitedSoFarIsToldOfALoss(t *testing.T) {
	for _, lost := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			m, client := redistest.Virtual(t)
			openTill(t, client, idempotency.Config{}).wantDoubt("before", false)
			if !lost {
				time.Sleep(20 * 24 * time.Hour) // no record is left, and the marker ends by itself
			}
			other := openTill(t, redistest.VirtualClient(t, m), idempotency.Config{})
			exactly(t, quotaOn(t, other.store, "api", 1), "key", 1)
			if synctest.Wait(); lost {
				m.FlushAll()
			} else {
				time.Sleep(20 * 24 * time.Hour)
			}
			other.wantDoubt("its first payment", lost)
		})
	}
}
