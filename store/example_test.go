package store_test

import (
	"fmt"
	"log"
	"time"

	"github.com/weir/weir/store"
)

// A back end reads a request's limits from its LimitSet.
func ExampleLimitSet() {
	set, err := store.NewLimitSet("api", store.Limit{Algorithm: store.FixedWindow, Count: 100, Period: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	for i := range set.Len() {
		fmt.Printf("%s: %+v\n", set.Name(), set.At(i))
	}
	// Output: api: {Algorithm:fixed_window Count:100 Period:1m0s Burst:100 PerRequest:false}
}
