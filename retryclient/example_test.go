package retryclient_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/breaker"
	"github.com/weir/weir/retryclient/retry"
)

// flakyServer answers 503 that many times, and then with what it was sent.
func flakyServer(failures int64) *httptest.Server {
	var served atomic.Int64
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if served.Add(1) <= failures {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, r.URL.Path, " ", r.Header.Get("Authorization"))
	}))
}

func show(resp *http.Response, err error) {
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	fmt.Println(strings.TrimSpace(fmt.Sprint(resp.StatusCode, " ", string(body))))
}

func Example() {
	server := flakyServer(1)
	defer server.Close()

	client, err := retryclient.New(retryclient.Config{})
	if err != nil {
		log.Fatal(err)
	}
	resp, err := client.Get(server.URL + "/prices")
	show(resp, err)
	// Output: 200 /prices
}

func ExampleError() {
	client, err := retryclient.New(retryclient.Config{Transport: fail(errReset), Profile: retry.Interactive, AddIdempotencyKey: true})
	if err != nil {
		log.Fatal(err)
	}
	_, err = client.Post("https://payments.test/charges", "application/json", strings.NewReader(`{"amount": 500}`))
	if e, ok := errors.AsType[*retryclient.Error](err); ok && e.MaybeProcessed {
		// Keep e.IdempotencyKey, and send the same request with it later.
		fmt.Println("unknown after", e.Attempts, "attempts")
	}
	// Output: unknown after 3 attempts
}

func ExampleWithOptions() {
	server := flakyServer(1)
	defer server.Close()
	client, err := retryclient.New(retryclient.Config{})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()

	// A search changes nothing, although it is a POST.
	ctx = retryclient.WithOptions(ctx, retryclient.Options{Safety: retryclient.Safe, MaxAttempts: 2})
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/search", strings.NewReader("weir"))
	if err != nil {
		log.Fatal(err)
	}
	show(client.Do(req))
	// Output: 200 /search
}

// A bearer signs each attempt with a token.
type bearer string

func (token bearer) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Authorization", "Bearer "+string(token))
	return http.DefaultTransport.RoundTrip(req)
}

func ExampleHedge() {
	server := flakyServer(0)
	defer server.Close()
	client, err := retryclient.New(retryclient.Config{
		Hedge:            retryclient.Hedge{After: 50 * time.Millisecond},
		FirstByteTimeout: 10 * time.Second,
		BodyIdleTimeout:  30 * time.Second,
		Resume:           true,
	})
	if err != nil {
		log.Fatal(err)
	}
	show(client.Get(server.URL + "/report"))
	// Output: 200 /report
}

func ExampleConfig_bulk() {
	server := flakyServer(4)
	defer server.Close()
	client, err := retryclient.New(retryclient.Config{Profile: retry.Bulk})
	if err != nil {
		log.Fatal(err)
	}
	show(client.Get(server.URL + "/prices"))
	// Output: 200 /prices
}

func ExampleTarget() {
	east, west := flakyServer(99), flakyServer(0)
	defer east.Close()
	defer west.Close()

	breakers, err := breaker.New(breaker.Config{Failures: 3, CoolDown: 30 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	client, err := retryclient.New(retryclient.Config{
		Breakers: breakers,
		Targets: []retryclient.Target{
			{Name: "east", URL: east.URL + "/v1", Transport: bearer("east-key"), Fallbacks: []string{"west"}},
			{Name: "west", URL: west.URL + "/api/v1", Transport: bearer("west-key")},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	show(client.Get(east.URL + "/v1/models"))
	// Output: 200 /api/v1/models Bearer west-key
}

func ExampleSettle() {
	server := flakyServer(0)
	defer server.Close()
	tokens, err := ratelimit.New(ratelimit.Config{Limits: []ratelimit.Limit{ratelimit.PerDay(1000)}})
	if err != nil {
		log.Fatal(err)
	}
	client, err := retryclient.New(retryclient.Config{Limiter: tokens})
	if err != nil {
		log.Fatal(err)
	}
	ctx := retryclient.WithOptions(context.Background(), retryclient.Options{LimiterKey: "team-a", Cost: 500})
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/complete", nil)
	if err != nil {
		log.Fatal(err)
	}
	resp, err := client.Do(req)
	show(resp, err)
	if err := retryclient.Settle(ctx, resp, 120); err != nil { // what the response said it used
		log.Fatal(err)
	}
	d, _ := tokens.Peek(ctx, "team-a")
	fmt.Println(d.Remaining, "left")
	// Output:
	// 200 /complete
	// 880 left
}

// These settings come nearest to go-retryablehttp's defaults.
func ExampleConfig_fromRetryableHTTP() {
	server := flakyServer(0)
	defer server.Close()
	client, err := retryclient.New(retryclient.Config{
		MaxAttempts: 5,
		Backoff:     retry.Backoff{Base: time.Second, Max: 30 * time.Second, NoJitter: true},
		Budget:      retry.Budget{Off: true},
	})
	if err != nil {
		log.Fatal(err)
	}
	show(client.Get(server.URL + "/prices"))
	// Output: 200 /prices
}

// A server that counts as httprate does, and a client that keeps to its quota.
func ExampleConfig_pacing() {
	limit := middleware.LimitByIP(ratelimit.Limit{Count: 100, Period: time.Minute, Algorithm: ratelimit.SlidingWindow})
	server := httptest.NewServer(limit(http.NotFoundHandler()))
	defer server.Close()

	client, err := retryclient.New(retryclient.Config{Pace: true, MaxConcurrent: 8})
	if err != nil {
		log.Fatal(err)
	}
	resp, err := client.Get(server.URL)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Header.Get("X-RateLimit-Remaining"))
	// Output: 99
}
