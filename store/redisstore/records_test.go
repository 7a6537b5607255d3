package redisstore_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/rig/recordtest"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
	"github.com/weir/weir/store/storetest"
)

func newRecordStore(t *testing.T, client redis.UniversalClient, log *slog.Logger) *redisstore.Store {
	t.Helper()
	s, err := redisstore.New(client, redisstore.Config{Logger: log})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func recordStoreAt(t *testing.T, addr string) *redisstore.Store {
	return newRecordStore(t, redistest.Client(t, addr), nil)
}

func namedClaim(key string, owner byte) store.RecordClaim {
	return store.RecordClaim{Key: sha256.Sum256([]byte(key)), Owner: [16]byte{owner}, Lease: time.Hour, TTL: 24 * time.Hour}
}

func mustClaimRecord(t *testing.T, s store.Records, c store.RecordClaim, granted bool) store.Record {
	t.Helper()
	got, err := s.ClaimRecord(t.Context(), c)
	if err != nil || got.Granted != granted {
		t.Fatalf("ClaimRecord = %+v, %v; want granted to be %v", got, err, granted)
	}
	return got
}

func mustCompleteRecord(t *testing.T, s store.Records, c store.RecordClaim, result string) {
	t.Helper()
	if ok, err := s.CompleteRecord(t.Context(), c, result); err != nil || !ok {
		t.Fatalf("CompleteRecord = %v, %v; want true", ok, err)
	}
}

func onBothRecordServers(t *testing.T, test func(t *testing.T, addr string)) {
	t.Run("miniredis", func(t *testing.T) { test(t, miniredis.RunT(t).Addr()) })
	t.Run("redis", func(t *testing.T) { test(t, redistest.Start(t).Addr) })
}

func TestRecordsConformOnMiniredis(t *testing.T) {
	storetest.Records(t, func(t *testing.T) storetest.RecordsHarness {
		m := miniredis.RunT(t)
		return storetest.RecordsHarness{Store: recordStoreAt(t, m.Addr()), Replica: recordStoreAt(t, m.Addr()), Advance: m.FastForward}
	})
}

func TestRecordsConformOnRedis(t *testing.T) {
	server := redistest.Start(t)
	storetest.Records(t, func(t *testing.T) storetest.RecordsHarness {
		return storetest.RecordsHarness{Store: recordStoreAt(t, server.Addr), Replica: recordStoreAt(t, server.Addr)}
	})
}

func TestRecordsConformForAUserWithNoChannels(t *testing.T) {
	server := redistest.Start(t)
	err := server.Client(t).Do(t.Context(), "acl", "setuser", "weir", "on", ">secret", "~weir:*", "resetchannels",
		"+eval", "+evalsha", "+get", "+set", "+del", "+pttl", "+pexpire").Err()
	if err != nil {
		t.Fatal(err)
	}
	client := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "weir", Password: "secret"})
	t.Cleanup(func() { _ = client.Close() })
	quiet := slog.New(slog.DiscardHandler)
	storetest.Records(t, func(t *testing.T) storetest.RecordsHarness {
		return storetest.RecordsHarness{Store: newRecordStore(t, client, quiet), Replica: newRecordStore(t, client, quiet)}
	})
}

func TestRecordHistoriesAreLinearizable(t *testing.T) {
	server := redistest.Start(t)
	recordtest.Linearizable(t, 20, recordStoreAt(t, server.Addr), recordStoreAt(t, server.Addr))
}

