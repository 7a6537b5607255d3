package middleware_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	chimw "github.com/go-chi/chi/v5/middleware"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/recordtest"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store/memstore"
)

func idemRunner(t *testing.T, cfg idempotency.Config) *idempotency.Runner {
	cfg.Logger = slog.New(slog.DiscardHandler)
	runner, err := idempotency.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return runner
}

// idemOnce returns the wrapper over a memory store of its own.
func idemOnce(t *testing.T, cfg idempotency.Config) func(http.Handler) http.Handler {
	return middleware.Idempotency(idemRunner(t, cfg), middleware.IdempotencyConfig{Scope: middleware.SharedScope(), Logger: slog.New(slog.DiscardHandler)})
}

func idemKeyed(target, body string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, target, strings.NewReader(body))
	r.Header.Set("Idempotency-Key", "k")
	return r
}

func idemServe(h http.Handler, r *http.Request) idemReply {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return idemReply{Response: w.Result(), body: w.Body.String()}
}

func TestRedirectThatRepeatsTheRequestCanBeFollowedWithItsKey(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		for _, atMostOnce := range []bool{false, true} {
			payments, mux := 0, http.NewServeMux()
			mux.HandleFunc("POST /payments/", func(w http.ResponseWriter, r *http.Request) { payments++; idemAttempt(w, r) })
			mux.Handle("POST /old", http.RedirectHandler("/payments", http.StatusPermanentRedirect))
			a := b.serve(idemSetup{runner: idempotency.Config{AtMostOnce: atMostOnce}}, mux.ServeHTTP)
			a.want(a.send(a.request("POST /old", "5")), "201 1")
			for _, again := range []string{"/old", "/payments", "/payments/"} { // as after a lost response
				a.want(a.send(a.request("POST "+again, "5")), "201 replayed 1")
				a.want(a.send(a.request("POST "+again, "5000")), idemReused)
			}
			if payments != 1 {
				a.Errorf("%d payments were made", payments)
			}
		}

		// A redirect to another host has the same fingerprint.
		moved := false
		a := b.serve(idemSetup{}, func(w http.ResponseWriter, r *http.Request) {
			if moved = !moved; moved {
				http.Redirect(w, r, r.URL.Path, http.StatusTemporaryRedirect)
			} else {
				idemAttempt(w, r)
			}
		})
		a.want(a.post(), "201 1")
	})
}

func TestRedirectThatIsFlushedReachesNoClientWhileItsKeyIsHeld(t *testing.T) {
	for _, status := range []int{http.StatusTemporaryRedirect, http.StatusPermanentRedirect} {
		client := httptest.NewRecorder()
		idemOnce(t, idempotency.Config{})(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "/there", status)
			if idemFlush(w); client.Flushed { // as a proxy does with a response of no declared length
				t.Errorf("the %d was sent, and a client that follows it now gets 422", status)
			}
		})).ServeHTTP(client, idemKeyed("/", ""))
		if client.Code != status {
			t.Errorf("got %d, want %d", client.Code, status)
		}
	}
}

func TestGRPCFailureIsNotKeptAsASuccess(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		for _, name := range []string{"Grpc-Status", "Trailer:Grpc-Status", "Trailer:grpc-status", "declared"} {
			for code, retry := range map[string]string{"0": "200 replayed", "14": "201 2"} {
				a := b.serve(idemSetup{}, idemFirst(func(w http.ResponseWriter, _ *http.Request) {
					name := name
					if name == "declared" {
						name = "Grpc-Status"
						w.Header().Set("Trailer", name)
					}
					if name != "Grpc-Status" || w.Header().Get("Trailer") != "" {
						idemFlush(w)
					}
					w.Header()[name] = []string{code}
				}))
				a.want(a.post(), "200")
				a.want(a.post(), retry)
			}
		}
		// Connect answers 429 for an error of a handler that ran.
		a := b.serve(idemSetup{}, idemStatus)
		a.want(a.post("Answer: 429", "Answer-With: "+headers.NotProcessed+"=false"), "429 1", headers.NotProcessed+": false")
		a.want(a.post("Answer: 201"), "201 2")
	})
}

