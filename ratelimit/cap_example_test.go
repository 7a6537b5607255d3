package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/memstore"
)

func ExampleCap() {
	ctx, st := context.Background(), memstore.New(memstore.Config{}) // or a redisstore, for a fleet
	planOf := map[string]string{"ann": "free", "bob": "pro"}

	caps := map[string]int{"free": 1, "pro": 20, "staff": ratelimit.Uncapped}
	jobs, err := ratelimit.NewCap(ratelimit.CapConfig{Name: "jobs", Store: st,
		MaxFor: func(_ context.Context, account string) (int, error) {
			n, ok := caps[planOf[account]]
			if !ok {
				return 0, errors.New("the account has no plan")
			}
			return n, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	run := func(account string, job func()) error {
		slot, err := jobs.Acquire(ctx, account)
		if err != nil {
			return err
		}
		defer slot.Release()
		if !slot.Allowed {
			return fmt.Errorf("%s is at the cap of %d", account, slot.Max)
		}
		job()
		return nil
	}
	for _, account := range []string{"ann", "bob"} {
		_ = run(account, func() { fmt.Println(run(account, func() {})) })
	}
	// Output:
	// ann is at the cap of 1
	// <nil>
}
