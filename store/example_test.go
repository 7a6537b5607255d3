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
		l := set.At(i)
		fmt.Println(set.Name(), l.Algorithm, l.Count, l.Period, l.Burst)
	}
	// Output: api fixed_window 100 1m0s 100
}
