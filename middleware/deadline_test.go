package middleware_test

import (
	"bytes"
	"context"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/reqstate"
	"github.com/weir/weir/middleware"
)

const (
	timeoutHeader = "X-Request-Timeout-Ms"
	envoyHeader   = "X-Envoy-Expected-Rq-Timeout-Ms"
)

func budgetOf(d time.Duration) func(http.Handler) http.Handler {
	return middleware.Deadline(d, middleware.DeadlineConfig{})
}

var untilContextEnds = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })

func serveWithHeader(h http.Handler, header http.Header) *httptest.ResponseRecorder {
	rec, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil)
	req.Header = header
	h.ServeHTTP(rec, req)
	return rec
}

func TestHeadersShortenTheBudgetAndNeverLengthenIt(t *testing.T) {
	const budget, timedOut, invalid = 2 * time.Second, "504 deadline_exceeded", "400 invalid_timeout"
	for _, tc := range []struct {
		header http.Header
		took   time.Duration // zero if the handler must not run
		want   string
	}{
		{http.Header{}, budget, timedOut},
		{http.Header{timeoutHeader: {"250"}}, 250 * time.Millisecond, timedOut},
		{http.Header{timeoutHeader: {" 0250 "}}, 250 * time.Millisecond, timedOut},
		{http.Header{timeoutHeader: {"1.5"}}, 1500 * time.Microsecond, timedOut},
		{http.Header{timeoutHeader: {"900, 300", "600"}}, 300 * time.Millisecond, timedOut},
		{http.Header{timeoutHeader: {""}}, budget, timedOut},
		{http.Header{timeoutHeader: {"2001"}}, budget, timedOut},
		{http.Header{timeoutHeader: {"9223372036855"}}, budget, timedOut},
		{http.Header{timeoutHeader: {strings.Repeat("9", 400)}}, budget, timedOut},
		{http.Header{timeoutHeader: {"0"}}, 0, timedOut},
		{http.Header{timeoutHeader: {"-9223372036855"}}, 0, timedOut},
		{http.Header{envoyHeader: {"700"}}, 700 * time.Millisecond, timedOut},
		{http.Header{envoyHeader: {"0"}}, budget, timedOut},
		{http.Header{envoyHeader: {"700"}, timeoutHeader: {"800"}}, 700 * time.Millisecond, timedOut},
		{http.Header{timeoutHeader: {"5s"}}, 0, invalid},
		{http.Header{timeoutHeader: {"1,500"}}, 0, invalid},
		{http.Header{timeoutHeader: {"NaN"}}, 0, invalid},
	} {
		synctest.Test(t, func(t *testing.T) {
			start, ran := time.Now(), false
			rec := serveWithHeader(budgetOf(budget)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				ran = true
				untilContextEnds(w, r)
			})), tc.header)
			if got, took := statusAndCode(rec), time.Since(start); got != tc.want || took != tc.took || ran != (tc.took > 0) {
				t.Errorf("%.40q: got %s after %v (ran: %v), want %s after %v", tc.header, got, took, ran, tc.want, tc.took)
			}
		})
	}
}

func TestIgnoreHeadersKeepsTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		h := middleware.Deadline(time.Second, middleware.DeadlineConfig{IgnoreHeaders: true})(budgetOf(time.Minute)(untilContextEnds))
		serveWithHeader(h, http.Header{timeoutHeader: {"1"}, envoyHeader: {"soon"}})
		if took := time.Since(start); took != time.Second {
			t.Errorf("took %v, want 1s", took)
		}
	})
}

func TestDeadlineAnswers504OnlyIfNothingWasWritten(t *testing.T) {
	for name, tc := range map[string]struct {
		before func(http.ResponseWriter)
		want   string
	}{
		"nothing": {func(w http.ResponseWriter) { w.Header().Set("Content-Encoding", "gzip") }, "504 deadline_exceeded"},
		"status":  {func(w http.ResponseWriter) { w.WriteHeader(http.StatusAccepted) }, "202"},
		"body":    {func(w http.ResponseWriter) { _, _ = io.WriteString(w, " ") }, "200"},
		"flush":   {func(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }, "200"},
	} {
		synctest.Test(t, func(t *testing.T) {
			rec := serveWithHeader(budgetOf(time.Second)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				tc.before(w)
				untilContextEnds(w, r)
			})), nil)
			if got := statusAndCode(rec); got != tc.want || rec.Header().Get("Content-Encoding") != "" {
				t.Errorf("%s: got %s with %v, want %s and no Content-Encoding", name, got, rec.Header(), tc.want)
			}
		})
	}
	if got := statusAndCode(serveWithHeader(budgetOf(time.Hour)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})), nil)); got != "200" {
		t.Errorf("an empty answer in time got %s, want 200", got)
	}
}

