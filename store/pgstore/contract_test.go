package pgstore_test

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/internal/rig/recordtest"
	"github.com/weir/weir/store/storetest"
)

// execMode is what PgBouncer needs before version 1.21.
const execMode = "default_query_exec_mode=exec"

// stoppedClock stops db's clock, and returns the function that moves it.
func stoppedClock(t *testing.T, db pgtest.Database) (advance func(time.Duration)) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	set := db.StopClock(t, now)
	return func(d time.Duration) {
		now = now.Add(d)
		set(now)
	}
}

func TestTheContractsHoldHoweverThePoolConnects(t *testing.T) {
	for name, reach := range map[string]func(*testing.T, pgtest.Database) pgtest.Database{
		"directly":          func(_ *testing.T, db pgtest.Database) pgtest.Database { return db },
		"through PgBouncer": func(t *testing.T, db pgtest.Database) pgtest.Database { return db.Bouncer(t).With(execMode) },
		"through PgBouncer, with descriptions cached": func(t *testing.T, db pgtest.Database) pgtest.Database {
			return db.Bouncer(t).With("default_query_exec_mode=cache_describe")
		},
		"by the simple protocol, serializable": func(_ *testing.T, db pgtest.Database) pgtest.Database {
			return db.With("default_query_exec_mode=simple_protocol&default_transaction_isolation=serializable")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.New(t)
			advance := stoppedClock(t, db)
			db = reach(t, db)
			a, b := db.Store(t), db.Store(t)
			t.Run("records", func(t *testing.T) {
				storetest.Records(t, func(*testing.T) storetest.RecordsHarness {
					return storetest.RecordsHarness{Store: a, Replica: b, Advance: advance}
				})
			})
			t.Run("slots", func(t *testing.T) {
				storetest.Slots(t, func(*testing.T) storetest.SlotsHarness {
					return storetest.SlotsHarness{Store: a, Replica: b, Advance: advance}
				})
			})
			t.Run("limits", func(t *testing.T) {
				storetest.Limiter(t, func(*testing.T) storetest.LimiterHarness {
					return storetest.LimiterHarness{Store: a, Replica: b, Advance: advance}
				})
			})
		})
	}
}

func TestRecordsAreLinearizable(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	recordtest.Linearizable(t, 10, db.Store(t), db.Store(t))
}
