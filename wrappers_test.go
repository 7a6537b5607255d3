package weir_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/ratelimit/shed"
)

type wrapper = func(http.Handler) http.Handler

// A wrapperCase is one way through a wrapper. Its name starts with the wrapper's.
type wrapperCase struct {
	make    func(*testing.T, middleware.ErrorWriter) wrapper
	header  http.Header
	refusal int // its status, or 0 if the request passes
}

// everyWrapper is the table that each wrapper must be in, with every path that hands
// on a request of its own, and every path that refuses one.
func everyWrapper() map[string]wrapperCase {
	type maker = func(*testing.T, middleware.ErrorWriter) wrapper
	silent, keyed := slog.New(slog.DiscardHandler), http.Header{"Idempotency-Key": {"k"}}
	deadline := func(_ *testing.T, write middleware.ErrorWriter) wrapper {
		return middleware.Deadline(time.Hour, middleware.DeadlineConfig{ErrorWriter: write})
	}
	limit := func(count int64, cfg middleware.RateLimitConfig) maker {
		return func(t *testing.T, write middleware.ErrorWriter) wrapper {
			limiter := succeeds(ratelimit.New(ratelimit.Config{Limits: []ratelimit.Limit{ratelimit.PerDay(count)}}))(t)
			succeeds(limiter.Allow(t.Context(), "global"))(t)
			cfg.ErrorWriter = write
			return middleware.RateLimit(limiter, cfg)
		}
	}
	capped := func(most int) maker {
		return func(t *testing.T, write middleware.ErrorWriter) wrapper {
			c := succeeds(ratelimit.NewCap(ratelimit.CapConfig{MaxFor: func(context.Context, string) (int, error) { return most, nil }}))(t)
			return middleware.Concurrency(c, middleware.ConcurrencyConfig{ErrorWriter: write})
		}
	}
	shedding := func(full bool, cfg middleware.ShedConfig) maker {
		return func(t *testing.T, write middleware.ErrorWriter) wrapper {
			s := succeeds(shed.New(shed.Config{Logger: silent}))(t)
			if entered := make(chan struct{}); full {
				s = succeeds(shed.New(shed.Config{Limit: 1, MaxWait: time.Millisecond, Logger: silent}))(t)
				go func() {
					_ = s.Do(t.Context(), 0, func(ctx context.Context) error { close(entered); <-ctx.Done(); return nil })
				}()
				<-entered
			}
			cfg.ErrorWriter = write
			return middleware.Shed(s, cfg)
		}
	}
	once := func(cfg middleware.IdempotencyConfig) maker {
		return func(t *testing.T, write middleware.ErrorWriter) wrapper {
			runner := succeeds(idempotency.New(idempotency.Config{Logger: silent}))(t)
			t.Cleanup(func() { _ = runner.Shutdown(context.Background()) })
			cfg.Scope, cfg.ErrorWriter = middleware.SharedScope(), write
			return middleware.Idempotency(runner, cfg)
		}
	}
	rule := func(fields string) maker {
		return func(t *testing.T, write middleware.ErrorWriter) wrapper {
			path := filepath.Join(t.TempDir(), "policy.yaml")
			if err := os.WriteFile(path, []byte("{version: 1, rules: {/: {"+fields+"}}}"), 0o600); err != nil {
				t.Fatal(err)
			}
			return succeeds(policy.Load(path, policy.Config{ErrorWriter: write, HandlerReportsCost: strings.Contains(fields, "cost")}))(t).Wrap
		}
	}
	fixed := func(w wrapper) maker { return func(*testing.T, middleware.ErrorWriter) wrapper { return w } }
	always := func(*http.Request) bool { return true }

	cases := map[string]wrapperCase{
		"Deadline":                        {deadline, nil, 0},
		"Deadline from Envoy":             {deadline, http.Header{"X-Envoy-Expected-Rq-Timeout-Ms": {"600000"}}, 0},
		"Deadline that has passed":        {deadline, http.Header{"X-Request-Timeout-Ms": {"0"}}, 504},
		"Deadline that is no number":      {deadline, http.Header{"X-Request-Timeout-Ms": {"soon"}}, 400},
		"StopRetryStorms":                 {fixed(middleware.StopRetryStorms), nil, 0},
		"LimitByIP":                       {fixed(middleware.LimitByIP(ratelimit.PerSecond(1000))), nil, 0},
		"LimitByIP of 0":                  {fixed(middleware.LimitByIP(ratelimit.PerSecond(0))), nil, 429},
		"RateLimit":                       {limit(9, middleware.RateLimitConfig{}), nil, 0},
		"RateLimit by status":             {limit(9, middleware.RateLimitConfig{CountStatus: func(int) bool { return true }}), nil, 0},
		"RateLimit by reported cost":      {limit(9, middleware.RateLimitConfig{HandlerReportsCost: true}), nil, 0},
		"RateLimit that is spent":         {limit(1, middleware.RateLimitConfig{Key: middleware.Global()}), nil, 429},
		"RateLimit with no key":           {limit(9, middleware.RateLimitConfig{Key: middleware.ByHeader("Absent")}), nil, 400},
		"Concurrency":                     {capped(1), nil, 0},
		"Concurrency with no slot":        {capped(0), nil, 429},
		"Shed":                            {shedding(false, middleware.ShedConfig{}), nil, 0},
		"Shed that skips":                 {shedding(false, middleware.ShedConfig{Skip: always}), nil, 0},
		"Shed that is full":               {shedding(true, middleware.ShedConfig{}), nil, 503},
		"Shed with no tenant":             {shedding(false, middleware.ShedConfig{Tenant: middleware.ByHeader("Absent")}), nil, 400},
		"Idempotency":                     {once(middleware.IdempotencyConfig{}), keyed, 0},
		"Idempotency of any payload":      {once(middleware.IdempotencyConfig{AnyPayload: true}), keyed, 0},
		"Idempotency with no key":         {once(middleware.IdempotencyConfig{}), nil, 0},
		"Idempotency that requires a key": {once(middleware.IdempotencyConfig{Required: true}), nil, 400},
		"Idempotency of too large a body": {once(middleware.IdempotencyConfig{MaxRequestBytes: 1000}), keyed, 413},
		"Wrap":                            {rule("limits: 9/day, concurrency: 1"), nil, 0},
		"Wrap by status":                  {rule("limits: 9/day, count_status: 200"), nil, 0},
		"Wrap by reported cost":           {rule("limits: 9/day, cost: 1"), nil, 0},
		"Wrap of 0":                       {rule("limits: 0/day"), nil, 429},
		"Wrap with no slot":               {rule("limits: 9/day, concurrency: 0"), nil, 429},
		"Wrap that is switched off":       {rule("kill: true"), nil, 503},
	}
	// Each again, inside the wrappers that replace the writer or the request.
	for name, c := range maps.Clone(cases) {
		if inner := c.make; !strings.HasPrefix(name, "Deadline") {
			c.make = func(t *testing.T, write middleware.ErrorWriter) wrapper {
				outer, middle, innermost := deadline(t, write), shedding(false, middleware.ShedConfig{})(t, write), inner(t, write)
				return func(next http.Handler) http.Handler { return outer(middle(innermost(next))) }
			}
			cases[name+" under Deadline and Shed"] = c
		}
	}
	return cases
}