func TestConsumedBodyOfAnyKindGetsNoOtherPayloadsReplay(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		for _, consume := range []func(http.ResponseWriter, *http.Request){
			func(_ http.ResponseWriter, r *http.Request) { _ = json.NewDecoder(r.Body).Decode(new(any)) },
			func(_ http.ResponseWriter, r *http.Request) { _, _ = io.ReadFull(r.Body, make([]byte, 12)) },
			func(_ http.ResponseWriter, r *http.Request) { _, _ = io.ReadAll(r.Body); r.Body.Close() },
			func(_ http.ResponseWriter, r *http.Request) { _, _ = io.ReadAll(r.Body); r.Body = http.NoBody },
		} {
			for _, fingerprint := range []middleware.FingerprintFunc{nil, middleware.FingerprintJSON} {
				for _, length := range []int64{-1, 13} {
					a := b.serve(idemSetup{outer: idemOuter(consume), config: middleware.IdempotencyConfig{Fingerprint: fingerprint}}, idemAttempt)
					var got idemReply
					for _, body := range []string{"{\"amount\":5}\n", "{\"amount\":9}\n"} {
						r := a.request("POST /pay", body)
						r.ContentLength = length
						got = a.send(r)
					}
					a.want(got, "500 internal_error")
				}
			}
		}
	})
}

func TestEmptyBodyOfUnknownLengthIsReplayedAndAConsumedOneIsNot(t *testing.T) {
	restore := func(as func([]byte) io.Reader) func(http.ResponseWriter, *http.Request) {
		return func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(as(body))
		}
	}
	overBothVersions(t, memstore.New(memstore.Config{}), func(b *idemBed) {
		for name, wrap := range map[string]func(http.ResponseWriter, *http.Request){
			"as it came":        func(http.ResponseWriter, *http.Request) {},
			"bounded":           func(w http.ResponseWriter, r *http.Request) { r.Body = http.MaxBytesReader(w, r.Body, 99) },
			"copied to a log":   func(_ http.ResponseWriter, r *http.Request) { r.Body = io.NopCloser(io.TeeReader(r.Body, io.Discard)) },
			"put back":          restore(func(p []byte) io.Reader { return bytes.NewReader(p) }),
			"put back as text":  restore(func(p []byte) io.Reader { return strings.NewReader(string(p)) }),
			"put back buffered": restore(func(p []byte) io.Reader { return bytes.NewBuffer(p) }),
		} {
			for _, expect := range []string{"Expect:", "Expect: 100-continue"} {
				for body, want := range map[string]string{"": "201 replayed 1", "amount=5": "500 internal_error"} {
					a := b.serve(idemSetup{outer: idemOuter(func(w http.ResponseWriter, r *http.Request) {
						if r.ContentLength >= 0 {
							b.Errorf("the body came with a length of %d", r.ContentLength)
						}
						wrap(w, r)
						_, _ = io.Copy(io.Discard, r.Body)
					})}, idemAttempt)
					var got idemReply
					for range 2 {
						r := a.request("POST /capture", "", expect)
						r.Body, r.ContentLength = io.NopCloser(strings.NewReader(body)), -1
						got = a.send(r)
					}
					if got.String() != want || body != "" && a.runs.Load() > 0 && name != "put back buffered" {
						b.Errorf("%q, %s, %q: the duplicate got %q after %d runs, want %q", body, name, expect, got, a.runs.Load(), want)
					}
				}
			}
		}
	})
}

func TestEscapedSlashStaysInTheFingerprint(t *testing.T) {
	for _, odd := range []string{"", "|", "é", "{x}", "^"} {
		for _, prefix := range []string{"", "/a"} {
			h := http.StripPrefix(prefix, idemOnce(t, idempotency.Config{})(http.HandlerFunc(idemAttempt)))
			for _, c := range [][2]string{{"/a/b%2fc", "201 1"}, {"/a/b%2fc", "201 replayed 1"}, {"/a/b/c", idemReused}} {
				if got := idemServe(h, idemKeyed(c[0]+odd, "")).String(); got != c[1] {
					t.Errorf("%s under %q: got %q, want %q", c[0]+odd, prefix, got, c[1])
				}
			}
		}
	}
}

