//go:build unix

package main

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/internal/rig/redistest"
)

func TestMain(m *testing.M) {
	serveIfChild()
	os.Exit(m.Run())
}

func TestShortFaultRun(t *testing.T) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			// Either skips the test if its server is not installed.
			if s.mode == modeTransaction {
				pgtest.Start(t).Stop()
			} else {
				redistest.Start(t).Stop()
			}
			// One at a time, and patient: on a starved machine, timeouts cause reconnections and those more timeouts.
			if err := s.run(t.Context(), options{payments: 400, seed: 1, limit: 2 * time.Minute, patience: 2500 * time.Millisecond}, t.Output()); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestEachCheckCanFail(t *testing.T) {
	first, second, again := entry{Attempt: 1, Charge: "a"}, entry{Attempt: 2, Charge: "b"}, entry{Attempt: 1, Charge: "c"}
	paid := func(entries ...entry) (s sighting) {
		for _, e := range entries {
			s.receipts = append(s.receipts, e.receipt())
		}
		return s
	}
	for _, c := range []struct {
		check func(tally) []finding
		seen  sighting
		runs  []entry
		claim string
	}{
		{checkExactlyOnce, paid(first), []entry{first, second}, "every payment was made exactly once"},
		{checkExactlyOnce, sighting{}, []entry{first}, "every payment was answered 201"},
		{checkExactlyOnce, paid(first, second), []entry{first, second}, "every answer for one key was identical"},
		{checkExactlyOnce, paid(second), []entry{first}, "every receipt is in the ledger, under its own payment"},
		{checkTransaction, paid(first), []entry{first, second}, "every payment was made exactly once"},
		{checkTransaction, paid(first), nil, "every receipt is in the ledger, under its own payment"},
		{checkTransaction, sighting{unknown: true}, []entry{first}, "none was reported as unknown"},
		{checkTransaction, paid(first), []entry{first}, "a fault struck between a payment's row and its commit"},
		{checkAtMostOnce, sighting{unknown: true}, []entry{first, second}, "no payment was made twice"},
		{checkAtMostOnce, sighting{other: "400"}, nil, "each was either made and answered 201, or reported as unknown"},
		{checkTakeover, paid(first), []entry{first, again}, "a second run happened only with a higher attempt number"},
		{checkTakeover, sighting{unknown: true}, nil, "every payment was made, and answered 201"},
		{checkControl, paid(first), []entry{first}, "without the wrapper, the check for exactly once fails"},
	} {
		if got := c.check(count([]sighting{c.seen}, map[int][]entry{0: c.runs})); !slices.Contains(got, finding{c.claim, false}) {
			t.Errorf("%+v with runs %+v gave %v; want %q to fail", c.seen, c.runs, got, c.claim)
		}
	}
}
