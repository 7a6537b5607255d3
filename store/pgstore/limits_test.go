package pgstore_test

import (
	"testing"
	"time"

	"github.com/weir/weir/store"
)

func perHour(t *testing.T, count int64) *store.LimitSet {
	t.Helper()
	set, err := store.NewLimitSet("api", store.Limit{Count: count, Period: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	return set
}