func TestRecordCallsAreSafeAfterALostReply(t *testing.T) {
	server := redistest.Start(t)
	proxy := redistest.NewProxy(t, server.Addr)
	s := recordStoreAt(t, proxy.Addr)
	mustClaimRecord(t, s, namedClaim("loads the script", 1), true)
	loseThenRepeat := func(op string, call func() (bool, error), want bool) {
		t.Helper()
		proxy.CutReplies(op, 1)
		if _, err := call(); err == nil || errors.Is(err, store.ErrNotApplied) {
			t.Fatalf("%s with its reply lost gave %v, want an error that leaves the effect open", op, err)
		}
		if got, err := call(); err != nil || got != want {
			t.Fatalf("%s, repeated = %v, %v; want %v", op, got, err, want)
		}
	}
	for i, end := range []struct {
		op       string
		call     func(store.RecordClaim) (bool, error)
		repeat   bool
		state    store.RecordState
		attempts int
	}{
		{"fail", func(c store.RecordClaim) (bool, error) { return s.FailRecord(t.Context(), c) }, false, store.RecordFailed, 1},
		{"release", func(c store.RecordClaim) (bool, error) { return s.ReleaseRecord(t.Context(), c) }, false, store.RecordFailed, 1},
		{"complete", func(c store.RecordClaim) (bool, error) { return s.CompleteRecord(t.Context(), c, "x") }, true, store.RecordDone, 2},
	} {
		c := namedClaim("k", byte(i))
		loseThenRepeat("claim", func() (bool, error) { r, err := s.ClaimRecord(t.Context(), c); return r.Granted, err }, true)
		loseThenRepeat("renew", func() (bool, error) { return s.RenewRecord(t.Context(), c) }, true)
		loseThenRepeat(end.op, func() (bool, error) { return end.call(c) }, end.repeat)
		if got, err := s.LookupRecord(t.Context(), c.Key); err != nil || got.State != end.state || got.Attempts != end.attempts {
			t.Fatalf("after %s the record is %+v, %v; want %v with %d attempts", end.op, got, err, end.state, end.attempts)
		}
	}
}

func TestUnreadableRecordIsAnErrorAndNeverAMiss(t *testing.T) {
	onBothRecordServers(t, func(t *testing.T, addr string) {
		ctx, client, s, c := t.Context(), redistest.Client(t, addr), recordStoreAt(t, addr), namedClaim("k", 1)
		mustClaimRecord(t, s, c, true)
		key := client.Keys(ctx, "weir:v1:r:*").Val()[0]
		good := client.Get(ctx, key).Val()
		for _, value := range []string{"", "junk", "2" + good[1:], good[:60], strings.Replace(good, "running", "paused", 1), strings.Replace(good, " 0000", " ", 1), "a hash"} {
			if value == "a hash" {
				client.HSet(ctx, key, "a", "b")
			} else {
				client.Set(ctx, key, value, time.Hour)
			}
			_, claimErr := s.ClaimRecord(ctx, namedClaim("k", 2))
			_, completeErr := s.CompleteRecord(ctx, c, "x")
			_, lookupErr := s.LookupRecord(ctx, c.Key)
			for _, err := range []error{claimErr, completeErr, lookupErr} {
				if !errors.Is(err, store.ErrRecordUnreadable) {
					t.Errorf("a call on the record %q gave %v, want ErrRecordUnreadable", value, err)
				}
			}
			if ok, err := s.ForgetRecord(ctx, c.Key); !ok || err != nil {
				t.Errorf("ForgetRecord of %q = %v, %v; want true", value, ok, err)
			}
		}
	})
}

func TestFullRedisRefusesNewRecordsAndSettlesOldOnes(t *testing.T) {
	for _, binary := range []string{"redis-server", "valkey-server"} {
		t.Run(binary, func(t *testing.T) {
			server := redistest.StartBinary(t, binary)
			s, c := recordStoreAt(t, server.Addr), namedClaim("old", 1)
			mustClaimRecord(t, s, c, true)
			if err := server.Client(t).ConfigSet(t.Context(), "maxmemory", "1").Err(); err != nil {
				t.Fatal(err)
			}
			if _, err := s.ClaimRecord(t.Context(), namedClaim("new", 1)); !errors.Is(err, store.ErrRecordsFull) {
				t.Errorf("a new claim gave %v, want ErrRecordsFull", err)
			}
			mustClaimRecord(t, s, namedClaim("old", 2), false)
			if ok, err := s.RenewRecord(t.Context(), c); !ok || err != nil {
				t.Errorf("RenewRecord = %v, %v; want true", ok, err)
			}
			mustCompleteRecord(t, s, c, "kept")
			if got := mustClaimRecord(t, s, namedClaim("old", 2), false); got.Result != "kept" {
				t.Errorf("the replay is %q, want kept", got.Result)
			}
		})
	}
}

