package retry_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/retryclient/retry"
)

const ms = time.Millisecond

var exact = retry.Backoff{Base: 100 * ms, Max: time.Second, NoJitter: true}

func newRetrier(t *testing.T, cfg retry.Config) *retry.Retrier {
	t.Helper()
	r, err := retry.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestBackoffDoublesToItsCapAndNeverOverflows(t *testing.T) {
	for n, want := range map[int]int64{-1: 100, 0: 100, 1: 200, 2: 400, 3: 800, 4: 1000, 63: 1000, 64: 1000, 5000: 1000} {
		if got := exact.Delay(n); got != time.Duration(want)*ms {
			t.Errorf("after %d retries: got %v, want %d ms", n, got, want)
		}
	}
	widest := retry.Backoff{Base: time.Hour, Max: math.MaxInt64, Rand: func() float64 { return 1 }}
	if got := widest.Delay(5000); got != math.MaxInt64 {
		t.Errorf("with the largest cap: got %v", got)
	}
}

func TestJitterIsFullByDefault(t *testing.T) {
	b := retry.Backoff{Base: 100 * ms}
	var delays []time.Duration
	for range 1000 {
		delays = append(delays, b.Delay(0))
	}
	if least, most := slices.Min(delays), slices.Max(delays); least < 0 || least > 10*ms || most < 90*ms || most > 100*ms {
		t.Errorf("delays from %v to %v, want 0 to 100ms", least, most)
	}
	for random, want := range map[float64]time.Duration{0.25: 100 * ms, -1: 0, math.NaN(): 0, 7: 400 * ms} {
		if b.Rand = func() float64 { return random }; b.Delay(2) != want {
			t.Errorf("with Rand giving %v: got %v, want %v", random, b.Delay(2), want)
		}
	}
}

func TestWhenAndWhyARunStops(t *testing.T) {
	for name, c := range map[string]struct {
		cfg    retry.Config
		err    error // nil hangs
		at     []time.Duration
		reason retry.Reason
	}{
		"attempts":        {err: io.EOF, at: []time.Duration{0, 100 * ms, 300 * ms, 700 * ms}, reason: retry.ReasonAttemptsSpent},
		"permanent":       {err: retry.Permanent(io.EOF), at: []time.Duration{0}, reason: retry.ReasonNotRetryable},
		"not retryable":   {cfg: retry.Config{Retryable: func(error) bool { return false }}, err: io.EOF, at: []time.Duration{0}, reason: retry.ReasonNotRetryable},
		"a hint":          {cfg: retry.Config{MaxAttempts: 2}, err: retry.After(io.EOF, time.Second), at: []time.Duration{0, time.Second}, reason: retry.ReasonAttemptsSpent},
		"too long a hint": {err: retry.After(io.EOF, time.Hour), at: []time.Duration{0}, reason: retry.ReasonWaitTooLong},
		"total time":      {cfg: retry.Config{MaxElapsed: 250 * ms}, err: io.EOF, at: []time.Duration{0, 100 * ms}, reason: retry.ReasonDeadline},
		"budget":          {cfg: retry.Config{Budget: retry.Budget{Reserve: 1}}, err: io.EOF, at: []time.Duration{0, 100 * ms}, reason: retry.ReasonBudgetSpent},
		"no budget":       {cfg: retry.Config{MaxAttempts: 2, Budget: retry.Budget{Reserve: -1, Off: true}}, err: io.EOF, at: []time.Duration{0, 100 * ms}, reason: retry.ReasonAttemptsSpent},
		"timeouts":        {cfg: retry.Config{Profile: retry.Interactive}, at: []time.Duration{0, 5100 * ms}, reason: retry.ReasonDeadline},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var (
					at     []time.Duration
					reason retry.Reason
					start  = time.Now()
				)
				c.cfg.Backoff, c.cfg.Hooks = exact, []retry.Hook{func(_ context.Context, e retry.Event) { reason = e.Reason }}
				err := newRetrier(t, c.cfg).Run(t.Context(), func(ctx context.Context) error {
					if at = append(at, time.Since(start)); c.err == nil {
						<-ctx.Done()
						return io.EOF
					}
					return c.err
				})
				if err != io.EOF || reason != c.reason || !slices.Equal(at, c.at) { //nolint:errorlint // the caller's own error, with no mark
					t.Errorf("got %#v, %s, attempts at %v; want EOF, %s, %v", err, reason, at, c.reason, c.at)
				}
			})
		})
	}
}

func TestCancellationEndsAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(ms, cancel)
		r, calls := newRetrier(t, retry.Config{Backoff: exact}), 0
		f := func(context.Context) error { calls++; return io.EOF }
		if err := r.Run(ctx, f); !errors.Is(err, context.Canceled) || !errors.Is(err, io.EOF) {
			t.Errorf("got %v, want both errors", err)
		}
		if err := r.Run(ctx, f); !errors.Is(err, context.Canceled) || calls != 1 {
			t.Errorf("once cancelled: got %v after %d calls in all", err, calls)
		}
	})
}

func TestABadConfigNamesItsField(t *testing.T) {
	if _, err := retry.New(retry.Config{Budget: retry.Budget{Ratio: 10}}); err == nil || !strings.Contains(err.Error(), "Budget.Ratio") {
		t.Errorf("got %v", err)
	}
}

func ExampleDo() {
	retrier, err := retry.New(retry.Config{Profile: retry.Interactive})
	if err != nil {
		panic(err)
	}
	attempts := 0
	balance, err := retry.Do(context.Background(), retrier, func(context.Context) (int, error) {
		if attempts++; attempts < 3 {
			return 0, errors.New("the database is starting")
		}
		return 500, nil
	})
	fmt.Println(balance, err, attempts)
	// Output: 500 <nil> 3
}

func ExampleBackoff_Delay() {
	backoff := retry.Backoff{Base: 100 * time.Millisecond, Max: time.Second, NoJitter: true}
	fmt.Println(backoff.Delay(0), backoff.Delay(1), backoff.Delay(2), backoff.Delay(3), backoff.Delay(4))
	// Output: 100ms 200ms 400ms 800ms 1s
}
