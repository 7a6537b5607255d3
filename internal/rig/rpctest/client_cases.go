package rpctest

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/internal/rpc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/breaker"
	"github.com/weir/weir/retryclient/retry"
)

func clientCases() map[string]func(*rig) {
	return map[string]func(*rig){
		"the client waits as told, and repeats what was refused": clientWaitsAsTold,
		"the client repeats a failure only if that is safe":      clientRepeatsOnlyWhatIsSafe,
		"the client does not repeat a call whose reply was lost": clientReportsALostReply,
		"the client's own key gets it the lost reply":            clientsKeyGetsTheLostReply,
		"a refusal does not hide a lost reply":                   refusalDoesNotHideALostReply,
		"the client repeats a call that was never sent":          clientRepeatsWhatWasNeverSent,
		"the client keeps to its budget and its breaker":         clientKeepsToBudgetAndBreaker,
		"an attempt's time limit ends it":                        attemptTimesOut,
		"a chain of clients does not multiply retries":           retriesDoNotMultiply,
		"the client refuses settings that it cannot honour":      clientRefusesHTTPSettings,
	}
}

// retrying gives r a client with the interceptor, and counts its attempts.
func (r *rig) retrying(cfg retryclient.Config) *atomic.Int32 {
	attempts := new(atomic.Int32)
	cfg.Backoff = retry.Backoff{Base: time.Millisecond, Max: time.Millisecond}
	cfg.Hooks = append(cfg.Hooks, func(_ context.Context, e retryclient.Event) {
		if e.Kind == retryclient.KindAttempt {
			attempts.Add(1)
		}
	})
	r.Client = must(r.Dial(r.T, r.ln.Addr().String(), &cfg))
	return attempts
}

func (r *rig) wantFailure(got Outcome, attempts int, maybeProcessed bool) retryclient.Error {
	r.Helper()
	e, ok := errors.AsType[*retryclient.Error](got.Err)
	if !ok || e.Attempts != attempts || e.MaybeProcessed != maybeProcessed {
		r.Fatalf("got %v (%#v), want %d attempts and MaybeProcessed %t", got.Err, e, attempts, maybeProcessed)
	}
	return *e
}

// Refusing refuses each call for which when is true, given its number, and asks for a wait.
func Refusing(wait time.Duration, when func(call int32) bool) Wrapper {
	var calls atomic.Int32
	return limit(1000, middleware.RateLimitConfig{Key: func(*http.Request) (string, error) {
		if when(calls.Add(1)) {
			return "", &middleware.Error{Status: http.StatusTooManyRequests, RetryAfter: wait}
		}
		return "all", nil
	}})
}

func clientWaitsAsTold(r *rig) {
	r.serve(echo, []Wrapper{Refusing(time.Second, func(call int32) bool { return call == 1 })})
	attempts, start := r.retrying(retryclient.Config{}), time.Now()
	if got := r.pay(rpc.OK, "paid"); got.Text != "paid" || attempts.Load() != 2 || time.Since(start) < time.Second {
		r.Errorf("got %q after %d attempts and %v, want the second, a second later", got.Text, attempts.Load(), time.Since(start))
	}

	r.serve(echo, []Wrapper{Refusing(time.Hour, func(int32) bool { return true })})
	attempts = r.retrying(retryclient.Config{})
	if got := r.pay(rpc.ResourceExhausted, ""); got.Wait != time.Hour || attempts.Load() != 1 {
		r.Errorf("got %+v after %d attempts, want the refusal at once", got, attempts.Load())
	}
}

func clientRepeatsOnlyWhatIsSafe(r *rig) {
	handle := func(ctx context.Context, text string) Outcome {
		if text == "copy" {
			return Outcome{Code: rpc.ResourceExhausted, Trailer: http.Header{headers.NotProcessed: {"true"}}}
		}
		return byNumber(ctx, text)
	}
	safe := retryclient.WithOptions(r.Context(), retryclient.Options{Safety: retryclient.Safe})
	for _, stacks := range [][][]Wrapper{nil, {{shedAt(9)}}} {
		r.serve(handle, stacks...).retrying(retryclient.Config{MaxAttempts: 2, Budget: retry.Budget{Off: true}})
		for code, repeated := range map[rpc.Code]int32{rpc.Unavailable: 2, rpc.ResourceExhausted: 2, rpc.Internal: 2, rpc.InvalidArgument: 1, rpc.NotFound: 1} {
			r.runs.Store(0)
			r.pay(code, number(code))
			r.wantRuns(1)
			r.pay(code, number(code), key, "k")
			r.wantRuns(1 + repeated)
			r.want(code, r.Call(safe, Pay, number(code)))
			r.wantRuns(1 + 2*repeated)
		}
	}
	r.runs.Store(0)
	r.pay(rpc.ResourceExhausted, "copy")
	r.wantRuns(1)
}