// A stalledWriter is a client that reads nothing until it leaves.
type stalledWriter struct {
	*httptest.ResponseRecorder
	leaves <-chan time.Time
}

func (w stalledWriter) Write([]byte) (int, error) { <-w.leaves; return 0, io.ErrClosedPipe }

func TestClientThatStopsReadingCannotCauseASecondRun(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"too large": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 2<<20)) },
		"flushed":   func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "x"); idemFlush(w) },
		"gives up short of its length": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", strconv.Itoa(3<<20))
			_, _ = w.Write(make([]byte, 2<<20))
		},
		"aborts, as a proxy does": func(w http.ResponseWriter, _ *http.Request) {
			if _, err := w.Write(make([]byte, 2<<20)); err != nil {
				panic(http.ErrAbortHandler)
			}
		},
	} {
		for _, stall := range []time.Duration{20 * time.Second, time.Hour} { // past the deadline, and past MaxRun
			synctest.Test(t, func(t *testing.T) {
				runs := 0
				h := idemOnce(t, idempotency.Config{MaxWait: time.Hour})(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { runs++; handler(w, r) }))
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
				defer cancel()
				go func() {
					defer func() { _ = recover() }()
					h.ServeHTTP(stalledWriter{httptest.NewRecorder(), time.After(stall)}, idemKeyed("/", "").WithContext(ctx))
				}()
				synctest.Wait()
				if got := idemServe(h, idemKeyed("/", "")); got.StatusCode != http.StatusGone || runs != 1 {
					t.Errorf("%s, stalled for %v: the retry got %.40q after %d runs, want 410 after 1", name, stall, got, runs)
				}
				time.Sleep(stall)
			})
		}
	}
}

// A notifyingWriter is the writer of a client that has hung up.
type notifyingWriter struct{ *httptest.ResponseRecorder }

func (notifyingWriter) CloseNotify() <-chan bool {
	gone := make(chan bool, 1)
	gone <- true
	return gone
}

func TestStreamThatStopsWhenItsClientLeavesIsNeitherReplayedNorRunAgain(t *testing.T) {
	for _, length := range []string{"", "10"} {
		runs := 0
		ctx, hangUp := context.WithCancel(t.Context())
		h := idemOnce(t, idempotency.Config{})(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if runs++; length != "" {
				w.Header().Set("Content-Length", length)
			}
			fmt.Fprint(w, "first")
			idemFlush(w)
			hangUp()
			<-w.(interface{ CloseNotify() <-chan bool }).CloseNotify() // as Gin's Stream does
		}))
		for _, ctx := range []context.Context{ctx, t.Context()} {
			w := notifyingWriter{httptest.NewRecorder()}
			if h.ServeHTTP(w, idemKeyed("/", "").WithContext(ctx)); ctx.Err() == nil && (w.Code != http.StatusGone || runs != 1) {
				t.Errorf("with the length %q, the retry got %d %q after %d runs, want 410 after 1", length, w.Code, w.Body, runs)
			}
		}
	}
}

func TestFinishedRequestsContextDoesNotBypassTheWrapper(t *testing.T) {
	var kept context.Context
	h := idemOnce(t, idempotency.Config{})(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		kept = context.WithoutCancel(r.Context())
		idemAttempt(w, r)
	}))
	idemServe(h, idemKeyed("/", ""))
	if got := idemServe(h, idemKeyed("/", "").WithContext(kept)).String(); got != "201 replayed 1" {
		t.Errorf("got %q, want the replay", got)
	}
}

func TestReplayAfterEarlyHintsUnderCompressionEqualsTheFirstResponse(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		a := b.serve(idemSetup{outer: chimw.Compress(1)}, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/html")
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusEarlyHints)
			fmt.Fprint(w, "paid")
		})
		for _, want := range []string{"200 paid", "200 replayed paid"} {
			got := a.post("Accept-Encoding: gzip")
			unzipped, err := gzip.NewReader(strings.NewReader(got.body))
			if err != nil {
				a.Fatal(err)
			}
			plain, err := io.ReadAll(unzipped)
			got.body, got.err = string(plain), err
			a.want(got, want, "Content-Encoding: gzip", "Vary: Accept-Encoding", "Link: </a.css>")
		}
		a.want(a.post(), "200 replayed paid", "Content-Encoding:")
	})
}

