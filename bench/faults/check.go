//go:build unix

package main

import (
	"fmt"
	"slices"
)

// A tally compares the ledger with what the clients saw. Each number counts payments.
type tally struct {
	payments int
	runs     int // of the handler, as far as its write

	// From the ledger.
	once, never, repeated int
	repeatedByFaults      int // though the client sent it only once
	sameAttempt           int // two of its runs had one attempt number

	// From the clients.
	paid         int // was answered 201
	unknown      int // was only ever answered "outcome unknown"
	unknownMade  int // of those, the ledger has it
	other        int // had some other last answer
	compared     int // was answered 201 more than once
	differing    int // and those answers were not all the same
	notInLedger  int // was answered with a charge that the ledger does not have for it
	paidThenLost int // was answered both 201 and "outcome unknown"
}

func count(seen []sighting, ledger map[int][]entry) tally {
	t := tally{payments: len(seen)}
	add := func(n *int, when bool) {
		if when {
			*n++
		}
	}
	for payment, s := range seen {
		runs, attempts := ledger[payment], map[int]bool{}
		for _, e := range runs {
			attempts[e.Attempt] = true
		}
		add(&t.never, len(runs) == 0)
		add(&t.once, len(runs) == 1)
		add(&t.repeated, len(runs) > 1)
		add(&t.repeatedByFaults, len(runs) > 1 && s.sends == 1)
		add(&t.sameAttempt, len(attempts) < len(runs) || attempts[0])

		add(&t.paid, len(s.receipts) > 0)
		add(&t.unknown, s.unknown && len(s.receipts) == 0)
		add(&t.unknownMade, s.unknown && len(s.receipts) == 0 && len(runs) > 0)
		add(&t.paidThenLost, s.unknown && len(s.receipts) > 0)
		add(&t.other, s.other != "" || !s.unknown && len(s.receipts) == 0)
		add(&t.compared, len(s.receipts) > 1)
		add(&t.differing, slices.ContainsFunc(s.receipts, func(r receipt) bool { return r != s.receipts[0] }))
		add(&t.notInLedger, slices.ContainsFunc(s.receipts, func(r receipt) bool {
			return !slices.ContainsFunc(runs, func(e entry) bool { return e.receipt() == r })
		}))
	}
	return t
}

func (t tally) String() string {
	return fmt.Sprintf("%d made once, %d more than once (%d of them sent only once), %d never; %d writes by handlers\n"+
		"  answers: %d paid (%d also told unknown), %d unknown (%d of them made), %d other; %d compared, %d differing",
		t.once, t.repeated, t.repeatedByFaults, t.never, t.runs, t.paid, t.paidThenLost, t.unknown, t.unknownMade, t.other, t.compared, t.differing)
}

type finding struct {
	claim string
	holds bool
}

func (t tally) receiptsAreTrue() finding {
	return finding{"every receipt is in the ledger, under its own payment", t.notInLedger == 0}
}

func checkExactlyOnce(t tally) []finding {
	return []finding{
		{"every payment was made exactly once", t.once == t.payments},
		{"every payment was answered 201", t.paid == t.payments && t.other+t.paidThenLost == 0},
		{"every answer for one key was identical", t.differing == 0 && t.compared > 0},
		t.receiptsAreTrue(),
	}
}

func checkTransaction(t tally) []finding {
	return append(checkExactlyOnce(t),
		finding{"none was reported as unknown", t.unknown+t.paidThenLost == 0},
		finding{"a fault struck between a payment's row and its commit", t.runs > t.payments})
}

func checkAtMostOnce(t tally) []finding {
	return []finding{
		{"no payment was made twice", t.repeated == 0},
		{"each was either made and answered 201, or reported as unknown", t.paid+t.unknown == t.payments && t.other == 0},
		{"every receipt for one key was identical", t.differing == 0 && t.compared > 0},
		t.receiptsAreTrue(),
		{"a crash struck between a payment and its record", t.unknownMade > 0},
	}
}

func checkTakeover(t tally) []finding {
	return []finding{
		{"every payment was made, and answered 201", t.never == 0 && t.paid == t.payments && t.other+t.paidThenLost == 0},
		{"a second run happened only with a higher attempt number", t.sameAttempt == 0},
		t.receiptsAreTrue(),
		{"a crash struck between a payment and its record", t.repeated > 0},
	}
}

// checkControl shows that the first scenario's check can fail.
func checkControl(t tally) []finding {
	return []finding{
		{"without the wrapper, the check for exactly once fails", !checkExactlyOnce(t)[0].holds},
		{"faults alone made duplicates", t.repeatedByFaults > 0},
	}
}