func TestNoNewRecordSlipsIntoAFullRedisBehindAnOldOne(t *testing.T) {
	client := redistest.Start(t).Client(t)
	s := newRecordStore(t, client, nil)
	var wg sync.WaitGroup
	for i := range 100 {
		wg.Go(func() { mustClaimRecord(t, s, namedClaim(strconv.Itoa(i), 1), true) })
	}
	wg.Wait()
	if err := client.ConfigSet(t.Context(), "maxmemory", "1").Err(); err != nil {
		t.Fatal(err)
	}
	for i := range 100 {
		wg.Go(func() { mustCompleteRecord(t, s, namedClaim(strconv.Itoa(i), 1), "kept") })
		wg.Go(func() {
			if _, err := s.ClaimRecord(t.Context(), namedClaim(strconv.Itoa(100+i), 1)); !errors.Is(err, store.ErrRecordsFull) {
				t.Errorf("a new claim gave %v, want ErrRecordsFull", err)
			}
		})
	}
	wg.Wait()
}

func TestEvictionPolicyIsWarnedOfOnce(t *testing.T) {
	for policy, want := range map[string]int{"noeviction": 0, "volatile-lru": 1, "allkeys-lfu": 1} {
		server := redistest.Start(t, "--maxmemory", "100mb", "--maxmemory-policy", policy, "--rename-command", "CONFIG", "")
		var log bytes.Buffer
		s := newRecordStore(t, server.Client(t), slog.New(slog.NewTextHandler(&log, nil)))
		for _, key := range []string{"a", "b", "c"} {
			c := namedClaim(key, 1)
			c.MayBeLost = true
			mustClaimRecord(t, s, c, true)
		}
		if got := strings.Count(log.String(), "maxmemory_policy="+policy); got != want {
			t.Errorf("%s was warned of %d times, want %d:\n%s", policy, got, want, &log)
		}
	}
}

func TestRecordsAreRefusedOnClientsThatMoveKeys(t *testing.T) {
	m := miniredis.RunT(t)
	multi, err := redis.NewMultiDBClient(t.Context(), &redis.MultiDBOptions{
		Clients: []redis.MultiDBClientConfig{{Options: &redis.Options{Addr: m.Addr()}, Weight: 1}},
	})
	if err != nil {
		t.Fatal(err)
	}
	for name, client := range map[string]redis.UniversalClient{
		"Ring": redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": m.Addr()}}), "MultiDBClient": multi,
	} {
		t.Cleanup(func() { _ = client.Close() })
		s := newRecordStore(t, client, nil)
		_, claimErr := s.ClaimRecord(t.Context(), namedClaim("k", 1))
		for _, err := range []error{s.CheckRecords(), claimErr} {
			if err == nil || !strings.Contains(err.Error(), name) {
				t.Errorf("got %v, want an error that names the %s", err, name)
			}
		}
		if keys := m.Keys(); len(keys) != 0 {
			t.Errorf("the %s was given %q", name, keys)
		}
		exactly(t, quotaOn(t, s, name, 1), "limits still work", 1)
		_ = s.Close()
		m.FlushAll()
	}
}