func TestReplayDoesNotCarryTheFirstResponsesDate(t *testing.T) {
	const date = "Mon, 01 Jan 2001 00:00:00 GMT"
	overEveryWire(t, func(b *idemBed) {
		a := b.serve(idemSetup{}, idemStatus)
		a.want(a.post("Answer: 201", "Answer-With: Date="+date), "201 1", "Date: "+date)
		if got := a.want(a.post(), "201 replayed 1").Header.Get("Date"); got == date || got == "" {
			a.Errorf("the replay's Date is %q", got)
		}
	})
	// Earlier releases kept the field.
	meta := "w\x00\xc9\x01=\x04Date\x01\x1d" + date
	if got := replayIdemRecord(t, "\x01"+meta+"\x00\x00\x00"+string(rune(len(meta))), nil); got.StatusCode != http.StatusCreated || got.Header.Get("Date") != "" {
		t.Errorf("an old record is replayed as %d %v", got.StatusCode, got.Header)
	}
}

func TestReplayDoesNotCarryTheQuotaThatAnUpstreamReportedThen(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		for _, name := range []string{"RateLimit", "RateLimit-Reset", "X-RateLimit-Remaining", "X-Rate-Limit-Reset", "Anthropic-RateLimit-Tokens-Reset"} {
			fresh := idemOuter(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set(name, "now") })
			a := b.serve(idemSetup{outer: fresh}, idemStatus)
			a.want(a.post("Answer: 201", "Answer-With: "+name+"=then"), "201 1", name+": then")
			a.want(a.post(), "201 replayed 1", name+": now")
		}
	})
}

func TestOnlyARefusalBeforeAnyRunSaysNotProcessed(t *testing.T) {
	const says, silent = headers.NotProcessed + ": true", headers.NotProcessed + ":"
	overEveryWire(t, func(b *idemBed) {
		a := b.serve(idemSetup{runner: idempotency.Config{AtMostOnce: true}, config: middleware.IdempotencyConfig{Required: true, MaxRequestBytes: 9}}, idemStatus)
		a.want(a.post("Idempotency-Key:"), "400 idempotency_key_missing", says)
		a.want(a.post("Idempotency-Key: a, b"), "400 idempotency_key_invalid", says)
		a.want(a.post("Account:"), "400 missing_key", says)
		a.want(a.send(a.request("POST /pay", "0123456789")), "413 request_too_large", says)
		a.faulty.Set(recordtest.Down)
		a.want(a.post(), "503 idempotency_unavailable", says)
		a.faulty.Set(nil)

		// The handler passes on what an upstream said.
		a.want(a.post("Answer: 503", "Answer-With: "+headers.NotProcessed+"=true"), "503 1", silent)
		a.want(a.post(), "503 replayed 1", silent)
		a.want(a.send(a.request("POST /pay", "other")), idemReused, says)
		a.want(a.post("Idempotency-Key: panics", "Answer: 0"), "broken")
		a.want(a.post("Idempotency-Key: panics"), "500 idempotency_outcome_unknown", silent)

		finish := make(chan struct{})
		a = b.serve(idemSetup{runner: idempotency.Config{MaxWait: -1}, config: middleware.IdempotencyConfig{MaxResponseBytes: 1}},
			func(w http.ResponseWriter, _ *http.Request) { <-finish; fmt.Fprint(w, "large") })
		first := a.sendLater(a.request("POST /pay", "{}"))
		a.await("the handler", func() bool { return a.runs.Load() == 1 })
		a.want(a.post(), "409 idempotency_in_progress", silent)
		close(finish)
		<-first
		a.want(a.post(), "410 idempotency_response_not_kept", silent)

		a = idemExpire(b, false, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		a.want(a.postUntilRun(), "503 idempotency_unavailable", silent)
	})
}