func forEachWrapper(t *testing.T, refusing bool, test func(*testing.T, wrapperCase)) {
	for name, c := range everyWrapper() {
		if refusing == (c.refusal != 0) {
			t.Run(name, func(t *testing.T) { test(t, c) })
		}
	}
}

func (c wrapperCase) post(url string, body io.Reader) *http.Request {
	r := httptest.NewRequest(http.MethodPost, url, body)
	r.RequestURI = ""
	maps.Copy(r.Header, c.header)
	return r
}

func TestEveryWrapperIsInTheTable(t *testing.T) {
	declared, cases := regexp.MustCompile(`(?m)^func (?:\(.*?\) )?([A-Z]\w*)\(.*http\.Handler\) http\.Handler \{`), everyWrapper()
	found := 0
	for name, text := range filesEndingIn(t, ".go") {
		if !slices.Contains([]string{"middleware", "policy"}, filepath.Dir(name)) || strings.HasSuffix(name, "_test.go") {
			continue
		}
		for _, m := range declared.FindAllStringSubmatch(text, -1) {
			if found++; cases[m[1]].make == nil {
				t.Errorf("%s: add %s to everyWrapper", name, m[1])
			}
		}
	}
	if found < 8 {
		t.Errorf("found only %d wrappers", found)
	}
}

