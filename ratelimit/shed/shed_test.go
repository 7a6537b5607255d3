package shed_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ratelimit/shed"
)

const ms = time.Millisecond

func newShedder(t *testing.T, cfg shed.Config) *shed.Shedder {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	s, err := shed.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// A call is one Do on a goroutine of its own.
type call struct {
	done chan struct{}
	ran  time.Time
	err  error
}

// start returns once the call is running, waiting or refused.
func start(ctx context.Context, s *shed.Shedder, p shed.Priority, takes time.Duration) *call {
	c := &call{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.err = s.Do(ctx, p, func(context.Context) error {
			c.ran = time.Now()
			time.Sleep(takes)
			return nil
		})
	}()
	synctest.Wait()
	return c
}

func (c *call) want(t *testing.T, name string, err error) {
	t.Helper()
	<-c.done
	if !errors.Is(c.err, err) || c.ran.IsZero() != (err != nil) {
		t.Errorf("%s: got error %v, ran %v; want error %v, and to run only without one", name, c.err, !c.ran.IsZero(), err)
	}
}

func wantIdle(t *testing.T, s *shed.Shedder) {
	t.Helper()
	if st := s.Stats(); st.InFlight != 0 || st.Queued != 0 {
		t.Errorf("%d in flight and %d queued at the end, want none", st.InFlight, st.Queued)
	}
}

func TestWaitersRunByPriorityThenArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, begin := newShedder(t, shed.Config{Limit: 1}), time.Now()
		var calls []*call
		for _, p := range []shed.Priority{shed.PriorityLow, -99, shed.PriorityNormal, shed.PriorityHigh, shed.PriorityNormal, 99} {
			calls = append(calls, start(t.Context(), s, p, ms))
		}
		if st := s.Stats(); st.Name != "default" || st.Limit != 1 || st.InFlight != 1 || st.Queued != 5 {
			t.Errorf("got %+v, want 1 of 1 in flight and 5 queued", st)
		}
		var got []time.Duration
		for _, c := range calls {
			c.want(t, "a waiter", nil)
			got = append(got, c.ran.Sub(begin)/ms)
		}
		if want := []time.Duration{0, 5, 3, 2, 4, 1}; !slices.Equal(got, want) {
			t.Errorf("got turns %d, want %d", got, want)
		}
		wantIdle(t, s)
	})
}

func TestFullQueueRefusesTheLowestPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ctx := newShedder(t, shed.Config{Limit: 1, MaxWaiters: 2}), t.Context()
		start(ctx, s, shed.PriorityLow, ms)
		normal, low := start(ctx, s, shed.PriorityNormal, ms), start(ctx, s, shed.PriorityLow, ms)
		start(ctx, s, shed.PriorityLow, ms).want(t, "an equal of the lowest", shed.ErrOverloaded)
		high := start(ctx, s, shed.PriorityHigh, ms)
		low.want(t, "low", shed.ErrOverloaded)
		normal.want(t, "normal", nil)
		high.want(t, "high", nil)
		wantIdle(t, s)
	})
}

func TestWaitIsBounded(t *testing.T) {
	for _, tc := range []struct {
		cfg  shed.Config
		want time.Duration
	}{
		{shed.Config{Limit: 1}, time.Second},
		{shed.Config{Limit: 1, MaxWait: 30 * ms}, 30 * ms},
		{shed.Config{MaxLimit: 1, MaxWait: 30 * ms}, 30 * ms},
		{shed.Config{Limit: 1, MaxWaiters: -1}, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, begin := newShedder(t, tc.cfg), time.Now()
			holder := start(t.Context(), s, 0, time.Hour)
			start(t.Context(), s, shed.PriorityCritical, 0).want(t, "the waiter", shed.ErrOverloaded)
			if got := time.Since(begin); got != tc.want {
				t.Errorf("%+v: waited %v, want %v", tc.cfg, got, tc.want)
			}
			<-holder.done
			wantIdle(t, s)
		})
	}
}

func TestEndedRequestIsDroppedUnserved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShedder(t, shed.Config{Limit: 1})
		gone, leave := context.WithCancel(t.Context())
		late, cancel := context.WithTimeout(t.Context(), 5*ms)
		defer cancel()
		justLate, cancel := context.WithTimeout(t.Context(), 10*ms) // ends as its turn comes
		defer cancel()

		start(t.Context(), s, 0, 10*ms)
		calls := []*call{start(gone, s, 0, 0), start(late, s, 0, 0), start(justLate, s, 0, 0), start(t.Context(), s, 0, 0)}
		leave()
		for i, want := range []error{context.Canceled, context.DeadlineExceeded, context.DeadlineExceeded, nil} {
			calls[i].want(t, "a waiter", want)
		}
		start(gone, s, 0, 0).want(t, "ended before it came", context.Canceled)
		wantIdle(t, s)
	})
}