func TestNestedDeadlinesRecordTheServersOwn(t *testing.T) {
	const s = time.Second
	for _, tc := range []struct {
		outer, inner   time.Duration
		header         string
		actual, server time.Duration
	}{
		{10 * s, 5 * s, "", 5 * s, 5 * s},
		{5 * s, 10 * s, "", 5 * s, 5 * s},
		{10 * s, 5 * s, "1000", s, 5 * s},
		{5 * s, 10 * s, "1000", s, 5 * s},
		{10 * s, 2 * s, "5000", 2 * s, 2 * s},
		{10 * s, 5 * s, "5000", 5 * s, 5 * s},
	} {
		synctest.Test(t, func(t *testing.T) {
			var actual, server time.Time
			serveWithHeader(budgetOf(tc.outer)(budgetOf(tc.inner)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				actual, _ = r.Context().Deadline()
				server, _ = reqstate.ServerDeadline(r.Context())
			}))), http.Header{timeoutHeader: {tc.header}})
			if time.Until(actual) != tc.actual || time.Until(server) != tc.server {
				t.Errorf("%+v: got a deadline in %v, and the server's in %v", tc, time.Until(actual), time.Until(server))
			}
		})
	}
}

func TestClientCannotCutShortAnIdempotentHandler(t *testing.T) {
	type wrapper = func(http.Handler) http.Handler
	none := func(h http.Handler) http.Handler { return h }
	for name, around := range map[string][2]wrapper{
		"outside": {budgetOf(time.Second), none},
		"inside":  {none, budgetOf(time.Second)},
		"both":    {budgetOf(time.Minute), budgetOf(time.Second)},
	} {
		synctest.Test(t, func(t *testing.T) {
			runner, err := idempotency.New(idempotency.Config{})
			if err != nil {
				t.Fatal(err)
			}
			once := middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: func(*http.Request) (string, error) { return "a", nil }})
			start := time.Now()
			rec := serveWithHeader(around[0](once(around[1](untilContextEnds))), http.Header{timeoutHeader: {"10"}, "Idempotency-Key": {"k"}})
			if took := time.Since(start); took != time.Second || rec.Code != http.StatusGatewayTimeout {
				t.Errorf("Deadline %s: got %d after %v, want 504 after the server's 1s", name, rec.Code, took)
			}
			if err := runner.Shutdown(context.Background()); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestDeadlineOverARealConnection(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/hints", func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		untilContextEnds(w, r)
	})
	mux.HandleFunc("/hijack", func(w http.ResponseWriter, r *http.Request) {
		if err := http.NewResponseController(w).SetWriteDeadline(time.Time{}); err != nil {
			t.Error(err)
		}
		conn, _, err := w.(http.Hijacker).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		untilContextEnds(w, r)
		_, _ = io.WriteString(conn, "HTTP/1.1 418 Teapot\r\nContent-Length: 0\r\n\r\n")
	})
	refused := make(chan string, 2)
	srv := httptest.NewServer(middleware.Deadline(200*time.Millisecond, middleware.DeadlineConfig{
		ErrorWriter: func(w http.ResponseWriter, r *http.Request, e *middleware.Error) {
			refused <- r.URL.Path
			middleware.WriteProblem(w, r, e)
		},
	})(mux))
	defer srv.Close()
	for _, tc := range []struct {
		path string
		want int
	}{{"/hijack", http.StatusTeapot}, {"/hints", http.StatusGatewayTimeout}} {
		resp, err := srv.Client().Get(srv.URL + tc.path)
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
		if resp.StatusCode != tc.want {
			t.Errorf("%s: got %d, want %d", tc.path, resp.StatusCode, tc.want)
		}
	}
	if got := <-refused; got != "/hints" {
		t.Errorf("wrote a 504 for %s, want one for /hints only", got)
	}
}

func TestDeadlineLeavesNoMultipartFiles(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	file, _ := form.CreateFormFile("file", "a.txt")
	_, _ = io.WriteString(file, "more than the one byte kept in memory")
	_ = form.Close()
	req := httptest.NewRequest(http.MethodPost, "/", &body)
	req.Header.Set("Content-Type", form.FormDataContentType())

	var during []os.DirEntry
	budgetOf(time.Hour)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_ = r.ParseMultipartForm(1)
		during, _ = os.ReadDir(dir)
	})).ServeHTTP(httptest.NewRecorder(), req)
	if after, _ := os.ReadDir(dir); len(during) != 1 || len(after) != 0 {
		t.Errorf("got %d files during the request and %d after, want 1 and 0", len(during), len(after))
	}
}
