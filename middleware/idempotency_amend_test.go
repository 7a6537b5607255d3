package middleware_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/store/memstore"
)

// idemWritesLate is a bridge like Echo's: the framework keeps the writer that the
// wrapper gave it, and writes to it once the wrapper has returned.
func idemWritesLate(once func(http.Handler) http.Handler, handler func(), late func(http.ResponseWriter)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var given http.ResponseWriter
		once(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { given = w; handler() })).ServeHTTP(w, r)
		if given != nil {
			late(given)
		}
	})
}

func TestWhatAFrameworkWritesAfterTheWrapperIsNeverReplayedAs200(t *testing.T) {
	const notKept = "410 idempotency_response_not_kept"
	for _, c := range []struct {
		status     int
		body       string
		atMostOnce bool
		retry      string
		runs       int
	}{
		{0, "", false, "200 replayed", 1}, {200, "", false, "200 replayed", 1},
		{402, "declined", false, "402 declined", 2}, {500, "", false, "500", 2}, {401, "who", true, "401 who", 2},
		{402, "declined", true, notKept, 1}, {201, "made", false, notKept, 1}, {200, "made", false, notKept, 1},
	} {
		runs := 0
		h := idemWritesLate(idemOnce(t, idempotency.Config{AtMostOnce: c.atMostOnce}), func() { runs++ }, func(w http.ResponseWriter) {
			if c.status != 0 {
				w.WriteHeader(c.status)
				fmt.Fprint(w, c.body)
			}
		})
		first, retry := idemServe(h, idemKeyed("/", "")), idemServe(h, idemKeyed("/", ""))
		if first.StatusCode != max(c.status, 200) || first.body != c.body || retry.String() != c.retry || runs != c.runs {
			t.Errorf("%+v: got %q, then %q, in %d runs", c, first, retry, runs)
		}
	}
}

func TestDuplicateIsNotGiven200AheadOfTheFrameworksError(t *testing.T) {
	for _, arrives := range []time.Duration{0, time.Second + time.Millisecond} { // during the handler, and just after it
		synctest.Test(t, func(t *testing.T) {
			h := idemWritesLate(idemOnce(t, idempotency.Config{}), func() { time.Sleep(time.Second) }, func(w http.ResponseWriter) {
				time.Sleep(10 * time.Millisecond)
				w.WriteHeader(http.StatusPaymentRequired)
			})
			go idemServe(h, idemKeyed("/", ""))
			synctest.Wait()
			time.Sleep(arrives)
			if got := idemServe(h, idemKeyed("/", "")).String(); got != "409 idempotency_in_progress" {
				t.Errorf("after %v: got %q, want to be told to retry", arrives, got)
			}
		})
	}
}

func TestDuplicateWaitsForAFrameworkThatIsSlowToWriteItsError(t *testing.T) {
	for _, c := range []struct {
		takes  time.Duration
		hangUp bool
		status int
		want   string
	}{
		{3 * time.Second, false, 402, "409 idempotency_in_progress"}, {3 * time.Second, false, 0, "200 replayed"},
		{time.Second / 2, true, 402, "409 idempotency_in_progress"}, {0, true, 0, "200 replayed"},
	} {
		for _, arrives := range []time.Duration{0, time.Second + 200*time.Millisecond} {
			synctest.Test(t, func(t *testing.T) {
				shared := memstore.New(memstore.Config{})
				ctx, end := context.WithCancel(context.WithValue(t.Context(), http.ServerContextKey, new(http.Server)))
				replica := func() http.Handler {
					return idemWritesLate(idemOnce(t, idempotency.Config{Name: "n", Store: shared}), func() {
						if time.Sleep(time.Second); c.hangUp {
							end()
						}
					}, func(w http.ResponseWriter) {
						if time.Sleep(c.takes); c.status != 0 {
							w.WriteHeader(c.status)
						}
					})
				}
				go func() { idemServe(replica(), idemKeyed("/", "").WithContext(ctx)); end() }()
				synctest.Wait()
				time.Sleep(arrives)
				if got := idemServe(replica(), idemKeyed("/", "")).String(); got != c.want {
					t.Errorf("%+v, after %v: got %q", c, arrives, got)
				}
			})
		}
	}
}

func TestDuplicatesOfAHandlerThatWritesNothingShareTheirStoreCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		h := idemOnce(t, idempotency.Config{Hooks: []idempotency.Hook{func(_ context.Context, e idempotency.Event) {
			if e.Kind == idempotency.KindStoreCall {
				calls.Add(1)
			}
		}}})(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(400 * time.Millisecond) }))
		var wg sync.WaitGroup
		for range 200 {
			wg.Go(func() {
				if got := idemServe(h, idemKeyed("/", "")); got.StatusCode != http.StatusOK {
					t.Errorf("got %q", got)
				}
			})
			synctest.Wait()
		}
		if wg.Wait(); calls.Load() > 8 {
			t.Errorf("200 duplicates made %d store calls", calls.Load())
		}
		began := time.Now()
		if got := idemServe(h, idemKeyed("/", "")).String(); got != "200 replayed" || time.Since(began) > 0 {
			t.Errorf("a later one got %q after %v", got, time.Since(began))
		}
	})
}

func TestRedirectOrLateErrorIsOneOutcomeForTheHook(t *testing.T) {
	for _, late := range []bool{false, true} {
		outcomes := 0
		once := idemOnce(t, idempotency.Config{Hooks: []idempotency.Hook{func(_ context.Context, e idempotency.Event) {
			if e.Kind == idempotency.KindOutcome {
				outcomes++
			}
		}}})
		h := once(http.RedirectHandler("/there", http.StatusTemporaryRedirect))
		if late {
			h = idemWritesLate(once, func() {}, func(w http.ResponseWriter) { w.WriteHeader(http.StatusPaymentRequired) })
		}
		if got := idemServe(h, idemKeyed("/", "")); outcomes != 1 {
			t.Errorf("one request, answered %q, gave %d outcomes", got, outcomes)
		}
	}
}