func TestSlotIsFreedHoweverWorkEnds(t *testing.T) {
	failure := errors.New("failure")
	var hookPanics atomic.Bool
	s := newShedder(t, shed.Config{Hooks: []shed.Hook{func(context.Context, shed.Event) {
		if hookPanics.Load() {
			panic(failure)
		}
	}}})
	for name, work := range map[string]func(context.Context) error{
		"error":  func(context.Context) error { return failure },
		"panic":  func(context.Context) error { panic(failure) },
		"goexit": func(context.Context) error { runtime.Goexit(); return nil },
		"hook":   func(context.Context) error { return nil },
	} {
		hookPanics.Store(name == "hook")
		var wg sync.WaitGroup
		var err error
		wg.Go(func() {
			defer func() {
				if v, ok := recover().(error); ok {
					err = v
				}
			}()
			err = s.Do(t.Context(), 0, work)
		})
		wg.Wait()
		if name != "goexit" && !errors.Is(err, failure) {
			t.Errorf("%s: the caller got %v, want the failure", name, err)
		}
		wantIdle(t, s)
	}
}

func TestLimitHoldsUnderContention(t *testing.T) {
	s := newShedder(t, shed.Config{Limit: 3, MaxWaiters: 8, MaxWait: ms})
	var inside, ran atomic.Int64
	var wg sync.WaitGroup
	for caller := range 16 {
		wg.Go(func() {
			for i := range 200 {
				ctx, cancel := context.WithCancel(t.Context())
				if i%3 == 0 {
					go cancel()
				}
				_ = s.Do(ctx, shed.Priority(caller%4-1), func(context.Context) error {
					defer inside.Add(-1)
					if n := inside.Add(1); n > 3 {
						t.Errorf("%d in flight, want at most 3", n)
					}
					ran.Add(1)
					runtime.Gosched()
					return nil
				})
				cancel()
			}
		})
	}
	wg.Wait()
	if ran.Load() == 0 {
		t.Error("nothing ran")
	}
	wantIdle(t, s)
}

func TestHooksAndLogReportShedding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		events := make(chan string, 10)
		s := newShedder(t, shed.Config{
			Name: "db", Limit: 1, MaxWaiters: 1, MaxWait: 30 * ms, Logger: slog.New(slog.NewTextHandler(&log, nil)),
			Hooks: []shed.Hook{func(_ context.Context, e shed.Event) {
				events <- strings.Join([]string{e.Name, e.Priority.String(), e.Outcome.String(), e.Waited.String()}, " ")
			}},
		})
		start(t.Context(), s, shed.PriorityLow, 50*ms)
		waiter := start(t.Context(), s, shed.PriorityNormal, 0)
		start(t.Context(), s, shed.PriorityNormal, 0)
		<-waiter.done
		ctx, cancel := context.WithTimeout(t.Context(), 5*ms)
		defer cancel()
		<-start(ctx, s, shed.PriorityHigh, 0).done
		<-start(t.Context(), s, shed.PriorityCritical, 0).done
		for _, want := range []string{
			"db low admitted 0s", "db normal queue_full 0s", "db normal timed_out 30ms", "db high abandoned 5ms", "db critical admitted 15ms",
		} {
			if got := <-events; got != want {
				t.Errorf("got event %q, want %q", got, want)
			}
		}
		if n := strings.Count(log.String(), "name=db"); n != 1 {
			t.Errorf("got %d log lines, want 1:\n%s", n, &log)
		}
	})
}

func TestNewNamesTheBadField(t *testing.T) {
	for want, cfg := range map[string]shed.Config{
		"Config.Limit is -1":         {Limit: -1},
		"Config.MaxLimit is -1":      {MaxLimit: -1},
		"Config.MinLimit has no":     {Limit: 1, MinLimit: 1},
		"Config.MinLimit is 3":       {MinLimit: 3, MaxLimit: 2},
		"Config.InitialLimit is 9":   {InitialLimit: 9, MaxLimit: 8},
		"Config.MaxWait is -1s":      {MaxWait: -time.Second},
		"Config.Hooks[0] is nil; le": {Hooks: []shed.Hook{nil}},
	} {
		if _, err := shed.New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestAdmissionDoesNotAllocate(t *testing.T) {
	s, ctx := newShedder(t, shed.Config{}), t.Context()
	if n := testing.AllocsPerRun(100, func() { _ = s.Do(ctx, 0, func(context.Context) error { return nil }) }); n != 0 {
		t.Errorf("got %v allocations, want 0", n)
	}
}
