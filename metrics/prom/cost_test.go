package prom_test

import (
	"context"
	"testing"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/metrics/prom"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/ratelimit/shed"
)

// hooksOfARequest are the calls that a server makes for every request.
func hooksOfARequest(ctx context.Context) map[string]func() {
	m := prom.New(prom.Config{})
	limit := func(outcome ratelimit.Outcome) func() {
		e := ratelimit.Event{Name: "api", Outcome: outcome, Limit: ratelimit.PerMinute(5), StoreCalled: true}
		return func() { m.ObserveLimit(ctx, e) }
	}
	return map[string]func(){
		"allowed": limit(ratelimit.OutcomeAllowed),
		"refused": limit(ratelimit.OutcomeRefused),
		"cap": func() {
			m.ObserveCap(ctx, ratelimit.CapEvent{Name: "api", Outcome: ratelimit.OutcomeAllowed, StoreCalled: true})
		},
		"shed": func() { m.ObserveShed(ctx, shed.Event{Name: "api", Outcome: shed.OutcomeAdmitted}) },
		"replay": func() {
			m.ObserveIdempotency(ctx, idempotency.Event{Name: "api", Kind: idempotency.KindOutcome, Outcome: idempotency.OutcomeReplayed})
		},
	}
}

func TestHooksOfARequestDoNotAllocate(t *testing.T) {
	for name, hook := range hooksOfARequest(t.Context()) {
		if got := testing.AllocsPerRun(100, hook); got != 0 {
			t.Errorf("%s: got %v allocations, want none", name, got)
		}
	}
}

func BenchmarkHooks(b *testing.B) {
	for name, hook := range hooksOfARequest(b.Context()) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				hook()
			}
		})
	}
}
