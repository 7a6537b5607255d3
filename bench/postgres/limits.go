package main

import (
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"github.com/weir/weir/ratelimit"
)

// perHour is never reached, so that every decision writes.
const perHour = 1_000_000_000

const upsertSQL = `
INSERT INTO own_limits AS l VALUES ($1, date_trunc('hour', now()), 1)
ON CONFLICT (key) DO UPDATE SET window_start = excluded.window_start,
	used = CASE WHEN l.window_start = excluded.window_start THEN l.used + 1 ELSE 1 END
RETURNING used`

func (r rig) limits(title string, keyCount int, target float64) {
	limiter, err := ratelimit.New(ratelimit.Config{Name: "api", Store: r.store,
		Limits: []ratelimit.Limit{{Count: perHour, Period: time.Hour, Algorithm: ratelimit.FixedWindow}}})
	check(err)
	keys := make([]string, keyCount)
	for i := range keys {
		keys[i] = fmt.Sprint("user-", i)
	}
	weir := each("Weir", func() {
		if d, err := limiter.Allow(r.ctx, keys[rand.N(keyCount)]); err != nil || !d.Allowed || d.Degraded {
			log.Fatalf("Weir decided %+v, %v", d, err)
		}
	})
	peer := each("one upsert for each decision", func() {
		var used int64
		check(r.pool.QueryRow(r.ctx, upsertSQL, keys[rand.N(keyCount)]).Scan(&used))
	})
	r.row(title, target, weir, peer)
}
