// Package recordtest checks concurrent histories of a record store against a
// model, and injects store faults. It is apart from storetest, which links only
// the standard library.
package recordtest

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/weir/weir/store"
)

const (
	callers      = 4
	opsPerCaller = 25

	// The model does not read a clock: a brief lease may have passed at any
	// moment, and a long one never has.
	brief = time.Millisecond
	long  = time.Hour
)

type input struct {
	method string
	claim  store.RecordClaim
	result string
}

// output is what a call returned, apart from times.
type output struct {
	ok          bool
	state       store.RecordState
	fingerprint byte
	attempts    int
	result      string
}

type state struct {
	output
	owner    [16]byte
	mayLapse bool
}

// Linearizable runs seeded random operations on one key at a time, from several
// goroutines through two handles on the same data, and fails t if a history has
// no order that the contract of store.Records allows.
func Linearizable(t *testing.T, histories int, a, b store.Records) {
	t.Helper()
	granted := 0
	for seed := range uint64(histories) {
		history := record(t, seed, [2]store.Records{a, b})
		if !porcupine.CheckOperations(model(), history) {
			for _, op := range history {
				in := op.Input.(input)
				t.Logf("%3d to %3d: %s by %x, fingerprint %d, lease %v, at most once %v: %+v",
					op.Call, op.Return, in.method, in.claim.Owner[:2], in.claim.Fingerprint[0], in.claim.Lease, in.claim.AtMostOnce, op.Output)
			}
			t.Fatalf("the history of seed %d is not linearizable", seed)
		}
		for _, op := range history {
			if op.Input.(input).method == "claim" && op.Output.(output).ok {
				granted++
			}
		}
	}
	if granted < histories {
		t.Errorf("only %d claims were granted in %d histories, which shows too little", granted, histories)
	}
}

func record(t *testing.T, seed uint64, stores [2]store.Records) []porcupine.Operation {
	var key store.RecordKey
	rand.Read(key[:])
	history := make([]porcupine.Operation, callers*opsPerCaller)
	var clock atomic.Int64
	var wg sync.WaitGroup
	for caller := range callers {
		wg.Go(func() {
			random := mathrand.New(mathrand.NewPCG(seed, uint64(caller)))
			in := input{claim: store.RecordClaim{Key: key, TTL: long, MayBeLost: true}}
			for i := range opsPerCaller {
				in = next(random, in, [16]byte{byte(caller), byte(i)}, i == 0)
				began := clock.Add(1)
				runtime.Gosched() // so that calls overlap even in memory
				out, err := apply(t.Context(), stores[caller%2], in)
				if err != nil {
					t.Errorf("%s: %v", in.method, err)
				}
				history[caller*opsPerCaller+i] = porcupine.Operation{ClientId: caller, Input: in, Call: began, Output: out, Return: clock.Add(1)}
			}
		})
	}
	wg.Wait()
	return history
}

// next picks a caller's next operation: under its last claim, or a new claim by owner.
func next(random *mathrand.Rand, in input, owner [16]byte, first bool) input {
	methods := []string{"new", "new", "new", "new", "claim", "renew", "complete", "fail", "fail", "release", "lookup", "forget"}
	in.method, in.result = methods[random.IntN(len(methods))], fmt.Sprint(random.Uint32())
	in.claim.Lease = []time.Duration{brief, long}[random.IntN(2)]
	if in.method == "new" || first {
		in.method, in.claim.Owner = "claim", owner
		in.claim.Fingerprint[0], in.claim.AtMostOnce = byte(1+random.IntN(6)/5), random.IntN(5) == 0
	}
	if random.IntN(25) == 0 {
		time.Sleep(brief)
	}
	return in
}

func apply(ctx context.Context, s store.Records, in input) (out output, err error) {
	var r store.Record
	switch in.method {
	case "claim":
		r, err = s.ClaimRecord(ctx, in.claim)
	case "lookup":
		r, err = s.LookupRecord(ctx, in.claim.Key)
	case "renew":
		r.Granted, err = s.RenewRecord(ctx, in.claim)
	case "complete":
		r.Granted, err = s.CompleteRecord(ctx, in.claim, in.result)
	case "fail":
		r.Granted, err = s.FailRecord(ctx, in.claim)
	case "release":
		r.Granted, err = s.ReleaseRecord(ctx, in.claim)
	case "forget":
		r.Granted, err = s.ForgetRecord(ctx, in.claim.Key)
	}
	return output{r.Granted, r.State, r.Fingerprint[0], r.Attempts, r.Result}, err
}

func model() porcupine.Model {
	return porcupine.Model{
		Init: func() any { return state{} },
		Step: func(s, in, out any) (bool, any) {
			for _, lapsed := range []bool{false, s.(state).mayLapse} {
				if after, want := step(s.(state), in.(input), lapsed); want == out.(output) {
					return true, after
				}
			}
			return false, s
		},
	}
}

func step(s state, in input, lapsed bool) (state, output) {
	owns := s.state == store.RecordRunning && s.owner == in.claim.Owner
	switch {
	case in.method == "claim":
		return claim(s, in.claim, lapsed)
	case in.method == "lookup":
		return s, s.output
	case in.method == "forget":
		return state{}, output{ok: s.state != store.RecordNone}
	case !owns:
		repeat := s.state == store.RecordDone && s.owner == in.claim.Owner
		return s, output{ok: repeat && (in.method == "renew" || in.method == "complete")}
	case in.method == "renew":
		s.mayLapse = in.claim.Lease == brief
	case in.method == "complete":
		s.state, s.result = store.RecordDone, in.result
	case in.method == "fail":
		s.state = store.RecordFailed
	case s.attempts > 1:
		s.state, s.attempts = store.RecordFailed, s.attempts-1
	default:
		s = state{}
	}
	return s, output{ok: true}
}

func claim(s state, c store.RecordClaim, lapsed bool) (state, output) {
	abandoned := s.owner != c.Owner && (s.state == store.RecordFailed || s.state == store.RecordRunning && lapsed)
	switch {
	case s.state != store.RecordNone && s.fingerprint != c.Fingerprint[0]:
		out := s.output
		out.result = ""
		return s, out
	case abandoned && c.AtMostOnce:
		s.state = store.RecordUnknown
		return s, s.output
	case abandoned || s.state == store.RecordNone:
		s.attempts++
	case s.state != store.RecordRunning || s.owner != c.Owner:
		return s, s.output
	}
	s.state, s.owner, s.fingerprint, s.mayLapse = store.RecordRunning, c.Owner, c.Fingerprint[0], c.Lease == brief
	out := s.output
	out.ok = true
	return s, out
}
