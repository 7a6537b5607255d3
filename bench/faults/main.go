//go:build unix

// Command faults sends payments to three server processes through a network that
// loses things, kills and freezes the servers, restarts the store, and checks a ledger
// of side effects against what the clients saw. docs/fault-run.md has the method.
//
//	go run ./faults
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

// A scenario is one run, with its own store, servers and ledger.
type scenario struct {
	name    string
	mode    string // of the servers
	crashes bool
	check   func(tally) []finding
}

var scenarios = []scenario{
	{"postgres", modeTransaction, true, checkTransaction},
	{"network", modeDefault, false, checkExactlyOnce},
	{"at-most-once", modeAtMostOnce, true, checkAtMostOnce},
	{"takeover", modeDefault, true, checkTakeover},
	{"unprotected", modeUnprotected, false, checkControl},
}

type options struct {
	payments int
	seed     uint64
	limit    time.Duration // for one scenario
	patience time.Duration // for one attempt
}

func main() {
	serveIfChild()
	o := options{patience: time.Second}
	flag.IntVar(&o.payments, "payments", 10_000, "payments in each scenario, 200 or more")
	flag.Uint64Var(&o.seed, "seed", 1, "seed of the faults")
	flag.DurationVar(&o.limit, "limit", 10*time.Minute, "time limit of each scenario")
	only := flag.String("only", "", "postgres, network, at-most-once, takeover or unprotected; empty runs all")
	flag.Parse()
	if err := runAll(o, *only); err != nil {
		log.Fatal(err)
	}
}

func runAll(o options, only string) error {
	if o.payments < 200 {
		return fmt.Errorf("-payments is %d; use 200 or more, so that every fault happens", o.payments)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var errs []error
	for _, s := range scenarios {
		if only == "" || only == s.name {
			errs = append(errs, s.run(ctx, o, os.Stdout))
		}
	}
	if len(errs) == 0 {
		return fmt.Errorf("-only is %q, which is no scenario; see -help", only)
	}
	return errors.Join(errs...)
}

// run prints the scenario's counts and findings, and returns those that do not hold.
func (s scenario) run(ctx context.Context, o options, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, o.limit)
	defer cancel()
	began := time.Now()
	f, err := startFleet(s, o)
	if err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	seen, traffic, err := sendPayments(ctx, "http://"+f.front.addr(), o.payments, o.patience)
	ledger, ledgerErr := f.finalLedger(ctx)
	if err := errors.Join(err, ledgerErr, f.stop()); err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}

	t := count(seen, ledger)
	t.runs = f.ledger.total
	fmt.Fprintf(out, "\n%s: %d payments, seed %d, %v\n", s.name, o.payments, o.seed, time.Since(began).Round(time.Second))
	fmt.Fprintf(out, "  HTTP:    %v\n  store:   %v\n", f.front, f.back)
	fmt.Fprintf(out, "  crashes: %d kills, %d freezes, %d store restarts\n", f.crashes[kill], f.crashes[freeze], f.crashes[restartStore])
	fmt.Fprintf(out, "  clients: %v\n  ledger:  %v\n", traffic, t)
	if i := slices.IndexFunc(seen, func(s sighting) bool { return s.other != "" }); i >= 0 {
		fmt.Fprintf(out, "  the first other answer: %s\n", seen[i].other)
	}

	var errs []error
	for _, found := range append(s.check(t), finding{"the network lost responses, and the limit refused requests",
		f.front.counts[dropResponse].Load() > 0 && traffic.limited.Load() > 0}) {
		word := "holds"
		if !found.holds {
			word, errs = "FAILS", append(errs, fmt.Errorf("%s: it is not so that %s", s.name, found.claim))
		}
		fmt.Fprintf(out, "  %s: %s\n", word, found.claim)
	}
	return errors.Join(errs...)
}