func TestEveryWrapperPassesThePatternOutAndRemovesUploads(t *testing.T) {
	var form bytes.Buffer
	parts := multipart.NewWriter(&form)
	succeeds(succeeds(parts.CreateFormFile("file", "a"))(t).Write(make([]byte, 100_000)))(t)
	parts.Close()

	forEachWrapper(t, false, func(t *testing.T, c wrapperCase) {
		for _, panics := range []bool{false, true} {
			mux, uploads := http.NewServeMux(), t.TempDir()
			wrapped := c.make(t, nil)(mux)
			t.Setenv("TMPDIR", uploads)
			mux.HandleFunc("POST /files/{id}", func(_ http.ResponseWriter, r *http.Request) {
				if err := r.ParseMultipartForm(1); err != nil || len(succeeds(os.ReadDir(uploads))(t)) != 1 {
					t.Errorf("the upload is not on disk: %v", err)
				}
				if panics {
					panic(http.ErrAbortHandler)
				}
			})
			r := c.post("/files/7", bytes.NewReader(form.Bytes()))
			r.Header.Set("Content-Type", parts.FormDataContentType())
			func() {
				defer func() { _ = recover() }()
				wrapped.ServeHTTP(httptest.NewRecorder(), r)
			}()
			if r.MultipartForm != nil { // as the server does, for its own request alone
				_ = r.MultipartForm.RemoveAll()
			}
			if left := succeeds(os.ReadDir(uploads))(t); r.Pattern != "POST /files/{id}" || len(left) > 0 {
				t.Errorf("with a panic %t: the pattern is %q, and %d files are left", panics, r.Pattern, len(left))
			}
			t.Setenv("TMPDIR", filepath.Dir(uploads))
		}
	})
}

// abilities lists what a handler can do with w.
func abilities(w http.ResponseWriter) string {
	_, flusher := w.(http.Flusher)
	_, hijacker := w.(http.Hijacker)
	_, notifier := w.(interface{ CloseNotify() <-chan bool })
	_, pusher := w.(http.Pusher)
	_, readerFrom := w.(io.ReaderFrom)
	control := http.NewResponseController(w)
	return fmt.Sprintf("Flusher %t, Hijacker %t, CloseNotifier %t, Pusher %t, ReaderFrom %t, deadlines %t %t, duplex %t", flusher, hijacker, notifier, pusher, readerFrom,
		control.SetReadDeadline(time.Time{}) == nil, control.SetWriteDeadline(time.Time{}) == nil, control.EnableFullDuplex() == nil)
}

func TestEveryWrapperKeepsWhatTheWriterCanDo(t *testing.T) {
	var handler http.Handler
	serve := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler.ServeHTTP(w, r) })
	one, two := httptest.NewServer(serve), httptest.NewUnstartedServer(serve)
	two.EnableHTTP2 = true
	two.StartTLS()
	defer one.Close()
	defer two.Close()

	forEachWrapper(t, false, func(t *testing.T, c wrapperCase) {
		for _, server := range []*httptest.Server{one, two, nil} {
			seen := make(chan string, 2)
			wrapped := c.make(t, nil)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { seen <- abilities(w) }))
			handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { seen <- abilities(w); wrapped.ServeHTTP(w, r) })
			if server == nil { // a writer that can do nothing
				handler.ServeHTTP(struct{ http.ResponseWriter }{httptest.NewRecorder()}, c.post("/", nil))
			} else {
				succeeds(server.Client().Do(c.post(server.URL, nil)))(t).Body.Close()
			}
			if len(seen) != 2 {
				t.Fatal("the handler did not run")
			}
			if want, got := <-seen, <-seen; got != want {
				t.Errorf("\n got %s\nwant %s", got, want)
			}
		}
	})
}

