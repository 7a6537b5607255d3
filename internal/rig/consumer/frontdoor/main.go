// Command frontdoor is a user's program with a limit, a replay and a retry on
// Redis. CI builds it outside the module, and runs it under chi and http.ServeMux.
package main

import (
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/alicebob/miniredis/v2"
	"github.com/go-chi/chi/v5"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/store/redisstore"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func pay(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusCreated)
	_, _ = io.WriteString(w, rand.Text())
}

func main() {
	m, err := miniredis.Run()
	check(err)
	defer m.Close()
	rdb, byAccount := redis.NewClient(&redis.Options{Addr: m.Addr()}), middleware.ByHeader("X-Account")

	st, err := redisstore.New(rdb, redisstore.Config{})
	check(err)
	defer st.Close()

	limiter, err := ratelimit.New(ratelimit.Config{Name: "api", Store: st,
		Limits: []ratelimit.Limit{ratelimit.PerSecond(10), ratelimit.PerDay(10_000)}})
	check(err)
	limit := middleware.RateLimit(limiter, middleware.RateLimitConfig{Key: byAccount})

	runner, err := idempotency.New(idempotency.Config{Name: "payments", Store: st})
	check(err)
	once := middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: byAccount})

	r := chi.NewRouter()
	r.With(limit, once).Post("/payments", pay)
	payUntilRetried("chi", r)

	mux := http.NewServeMux()
	mux.Handle("POST /payments", limit(once(http.HandlerFunc(pay))))
	payUntilRetried("ServeMux", mux)
}

// payUntilRetried sends one payment again and again, until the client has got through a 429.
func payUntilRetried(account string, h http.Handler) {
	var arrived atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		arrived.Add(1)
		h.ServeHTTP(w, r)
	}))
	defer server.Close()
	client, err := retryclient.New(retryclient.Config{})
	check(err)

	var first string
	for sent := range int64(1000) {
		req, err := http.NewRequest(http.MethodPost, server.URL+"/payments", nil)
		check(err)
		req.Header.Set("X-Account", account)
		req.Header.Set("Idempotency-Key", "order-1")
		resp, err := client.Do(req)
		check(err)
		id, err := io.ReadAll(resp.Body)
		check(err)
		check(resp.Body.Close())

		if sent == 0 {
			first = string(id)
		}
		if replayed := resp.Header.Get("Idempotent-Replayed") == "true"; resp.StatusCode != http.StatusCreated || string(id) != first || replayed != (sent > 0) {
			log.Fatalf("%s, request %d: got %s %q, replayed: %t; want the payment %q", account, sent, resp.Status, id, replayed, first)
		}
		if arrived.Load() > sent+1 {
			fmt.Printf("%s: one payment, %d replays and a retry\n", account, sent)
			return
		}
	}
	log.Fatalf("%s: no request was refused", account)
}
