//go:build unix

// Command mixed puts load on Weir with default settings and a healthy Redis, and
// checks that no decision is degraded, no limit or cap is passed and nothing runs
// twice. The first scenario mixes all kinds of load, and the others push one each.
//
//	go run ./mixed [-for 1m] [mixed] [slots] [callers] [replays] [large] [duplicates] [debts]
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"time"

	"github.com/weir/weir/bench/internal/relay"
)

// A scenario is one run, on a Redis and three replicas of its own.
type scenario struct {
	name, title string
	distance    time.Duration // to Redis and back
	run         func(*fleet)
}

var scenarios = []scenario{
	{"mixed", "Limits, caps, replays and large first calls at once", 5 * time.Millisecond, mixed},
	{"slots", "6,000 held slots", 10 * time.Millisecond, heldSlots},
	{"callers", "200 idempotent callers", 5 * time.Millisecond, idempotentCallers},
	{"replays", "One account asks again and again for a 256 KiB replay", 0, largeReplays},
	{"large", "1,000 handlers end at once, with 1 MiB each", 0, largeResults},
	{"duplicates", "10,000 duplicates of one key", 0, duplicates},
	{"debts", "150,000 keys owed after an outage", 0, debts},
}

func main() {
	relay.Serve()
	length := flag.Duration("for", time.Minute, "length of the mixed scenario, 2s or more")
	flag.Parse()
	for _, name := range flag.Args() {
		if !slices.ContainsFunc(scenarios, func(s scenario) bool { return s.name == name }) {
			log.Fatalf("there is no scenario %q; use mixed, slots, callers, replays, large, duplicates or debts", name)
		}
	}
	var failed error
	for _, s := range scenarios {
		if flag.NArg() == 0 || slices.Contains(flag.Args(), s.name) {
			failed = errors.Join(failed, s.play(*length, os.Stdout))
		}
	}
	if failed != nil {
		log.Fatal(failed)
	}
}

func (s scenario) play(length time.Duration, out io.Writer) error {
	fmt.Fprintf(out, "\n%s, with Redis %v away\n", s.title, s.distance)
	f := &fleet{length: length, out: out}
	defer f.close()
	f.open(s.distance)
	s.run(f)
	return errors.Join(f.failures...)
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Panic(err) // so that deferred calls stop Redis
	}
	return v
}
