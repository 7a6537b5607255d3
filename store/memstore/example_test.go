package memstore_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/memstore"
)

// A test can give the store a clock of its own.
func ExampleNew() {
	now := time.Now()
	st := memstore.New(memstore.Config{Now: func() time.Time { return now }})
	limiter, err := ratelimit.New(ratelimit.Config{Name: "api", Store: st, Limits: []ratelimit.Limit{ratelimit.PerDay(1)}})
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		d, _ := limiter.Allow(context.Background(), "alice")
		fmt.Println(d.Allowed, d.RetryAfter)
		now = now.Add(d.RetryAfter)
	}
	// Output:
	// true 0s
	// false 24h0m0s
	// true 0s
}
