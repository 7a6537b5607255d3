package breaker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/retryclient/breaker"
)

// A rig is a Set, with what it has reported.
type rig struct {
	*breaker.Set
	t       *testing.T
	changes []string
	log     bytes.Buffer
}

// check runs f in virtual time.
func check(t *testing.T, cfg breaker.Config, f func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t}
		cfg.Logger = slog.New(slog.NewTextHandler(&r.log, nil))
		cfg.Hooks = []breaker.Hook{func(_ context.Context, e breaker.Event) { r.changes = append(r.changes, e.Name+" "+e.To.String()) }}
		var err error
		if r.Set, err = breaker.New(cfg); err != nil {
			t.Fatal(err)
		}
		f(r)
	})
}

// target reads "name" or "name/provider".
func target(text string) breaker.Target {
	name, provider, _ := strings.Cut(text, "/")
	return breaker.Target{Name: name, Provider: provider}
}

// run makes a call for each result, all of which must be let through.
func (r *rig) run(name string, results ...error) {
	r.t.Helper()
	for _, result := range results {
		if err := r.Run(r.t.Context(), target(name), func(context.Context) error { return result }); !errors.Is(err, result) {
			r.t.Fatalf("%s: got %v, want %v", name, err, result)
		}
	}
}

func (r *rig) refuses(name, message string) {
	r.t.Helper()
	_, err := r.Allow(r.t.Context(), target(name))
	if _, typed := errors.AsType[*breaker.OpenError](err); !typed || !strings.Contains(err.Error(), message) {
		r.t.Fatalf("%s: got %v, want an OpenError that says %q", name, err, message)
	}
}

func (r *rig) changed(want ...string) {
	r.t.Helper()
	if !slices.Equal(r.changes, want) {
		r.t.Errorf("changes %q, want %q", r.changes, want)
	}
}

func TestOpensAfterFailuresInARowAndOneProbeCloses(t *testing.T) {
	check(t, breaker.Config{Failures: 3}, func(r *rig) {
		r.run("a", io.EOF, io.EOF, nil, io.EOF, io.EOF, io.EOF)
		r.refuses("a", "retry in 30s")
		r.run("b", nil)
		time.Sleep(31 * time.Second)
		r.run("a", io.EOF)
		time.Sleep(31 * time.Second)
		r.run("a", nil)
		r.changed("a open", "a half_open", "a open", "a half_open", "a closed")
		if lines := strings.Count(r.log.String(), "\n"); lines != 2 {
			t.Errorf("want one line for opening and one for closing, got %s", &r.log)
		}
	})
}

func TestOpensAtAFailureRatio(t *testing.T) {
	check(t, breaker.Config{FailureRatio: 0.5, MinCalls: 12}, func(r *rig) {
		r.run("a", io.EOF, io.EOF, io.EOF, io.EOF, io.EOF, nil, nil, nil, nil, nil, nil)
		r.changed()
		r.run("a", io.EOF)
		r.changed("a open")
	})
}

func TestAProbeCannotWedgeIt(t *testing.T) {
	check(t, breaker.Config{Failures: 1, Probes: 2, ProbeTimeout: 5 * time.Second}, func(r *rig) {
		r.run("a", io.EOF)
		time.Sleep(30 * time.Second)
		ctx, cancel := context.WithCancel(r.t.Context())
		_ = r.Run(ctx, target("a"), func(context.Context) error { cancel(); return ctx.Err() })
		for range 2 { // these hang
			if _, err := r.Allow(r.t.Context(), target("a")); err != nil {
				t.Fatal(err)
			}
		}
		r.refuses("a", "retry in 5s")
		time.Sleep(5 * time.Second)
		func() {
			defer func() { _ = recover() }()
			_ = r.Run(r.t.Context(), target("a"), func(context.Context) error { panic("boom") })
		}()
		time.Sleep(30 * time.Second)
		r.run("a", nil)
		r.changed("a open", "a half_open", "a open", "a half_open", "a closed")
	})
}

func TestALateSuccessDoesNotCloseIt(t *testing.T) {
	check(t, breaker.Config{Failures: 1}, func(r *rig) {
		late, _ := r.Allow(r.t.Context(), target("c/p"))
		later, _ := r.Allow(r.t.Context(), target("a/p"))
		r.run("a/p", io.EOF)
		r.run("b/p", io.EOF)
		late.Done(r.t.Context(), breaker.OutcomeSuccess)
		later.Done(r.t.Context(), breaker.OutcomeSuccess)
		r.changed("a open", "b open", "p open")
	})
}

func TestAProviderOpensOnlyWhenTwoOfItsTargetsFail(t *testing.T) {
	check(t, breaker.Config{Failures: 1}, func(r *rig) {
		for range 5 {
			time.Sleep(30 * time.Second)
			r.run("a/p", io.EOF)
			r.run("c/p", nil)
		}
		r.run("x/q", io.EOF)
		r.run("b/p", io.EOF)
		r.refuses("c/p", `provider "p"`)

		// Targets that stay broken do not keep the healthy one shut out.
		for range 3 {
			time.Sleep(30 * time.Second)
			r.run("a/p", io.EOF)
			r.run("b/p", io.EOF)
			r.run("c/p", nil, nil)
		}
	})
}

func TestATargetThatRecoveredOrWentUnusedDoesNotCountTowardItsProvider(t *testing.T) {
	check(t, breaker.Config{Failures: 1}, func(r *rig) {
		r.run("a/p", io.EOF)
		time.Sleep(30 * time.Second)
		r.run("a/p", nil)
		r.run("b/p", io.EOF)
		time.Sleep(5 * time.Minute)
		r.run("c/p", io.EOF)
		r.run("d/p", nil)
	})
}

func TestBreakersAreBoundedAndExpire(t *testing.T) {
	check(t, breaker.Config{Failures: 1, MaxTargets: 2}, func(r *rig) {
		r.run("a", io.EOF)
		r.run("b", io.EOF)
		r.run("c", nil)
		time.Sleep(10 * time.Minute)
		r.run("c", nil)
		r.changed("a open", "b open", "a closed", "b closed")
	})
}

func TestABadConfigNamesItsField(t *testing.T) {
	for field, cfg := range map[string]breaker.Config{"CoolDown": {CoolDown: -1}, "FailureRatio": {FailureRatio: 50}} {
		if _, err := breaker.New(cfg); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("got %v, want an error that names %s", err, field)
		}
	}
}

func ExampleSet_Run() {
	breakers, err := breaker.New(breaker.Config{Failures: 2, CoolDown: time.Hour})
	if err != nil {
		panic(err)
	}
	query := func(context.Context) error { return errors.New("the ledger is down") }
	for range 3 {
		err := breakers.Run(context.Background(), breaker.Target{Name: "ledger"}, query)
		if open, ok := errors.AsType[*breaker.OpenError](err); ok {
			fmt.Println("not called; come back in", open.RetryAfter.Round(time.Hour))
		} else {
			fmt.Println(err)
		}
	}
	// Output:
	// the ledger is down
	// the ledger is down
	// not called; come back in 1h0m0s
}
