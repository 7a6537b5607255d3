package middleware_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	chimw "github.com/go-chi/chi/v5/middleware"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
)

func TestTimeoutHeaderNeverLengthensAnotherWrappersTimeout(t *testing.T) {
	for keyHeader, want := range map[string]time.Duration{"Idempotency-Key": 2 * time.Second, "X-Own-Key": time.Second} {
		for _, header := range []string{timeoutHeader, envoyHeader} {
			synctest.Test(t, func(t *testing.T) {
				runner, err := idempotency.New(idempotency.Config{})
				if err != nil {
					t.Fatal(err)
				}
				defer runner.Shutdown(context.Background()) //nolint:errcheck // nothing is running
				once := middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: middleware.SharedScope(), Header: keyHeader})
				start := time.Now()
				serveWithHeader(budgetOf(time.Minute)(chimw.Timeout(2*time.Second)(once(untilContextEnds))), http.Header{header: {"1000"}, keyHeader: {"k"}})
				if took := time.Since(start); took != want {
					t.Errorf("%s with %s: the handler had %v, want %v", header, keyHeader, took, want)
				}
			})
		}
	}
}

func TestKeyedRequestOutsideIdempotencyEndsAtTheClientsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		rec := serveWithHeader(budgetOf(time.Minute)(untilContextEnds), http.Header{timeoutHeader: {"250"}, "Idempotency-Key": {"k"}})
		if got, took := statusAndCode(rec), time.Since(start); got != "504 deadline_exceeded" || took != 250*time.Millisecond {
			t.Errorf("got %s after %v, want 504 after 250ms", got, took)
		}
	})
}

func TestEnvoysTimeoutStartsWhenTheUploadHasEnded(t *testing.T) {
	const upload, small, large = 3 * time.Second, 100, 100_000
	for name, c := range map[string]struct {
		size, declared int
		header         string
		budget, want   time.Duration
	}{
		"small":             {small, small, envoyHeader, time.Minute, upload + 700*time.Millisecond},
		"large":             {large, large, envoyHeader, time.Minute, upload + 700*time.Millisecond},
		"chunked":           {small, -1, envoyHeader, time.Minute, upload + 700*time.Millisecond},
		"within the budget": {large, large, envoyHeader, upload + time.Millisecond, upload + time.Millisecond},
		"the client's own":  {large, large, timeoutHeader, time.Minute, upload}, // it ran out during the upload
	} {
		synctest.Test(t, func(t *testing.T) {
			body, send := io.Pipe()
			go func() {
				time.Sleep(upload)
				_, _ = send.Write(make([]byte, c.size))
				send.Close()
			}()
			r, rec, start := httptest.NewRequest(http.MethodPost, "/", body), httptest.NewRecorder(), time.Now()
			r.ContentLength = int64(c.declared)
			r.Header.Set(c.header, "700")
			budgetOf(c.budget)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				ctx, cancel := context.WithCancel(r.Context())
				defer cancel()
				n, err := io.Copy(io.Discard, r.Body)
				if <-ctx.Done(); int(n) != c.size || err != nil || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
					t.Errorf("%s: read %d bytes with %v, and the context ended with %v", name, n, err, ctx.Err())
				}
			})).ServeHTTP(rec, r)
			if got, took := statusAndCode(rec), time.Since(start); got != "504 deadline_exceeded" || took != c.want {
				t.Errorf("%s: got %s after %v, want 504 after %v", name, got, took, c.want)
			}
		})
	}
}

func TestABodyThatWasReadAheadKeepsItsError(t *testing.T) {
	r := httptest.NewRequest(http.MethodPost, "/", io.MultiReader(strings.NewReader("amount=5"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	r.ContentLength = 11
	r.Header.Set(envoyHeader, "15000")
	var data []byte
	var err error
	budgetOf(time.Minute)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { data, err = io.ReadAll(r.Body) })).ServeHTTP(httptest.NewRecorder(), r)
	if string(data) != "amount=5" || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("read %q with %v, want the bytes and the error", data, err)
	}
}
