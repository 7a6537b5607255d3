package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/weir/weir/ratelimit"
)

func Example() {
	limiter, err := ratelimit.New(ratelimit.Config{Limits: []ratelimit.Limit{ratelimit.PerHour(2)}})
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		d, err := limiter.Allow(context.Background(), "alice")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(d.Allowed, d.Remaining, d.RetryAfter.Round(time.Minute))
	}
	// Output:
	// true 1 0s
	// true 0 0s
	// false 0 30m0s
}

func ExampleParseLimit() {
	fmt.Println(ratelimit.ParseLimit("5 per 15 minutes, sliding log"))
	_, err := ratelimit.ParseLimit("0.5/s")
	fmt.Println(err)
	// Output:
	// 5/15m sliding_log <nil>
	// ratelimit: limit "0.5/s": the count 0.5 is a fraction; write 1/2s
}

// Charge an estimate before the work, and its true cost afterwards.
func ExampleLimiter_Settle() {
	ctx := context.Background()
	limiter, err := ratelimit.New(ratelimit.Config{Limits: []ratelimit.Limit{ratelimit.PerDay(1000)}})
	if err != nil {
		log.Fatal(err)
	}
	d, err := limiter.AllowN(ctx, "alice", 800)
	if err != nil || !d.Allowed {
		return
	}
	if err := limiter.Settle(ctx, &d, 150); err != nil {
		log.Print(err)
	}
	d, _ = limiter.Peek(ctx, "alice")
	fmt.Println(d.Remaining)
	// Output: 850
}

// Wait does not sleep toward a deadline that it cannot meet.
func ExampleLimiter_Wait() {
	limiter, err := ratelimit.New(ratelimit.Config{Limits: []ratelimit.Limit{ratelimit.PerHour(1)}})
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for range 2 {
		d, err := limiter.Wait(ctx, "exports")
		fmt.Println(d.Allowed, errors.Is(err, ratelimit.ErrDeadline))
	}
	// Output:
	// true false
	// false true
}

// A user who is being refused takes nothing from the organisation.
func ExampleAllowAll() {
	ctx := context.Background()
	orgs, _ := ratelimit.New(ratelimit.Config{Limits: []ratelimit.Limit{ratelimit.PerMonth(1000)}})
	users, _ := ratelimit.New(ratelimit.Config{Limits: []ratelimit.Limit{ratelimit.PerHour(2)}})
	for range 3 {
		ds, err := ratelimit.AllowAll(ctx, ratelimit.Charge{Limiter: orgs, Key: "acme"}, ratelimit.Charge{Limiter: users, Key: "alice"})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(ds[0].Allowed, ds[0].Remaining, ds[1].Remaining)
	}
	// Output:
	// true 999 1
	// true 998 0
	// false 998 0
}
