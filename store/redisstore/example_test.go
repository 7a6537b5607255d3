package redisstore_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/redisstore"
)

// Two replicas share one allowance.
func Example() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	addr := server.Addr()

	for replica := range 2 {
		rdb := redis.NewClient(&redis.Options{Addr: addr})
		defer rdb.Close()
		st, err := redisstore.New(rdb, redisstore.Config{})
		if err != nil {
			log.Fatal(err)
		}
		defer st.Close()

		limiter, err := ratelimit.New(ratelimit.Config{
			Name: "api", Store: st, Limits: []ratelimit.Limit{ratelimit.PerDay(1)}, Timeout: time.Minute,
		})
		if err != nil {
			log.Fatal(err)
		}
		d, _ := limiter.Allow(context.Background(), "alice")
		fmt.Println("replica", replica, d.Allowed)
	}
	// Output:
	// replica 0 true
	// replica 1 false
}
