// Command postgres measures pgstore beside hand-written SQL on pgx, on a
// PostgreSQL of its own with default durability.
//
//	go run ./postgres
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/bench/internal/compare"
	"github.com/weir/weir/bench/internal/relay"
	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/store/pgstore"
)

const (
	callers  = 64
	poolSize = 16
)

const tablesSQL = `
CREATE TABLE charges (id bigserial PRIMARY KEY, amount bigint NOT NULL);
CREATE TABLE own_keys (key text PRIMARY KEY, fingerprint bytea NOT NULL, locked_until timestamptz, expires_at timestamptz NOT NULL, response bytea);
CREATE INDEX ON own_keys (expires_at);
CREATE TABLE own_limits (key text PRIMARY KEY, window_start timestamptz NOT NULL, used bigint NOT NULL)`

// A rig is what both contenders of a row use.
type rig struct {
	ctx   context.Context
	plan  compare.Plan
	pool  *pgxpool.Pool
	store *pgstore.Store
}

func main() {
	relay.Serve()
	only := flag.String("only", "", `"records", "limits" or "load"; empty runs all`)
	loadFor := flag.Duration("load", 40*time.Second, "how long the replicas are loaded")
	rounds := flag.Int("rounds", 7, "turns for each contender")
	away := flag.Duration("away", 0, "what a relay adds to each round trip; zero is plain loopback, for which the targets are set")
	flag.Parse()
	if *only != "" && *only != "records" && *only != "limits" && *only != "load" {
		log.Fatalf(`-only is %q; use "records", "limits" or "load"`, *only)
	}
	server, err := pgtest.Launch() // which ends with this process, however that ends
	check(err)
	defer server.Close()
	r := rig{ctx: context.Background(), plan: compare.Plan{Callers: callers, Rounds: *rounds, Turn: 500 * time.Millisecond}}
	addr := server.Addr
	if *away > 0 {
		near, stop, err := relay.Start(addr, *away)
		check(err)
		defer func() { check(stop()) }()
		addr = near
	}
	url := fmt.Sprintf("%s&pool_max_conns=%d", pgtest.URL(addr), poolSize)
	r.pool, err = pgxpool.New(r.ctx, url)
	check(err)
	defer r.pool.Close()
	r.store, err = pgstore.New(r.pool, pgstore.Config{})
	check(err)
	defer r.store.Close()
	check(r.store.Migrate(r.ctx))
	_, err = r.pool.Exec(r.ctx, tablesSQL)
	check(err)

	fmt.Printf("%d callers, a pool of %d, beside which Weir opens one connection for claims or limits.\nTimes are wall time for one call, among all callers.\n", callers, poolSize)
	if *only == "" || *only == "records" {
		r.firstCalls(1.5)
	}
	if *only == "" || *only == "limits" {
		r.limits("A limit on one key", 1, 15)
		r.limits("A limit on 10,000 keys", 10_000, 2)
	}
	if *only == "" || *only == "load" {
		ownLoad(url, *loadFor)
	}
}

// row times Weir and its peer.
func (r rig) row(title string, target float64, weir, peer compare.Contender) {
	results := compare.Run(r.plan, weir, peer)
	ratio := compare.Print(title, results[0], results[1])
	compare.Verdict(ratio >= target, "%.2fx, against %gx", ratio, target)
}

// each returns a contender that makes one call for each job.
func each(name string, call func()) compare.Contender {
	return compare.Contender{Name: name, Run: func(_, n int) {
		for range n {
			call()
		}
	}}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