func TestRecordWatchesShareOneSubscriptionThatSurvivesARestart(t *testing.T) {
	server := redistest.Start(t)
	client, holder, watcher := server.Client(t), recordStoreAt(t, server.Addr), recordStoreAt(t, server.Addr)
	awaitSubscribers := func(want int64) {
		t.Helper()
		const channel = "weir:v1:records"
		for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(5 * time.Millisecond) {
			counts, err := client.PubSubNumSub(t.Context(), channel).Result()
			if err == nil && counts[channel] == want {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("subscribers: %v, %v; want %d", counts, err, want)
			}
		}
	}
	wake := make(chan struct{}, 1)
	for _, key := range []string{"a", "b", "k"} {
		defer watcher.WatchRecord(namedClaim(key, 1).Key, wake)()
	}
	awaitSubscribers(1)
	if err := server.Restart(); err != nil {
		t.Fatal(err)
	}
	awaitSubscribers(1)

	mustClaimRecord(t, holder, namedClaim("alone", 1), true)
	mustCompleteRecord(t, holder, namedClaim("alone", 1), "")
	if stats := client.Info(t.Context(), "commandstats").Val(); strings.Contains(stats, "cmdstat_publish") {
		t.Error("the end of a record that nobody awaited was published")
	}
	mustClaimRecord(t, holder, namedClaim("k", 1), true)
	mustClaimRecord(t, watcher, namedClaim("k", 2), false)
	select {
	case <-wake:
	default:
	}
	mustCompleteRecord(t, holder, namedClaim("k", 1), "")
	select {
	case <-wake:
	case <-time.After(30 * time.Second):
		t.Error("no wake-up after the restart")
	}
	if err := watcher.Close(); err != nil {
		t.Error(err)
	}
	awaitSubscribers(0)
}

// The file pins the key's name and the value in each state, both read and written.
func TestRecordFormatIsPinned(t *testing.T) {
	var golden struct {
		Key, Owner, Fingerprint, RedisKey, Result string
		Values                                    map[string]string
	}
	text, err := os.ReadFile("../../testdata/redis-record.json")
	if err := errors.Join(err, json.Unmarshal(text, &golden)); err != nil {
		t.Fatal(err)
	}
	c := store.RecordClaim{Lease: time.Hour, TTL: 24 * time.Hour}
	for text, into := range map[string][]byte{golden.Key: c.Key[:], golden.Owner: c.Owner[:], golden.Fingerprint: c.Fingerprint[:]} {
		if _, err := hex.Decode(into, []byte(text)); err != nil {
			t.Fatal(err)
		}
	}
	rival := c
	rival.Owner[0]++
	rival.AtMostOnce, rival.MayBeLost = true, true

	onBothRecordServers(t, func(t *testing.T, addr string) {
		ctx, client, s := t.Context(), redistest.Client(t, addr), recordStoreAt(t, addr)
		for name, reach := range map[string]func(){
			"running":         func() {},
			"running awaited": func() { mustClaimRecord(t, s, rival, false) },
			"done":            func() { mustCompleteRecord(t, s, c, golden.Result) },
			"failed":          func() { _, _ = s.FailRecord(ctx, c) },
			"unknown":         func() { _, _ = s.FailRecord(ctx, c); mustClaimRecord(t, s, rival, false) },
		} {
			client.FlushAll(ctx)
			mustClaimRecord(t, s, c, true)
			reach()
			if got := client.Get(ctx, golden.RedisKey).Val(); got != golden.Values[name] || client.PTTL(ctx, golden.RedisKey).Val() <= 0 {
				t.Errorf("%s is written as %q, want %q with a TTL; the keys are %q", name, got, golden.Values[name], client.Keys(ctx, "*").Val())
			}
			client.Set(ctx, golden.RedisKey, golden.Values[name], 25*time.Hour)
			got, err := s.LookupRecord(ctx, c.Key)
			if err != nil || !strings.HasPrefix(name, got.State.String()) || got.Fingerprint != c.Fingerprint || got.Attempts != 1 ||
				(got.Result == golden.Result) != (name == "done") || (got.LeaseLeft > 0) != (got.State == store.RecordRunning) {
				t.Errorf("%s is read as %+v, %v", name, got, err)
			}
		}
	})
}
