package shed_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/weir/weir/ratelimit/shed"
)

// A bulkhead: one report at a time, and no queue.
func ExampleShedder_Do() {
	reports, err := shed.New(shed.Config{Name: "reports", Limit: 1, MaxWaiters: -1})
	if err != nil {
		log.Fatal(err)
	}
	running, finish := make(chan struct{}), make(chan struct{})
	defer close(finish)
	go reports.Do(context.Background(), shed.PriorityNormal, func(context.Context) error { //nolint:errcheck // it only holds the slot
		close(running)
		<-finish
		return nil
	})
	<-running

	err = reports.Do(context.Background(), shed.PriorityNormal, func(context.Context) error {
		fmt.Println("building a second report")
		return nil
	})
	fmt.Println(errors.Is(err, shed.ErrOverloaded))
	// Output: true
}