func unreachable(t *testing.T) http.Handler {
	return http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") })
}

// The client reads only once it has sent everything, as Python's does.
func TestEveryRefusalReachesAClientThatIsStillSending(t *testing.T) {
	body, atTheEnd := make([]byte, 4<<20), t.Cleanup
	forEachWrapper(t, true, func(t *testing.T, c wrapperCase) {
		server := httptest.NewServer(c.make(t, nil)(unreachable(t)))
		atTheEnd(server.Close) // it waits half a second for each connection that was refused
		for _, length := range []int64{int64(len(body)), -1} {
			conn := succeeds(net.Dial("tcp", server.Listener.Addr().String()))(t)
			defer conn.Close()
			_ = conn.(*net.TCPConn).SetWriteBuffer(64 << 10) // or the kernel might take it all
			r := c.post(server.URL, bytes.NewReader(body))
			r.ContentLength = length
			if err := r.Write(conn); err != nil {
				t.Fatalf("sending with the length %d: %v", length, err)
			}
			resp := succeeds(http.ReadResponse(bufio.NewReader(conn), r))(t)
			if text := succeeds(io.ReadAll(resp.Body))(t); resp.StatusCode != c.refusal || !bytes.Contains(text, []byte(`"code"`)) {
				t.Errorf("with the length %d: got %d %s, want %d", length, resp.StatusCode, text, c.refusal)
			}
		}
	})
}

// An endlessBody gives a kilobyte after each pause.
type endlessBody struct {
	pause time.Duration
	read  int
}

func (b *endlessBody) Read(p []byte) (int, error) {
	time.Sleep(b.pause)
	n := min(len(p), 1<<10)
	b.read += n
	return n, nil
}

func TestEveryRefusalDrainsAtMostEightMebibytesOrFiveSeconds(t *testing.T) {
	forEachWrapper(t, true, func(t *testing.T, c wrapperCase) {
		for _, pause := range []time.Duration{0, 100 * time.Millisecond} {
			synctest.Test(t, func(t *testing.T) {
				body, start := &endlessBody{pause: pause}, time.Now()
				c.make(t, nil)(unreachable(t)).ServeHTTP(httptest.NewRecorder(), c.post("/", body))
				if took := time.Since(start); body.read == 0 || body.read > 8<<20+2<<10 || took > 5*time.Second+3*pause+time.Millisecond {
					t.Errorf("read %d bytes in %v", body.read, took)
				}
			})
		}
	})
}

func TestEveryRefusalIsNoStoreAndSaysThatNothingRan(t *testing.T) {
	plain := func(w http.ResponseWriter, _ *http.Request, e *middleware.Error) { w.WriteHeader(e.Status) }
	forEachWrapper(t, true, func(t *testing.T, c wrapperCase) {
		for _, write := range []middleware.ErrorWriter{nil, middleware.WriteOpenAIError, plain} {
			w := httptest.NewRecorder()
			for _, name := range []string{"Cache-Control", "Cdn-Cache-Control", "Surrogate-Control"} {
				w.Header()[name] = []string{"public", "max-age=3600"}
			}
			c.make(t, write)(unreachable(t)).ServeHTTP(w, c.post("/", bytes.NewReader(make([]byte, 2000))))
			h := w.Result().Header
			if w.Code != c.refusal || !slices.Equal(h["Cache-Control"], []string{"no-store"}) || strings.Contains(fmt.Sprint(h), "max-age") || h.Get(headers.NotProcessed) != "true" {
				t.Errorf("got %d %v, want %d with no-store and %s", w.Code, h, c.refusal, headers.NotProcessed)
			}
		}
	})
}