// losingTheFirstReply cuts the connection under its first call.
func (r *rig) losingTheFirstReply(_ context.Context, text string) Outcome {
	if r.runs.Load() == 1 {
		r.ln.cut()
	}
	return Outcome{Text: text}
}

func clientReportsALostReply(r *rig) {
	for _, metadata := range [][]string{nil, {"trace-bin", "\x00\x01"}} {
		r := r.another()
		r.serve(r.losingTheFirstReply).retrying(retryclient.Config{})
		got := r.Call(r.Context(), Pay, "paid", metadata...)
		if r.wantFailure(got, 1, true); got.Code == rpc.OK {
			r.Errorf("got %+v", got)
		}
		r.wantRuns(1)
	}
}

func clientsKeyGetsTheLostReply(r *rig) {
	r.serve(r.losingTheFirstReply, []Wrapper{once(middleware.IdempotencyConfig{Required: true})}).retrying(retryclient.Config{AddIdempotencyKey: true})
	if got := r.pay(rpc.OK, "paid"); got.Text != "paid" || got.Field("Idempotent-Replayed") == nil {
		r.Errorf("got %+v, want a replay", got)
	}
	r.wantRuns(1)
	r.pay(rpc.OK, "paid")
	r.wantRuns(2)
}

func refusalDoesNotHideALostReply(r *rig) {
	r.serve(r.losingTheFirstReply, []Wrapper{Refusing(time.Hour, func(call int32) bool { return call > 1 })}).retrying(retryclient.Config{})
	if e := r.wantFailure(r.pay(rpc.Unknown, "paid", key, "k"), 2, true); e.IdempotencyKey != "k" || e.RetryAfter != time.Hour {
		r.Errorf("got %#v, want the key and the wait", e)
	}
}

func clientRepeatsWhatWasNeverSent(r *rig) {
	// The port of one end of a connection is ours, and nothing listens on it.
	held := must(net.Dial("tcp", r.serve(echo).ln.Addr().String()))
	defer held.Close()
	r.Client = must(r.Dial(r.T, held.LocalAddr().String(), &retryclient.Config{Backoff: retry.Backoff{Base: time.Millisecond}}))
	r.wantFailure(r.pay(rpc.Unavailable, "paid"), 4, false)
}

func clientKeepsToBudgetAndBreaker(r *rig) {
	r.serve(byNumber).retrying(retryclient.Config{MaxAttempts: 100, Budget: retry.Budget{Reserve: 3}})
	r.pay(rpc.Unavailable, number(rpc.Unavailable), key, "k")
	r.wantRuns(4)

	r.retrying(retryclient.Config{Breakers: must(breaker.New(breaker.Config{Failures: 2, Logger: quiet}))})
	for _, code := range []rpc.Code{rpc.NotFound, rpc.NotFound, rpc.Internal, rpc.Internal} {
		r.pay(code, number(code))
	}
	if _, open := errors.AsType[*breaker.OpenError](r.wantFailure(r.pay(rpc.Unavailable, number(rpc.OK)), 0, false).Err); !open {
		r.Error("the error does not say that the breaker is open")
	}
	r.wantRuns(8)
}

func attemptTimesOut(r *rig) {
	r.serve(func(ctx context.Context, _ string) Outcome {
		<-ctx.Done()
		return Outcome{Err: ctx.Err()}
	}).retrying(retryclient.Config{AttemptTimeout: 50 * time.Millisecond})
	if got := r.pay(rpc.DeadlineExceeded, ""); !errors.Is(got.Err, retryclient.ErrAttemptTimeout) || r.runs.Load() > 1 {
		r.Errorf("got %v after %d runs, want the time limit's error, and no second run", got.Err, r.runs.Load())
	}
}

func retriesDoNotMultiply(r *rig) {
	last := r.another().serve(byNumber)
	last.retrying(retryclient.Config{MaxAttempts: 3})
	r.serve(func(ctx context.Context, text string) Outcome {
		return Outcome{Err: last.Call(ctx, Pay, text, key, "k").Err}
	},
		[]Wrapper{shedAt(9)}).retrying(retryclient.Config{MaxAttempts: 3})
	r.pay(rpc.Unavailable, number(rpc.Unavailable), key, "k")
	last.wantRuns(3)
}

func clientRefusesHTTPSettings(r *rig) {
	addr := r.serve(echo).ln.Addr().String()
	for field, cfg := range map[string]retryclient.Config{
		"Transport": {Transport: http.DefaultTransport}, "Targets": {Targets: []retryclient.Target{{Name: "a"}}},
		"Hedge": {Hedge: retryclient.Hedge{After: time.Second}}, "MaxAttempts": {MaxAttempts: -1},
	} {
		if _, err := r.Dial(r.T, addr, &cfg); err == nil || !strings.Contains(err.Error(), field) {
			r.Errorf("got %v, want an error that names %s", err, field)
		}
	}
}
