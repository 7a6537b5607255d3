// Command demo sends one payment to a server of its own until it is refused. The
// first request pays, the next are replays of it, and the last meets the limit.
//
//	go run ./example/demo
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

func main() {
	runner, err := idempotency.New(idempotency.Config{})
	if err != nil {
		log.Fatal(err)
	}
	limit := middleware.LimitByIP(ratelimit.PerHour(3))
	// With more than one caller, Scope must name the authenticated account.
	once := middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: middleware.SharedScope()})

	var payments atomic.Int64
	server := httptest.NewServer(limit(once(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, `{"payment":%d}`, payments.Add(1))
	}))))
	defer server.Close()

	for range 4 {
		if err := pay(server.URL); err != nil {
			log.Panic(err)
		}
	}
	fmt.Println("Payments made:", payments.Load())
}

func pay(url string) error {
	req, err := http.NewRequest(http.MethodPost, url, strings.NewReader(`{"amount":500}`))
	if err != nil {
		return err
	}
	req.Header.Set("Idempotency-Key", "order-1")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	for _, name := range []string{"X-RateLimit-Remaining", "Idempotent-Replayed", "Retry-After"} {
		if value := resp.Header.Get(name); value != "" {
			fmt.Printf("  %s: %s\n", name, value)
		}
	}
	body, err := io.ReadAll(resp.Body)
	fmt.Printf("  %s\n", strings.TrimSpace(string(body)))
	return err
}
