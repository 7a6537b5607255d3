//go:build unix

package main

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/pgstore"
	"github.com/weir/weir/store/redisstore"
)

const (
	modeDefault     = "default"
	modeAtMostOnce  = "at-most-once"
	modeTransaction = "transaction"
	modeUnprotected = "unprotected"

	storeTimeout = 300 * time.Millisecond

	// serverEnv holds a serverConfig, and makes this program a server.
	serverEnv = "WEIR_FAULTS_SERVER"
)

type serverConfig struct {
	Number              int
	Mode, Store, Ledger string
	Lease               time.Duration
	PerSecond           int64 // the rate limit
}

// serveIfChild returns only in the parent. A server prints its address, and ends
// with its standard input, so it cannot outlive the parent.
func serveIfChild() {
	text := os.Getenv(serverEnv)
	if text == "" {
		return
	}
	var cfg serverConfig
	if err := json.Unmarshal([]byte(text), &cfg); err != nil {
		log.Fatal(err)
	}
	handler, handlerErr := cfg.handler()
	listener, listenErr := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(handlerErr, listenErr); err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr())
	go func() { log.Fatal(http.Serve(listener, handler)) }()
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(1)
}

func (cfg serverConfig) handler() (http.Handler, error) {
	quiet := slog.New(slog.DiscardHandler) // of faults that are the point
	st, err := cfg.openStore(quiet)
	if err != nil {
		return nil, err
	}
	limiter, err := ratelimit.New(ratelimit.Config{Name: "api", Store: st, Logger: quiet,
		Limits: []ratelimit.Limit{{Count: cfg.PerSecond, Period: time.Second, Burst: 15}}})
	if err != nil {
		return nil, err
	}
	runner, err := idempotency.New(idempotency.Config{Name: "payments", Store: st, Logger: quiet,
		Timeout: storeTimeout, Lease: cfg.Lease, AtMostOnce: cfg.Mode == modeAtMostOnce})
	if err != nil {
		return nil, err
	}
	account, h := middleware.ByHeader("Account"), cfg.pay(st)
	if cfg.Mode != modeUnprotected {
		h = middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: account, Required: true})(h)
	}
	return middleware.RateLimit(limiter, middleware.RateLimitConfig{Key: account, Logger: quiet})(h), nil
}

type backend interface {
	store.Limiter
	store.Records
}

func (cfg serverConfig) openStore(logger *slog.Logger) (backend, error) {
	if cfg.Mode == modeTransaction {
		return openPostgres(cfg.Store, logger)
	}
	logging.Disable()
	return redisstore.New(redis.NewClient(&redis.Options{Addr: cfg.Store, PoolSize: 64, ReadTimeout: time.Second}), redisstore.Config{Logger: logger})
}

// pay does nothing to prevent duplicates, and does not stop when its lease is lost,
// as a careless handler would not.
func (cfg serverConfig) pay(st backend) http.Handler {
	provider := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: workers}}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		attempt, _ := idempotency.AttemptFrom(r.Context())
		e := entry{Attempt: attempt.Number, Server: cfg.Number, Charge: rand.Text()}
		if err := json.NewDecoder(r.Body).Decode(&e); err != nil { // it holds only the payment's number
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		if pg, ok := st.(*pgstore.Store); ok {
			if err := insertEntry(r.Context(), pg, e); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
		}
		body, _ := json.Marshal(e) // strings and numbers cannot fail
		reply, err := provider.Post(cfg.Ledger, "application/json", bytes.NewReader(body))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		_ = reply.Body.Close()
		time.Sleep(5 * time.Millisecond)
		answer := e.receipt()
		w.Header().Set("Content-Type", answer.contentType)
		w.Header().Set("Location", answer.location)
		w.WriteHeader(http.StatusCreated)
		_, _ = io.WriteString(w, answer.body)
	})
}
