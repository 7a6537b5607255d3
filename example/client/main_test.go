package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
)

func TestPrintsEachAttemptWaitAndReplay(t *testing.T) {
	runner, err := idempotency.New(idempotency.Config{})
	if err != nil {
		t.Fatal(err)
	}
	var requests, made atomic.Int64
	once := middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: middleware.SharedScope(), Required: true})
	create := once(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintln(w, "receipt", made.Add(1))
	}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		create.ServeHTTP(w, r)
	}))
	defer server.Close()

	var out strings.Builder
	if err := run(t.Context(), options{server: server.Listener.Addr().String() + "/", payments: 2, loseEvery: 2}, &out); err != nil {
		t.Fatal(err)
	}
	rest := out.String()
	for _, want := range []string{"attempt 1: 429", "waiting", "attempt 2: 201", "receipt 1", "was lost", "waiting", "replayed", "receipt 2"} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("no %q in its place in:\n%s", want, &out)
		}
	}
	if made.Load() != 2 {
		t.Errorf("%d payments were made, want 2", made.Load())
	}
}
