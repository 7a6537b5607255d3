// Command write leaves one of everything in Redis, through the API of release
// e8f4f47. It is built in a checkout of that commit, and release_test.go reads
// what it leaves.
//
//	go run ./testdata/released ADDR   # writes to that Redis
//	go run ./testdata/released        # writes to a miniredis, and prints redis-e8f4f47.json
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/redisstore"
)

var ctx = context.Background()

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func main() {
	if len(os.Args) > 1 {
		write(redis.NewClient(&redis.Options{Addr: os.Args[1]}))
		return
	}
	m, at := must(miniredis.Run()), time.Date(2027, 3, 10, 12, 0, 0, 0, time.UTC)
	m.SetTime(at)
	rdb := redis.NewClient(&redis.Options{Addr: m.Addr()})
	write(rdb)

	type entry struct {
		Key     string             `json:"key"`
		TTL     int64              `json:"ttl_ms"`
		Text    []byte             `json:"text,omitempty"`
		Members map[string]float64 `json:"members,omitempty"`
	}
	var entries []entry
	for _, key := range m.Keys() {
		e := entry{Key: key, TTL: m.TTL(key).Milliseconds()}
		if m.Type(key) == "zset" {
			e.Members = must(m.SortedSet(key))
		} else {
			e.Text = []byte(must(m.Get(key)))
		}
		entries = append(entries, e)
	}
	fmt.Printf("%s\n", must(json.MarshalIndent(struct {
		At      time.Time `json:"at"`
		Entries []entry   `json:"entries"`
	}{at, entries}, "", " ")))
}

// write closes nothing, as if its process had crashed. Slots go last, since their lease is short.
func write(rdb *redis.Client) {
	st := must(redisstore.New(rdb, redisstore.Config{}))
	counters(st)
	rules(st)
	records(st)
	slots := must(ratelimit.NewCap(ratelimit.CapConfig{Name: "exports", Store: st, Max: 3, Timeout: time.Minute}))
	for range 2 {
		must(slots.Acquire(ctx, "acme"))
	}
}

func counters(st *redisstore.Store) {
	for name, texts := range map[string][]string{
		"bucket": {"10/1000d"}, "burst": {"5/1000d burst 10"}, "fixed": {"10/1000d fixed_window"},
		"sliding": {"10/1000d sliding_window"}, "log": {"10/1000d sliding_log"}, "several": {"100/s", "10/1000d fixed_window"},
	} {
		var limits []ratelimit.Limit
		for _, text := range texts {
			limits = append(limits, must(ratelimit.ParseLimit(text)))
		}
		limiter := must(ratelimit.New(ratelimit.Config{Name: name, Store: st, Limits: limits, Timeout: time.Minute}))
		must(limiter.AllowN(ctx, "acme", 3))
		must(limiter.AllowN(ctx, "acme", 4))
	}
}

func account(*http.Request) (string, error) { return "acme", nil }

func rules(st *redisstore.Store) {
	h := must(policy.Load("testdata/policy-v1.yaml", policy.Config{
		Name: "edge", Store: st, Timeout: time.Minute,
		Keys:  map[string]middleware.KeyFunc{"account": account},
		Plan:  func(*http.Request) (string, error) { return "free", nil },
		Costs: map[string]func(*http.Request) (int64, error){"tokens": func(*http.Request) (int64, error) { return 7, nil }},
	})).Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for _, path := range []string{"/login", "/login", "/login", "/v1/chat"} {
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, path, nil))
	}
}

func records(st *redisstore.Store) {
	running := make(chan struct{})
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.Header.Get("Idempotency-Key") {
		case "running":
			close(running)
			select {}
		case "unknown":
			panic(http.ErrAbortHandler)
		case "failed":
			w.WriteHeader(http.StatusInternalServerError)
		default:
			w.Header().Set("Location", "/payments/1")
			w.WriteHeader(http.StatusCreated)
			io.WriteString(w, "paid é\x00")
		}
	})
	send := func(cfg idempotency.Config, print middleware.FingerprintFunc, key, target string) {
		defer func() { _ = recover() }()
		cfg.Name, cfg.Store, cfg.Timeout, cfg.Lease = "payments", st, time.Minute, time.Hour
		r := httptest.NewRequest(http.MethodPost, target, strings.NewReader(`{"amount": 500, "currency": "usd"}`))
		r.Header.Set("Idempotency-Key", key)
		r.Header.Set("Content-Type", "application/json")
		once := middleware.Idempotency(must(idempotency.New(cfg)), middleware.IdempotencyConfig{Scope: account, Fingerprint: print})
		once(handler).ServeHTTP(httptest.NewRecorder(), r)
	}
	send(idempotency.Config{}, nil, "done", "/payments?b=2&a=1")
	send(idempotency.Config{}, nil, "escaped", "/pay%20ments/caf%C3%A9")
	send(idempotency.Config{}, middleware.FingerprintJSON, "json", "/payments")
	send(idempotency.Config{}, nil, "failed", "/payments")
	for range 2 {
		send(idempotency.Config{AtMostOnce: true}, nil, "unknown", "/payments")
	}
	go send(idempotency.Config{}, nil, "running", "/payments")
	<-running
}
