package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/recordtest"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store/memstore"
)

func TestSimultaneousDuplicatesGetOneResponse(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		finish := make(chan struct{})
		var arrived atomic.Int64
		count := idemOuter(func(http.ResponseWriter, *http.Request) { arrived.Add(1) })
		a := b.serve(idemSetup{outer: count}, func(w http.ResponseWriter, r *http.Request) { <-finish; idemAttempt(w, r) })
		var replies []<-chan idemReply
		for range 12 {
			replies = append(replies, a.sendLater(a.request("POST /pay", "{}")))
		}
		a.await("the duplicates", func() bool { return arrived.Load() == 12 && a.faulty.Watches() > 0 })
		a.want(a.send(a.request("POST /pay", "other")), "422 idempotency_key_reused")
		close(finish)
		counts := map[string]int{}
		for _, done := range replies {
			counts[(<-done).String()]++
		}
		if counts["201 1"] != 1 || counts["201 replayed 1"] != 11 {
			a.Errorf("the replies are %v, want one response and 11 replays", counts)
		}
		a.wantRuns(1)
	})
}

func TestWhichRequestsAreKeyed(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		a := b.serve(idemSetup{}, idemAttempt)
		for _, method := range []string{"GET", "PUT", "DELETE"} {
			a.want(a.send(a.request(method+" /pay", "")), "201 0")
		}
		a.want(a.post("Idempotency-Key:", "Account:"), "201 0")
		for _, key := range []string{" ", `""`, strings.Repeat("k", 256), "clé", "a, b"} {
			a.want(a.post("Idempotency-Key:"+key), "400 idempotency_key_invalid")
		}
		two := a.request("POST /pay", "")
		two.Header.Add("Idempotency-Key", "other")
		a.want(a.send(two), "400 idempotency_key_invalid")
		if calls := a.faulty.Calls(); len(calls) > 0 {
			a.Errorf("the store was called: %v", calls)
		}
		a.want(a.send(a.request("PATCH /pay", "")), "201 1")
		a.want(a.send(a.request("PATCH /pay", "", `Idempotency-Key: "k"`)), "201 replayed 1")

		a = b.serve(idemSetup{config: middleware.IdempotencyConfig{Methods: []string{" put"}, Header: "x-request-key", Required: true}}, idemAttempt)
		a.want(a.post(), "201 0")
		if got := a.want(a.send(a.request("PUT /pay", "")), "400 idempotency_key_missing"); !strings.Contains(got.body, "X-Request-Key") {
			a.Errorf("the refusal does not name the header: %s", got.body)
		}
		a.want(a.send(a.request("PUT /pay", "", "X-Request-Key: k")), "201 1")
		a.want(a.send(a.request("PUT /pay", "", "X-Request-Key: k")), "201 replayed 1")
	})
}

func TestNoCallerGetsAnotherScopesResponse(t *testing.T) {
	whoami := func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Account")) }
	overEveryWire(t, func(b *idemBed) {
		a := b.serve(idemSetup{}, whoami)
		a.want(a.post(), "200 alice")
		a.want(a.post("Account: bob"), "200 bob")
		a.want(a.post(), "200 replayed alice")
		a.want(a.post("Account:"), "400 missing_key")

		a = b.serve(idemSetup{config: middleware.IdempotencyConfig{Scope: middleware.SharedScope()}}, whoami)
		a.want(a.post(), "200 alice")
		a.want(a.post("Account: bob"), "200 replayed alice")

		for want, err := range map[string]error{"401 who": &middleware.Error{Status: 401, Code: "who"}, "500 internal_error": errors.New("secret")} {
			a = b.serve(idemSetup{config: middleware.IdempotencyConfig{Scope: func(*http.Request) (string, error) { return "x", err }}}, whoami)
			if got := a.want(a.post(), want); strings.Contains(got.body, "secret") {
				a.Errorf("the error's text reached the client: %s", got.body)
			}
		}
	})
}

func TestSameRunnerTwicePassesThrough(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		var inner http.Handler
		a := b.serve(idemSetup{}, func(w http.ResponseWriter, r *http.Request) {
			if item := r.Header.Get("Item"); item != "" {
				r = r.Clone(r.Context())
				r.Header.Set("Idempotency-Key", item)
			}
			inner.ServeHTTP(w, r)
		})
		inner = middleware.Idempotency(a.runner, middleware.IdempotencyConfig{Scope: middleware.SharedScope()})(http.HandlerFunc(idemAttempt))
		a.want(a.post(), "201 1")
		a.want(a.post(), "201 replayed 1")
		if calls := a.faulty.Calls(); len(calls) != 3 {
			a.Errorf("the store saw %v, want one claim for each request", calls)
		}
		// An item of a batch has its own key, which still protects it.
		a.want(a.post("Idempotency-Key: batch-1", "Item: x"), "201 1")
		a.want(a.post("Idempotency-Key: batch-2", "Item: x"), "201 replayed 1")
	})
}

// idemStatus answers with the status and header that the request names.
func idemStatus(w http.ResponseWriter, r *http.Request) {
	if name, value, ok := strings.Cut(r.Header.Get("Answer-With"), "="); ok {
		w.Header().Set(name, value)
	}
	status, _ := strconv.Atoi(r.Header.Get("Answer"))
	w.WriteHeader(status)
	attempt, _ := idempotency.AttemptFrom(r.Context())
	fmt.Fprint(w, attempt.Number)
}

func TestWhatEachStatusLeavesBehind(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		for _, atMostOnce := range []bool{false, true} {
			a := b.serve(idemSetup{runner: idempotency.Config{AtMostOnce: atMostOnce}}, idemStatus)
			for left, answers := range map[string][]string{
				"kept":    {"200", "202 Retry-After=1", "400", "404", "409 X-Should-Retry=false", "422"},
				"nothing": {"401", "403", "408", "415", "425", "429", "409 Retry-After=1", "400 X-Should-Retry=True"},
				"failure": {"500", "503 Retry-After=1"},
			} {
				for _, answer := range answers {
					status, with, _ := strings.Cut(answer, " ")
					key := "Idempotency-Key: " + answer
					a.want(a.post(key, "Answer: "+status, "Answer-With: "+with), status+" 1")
					switch {
					case left == "nothing":
						a.want(a.send(a.request("POST /other", "", key, "Answer: 201")), "201 1")
					case left == "kept" || atMostOnce:
						a.want(a.post(key, "Answer: 201"), status+" replayed 1")
					default:
						a.want(a.send(a.request("POST /other", "", key)), "422 idempotency_key_reused")
						a.want(a.post(key, "Answer: 201"), "201 2")
					}
				}
			}
		}
	})
}

func TestRuleForWhatIsKeptCanBeReplaced(t *testing.T) {
	rule := func(status int, _ http.Header) idempotency.Outcome {
		return map[int]idempotency.Outcome{400: idempotency.OutcomeRefused, 500: idempotency.OutcomeCompleted}[status]
	}
	overEveryWire(t, func(b *idemBed) {
		a := b.serve(idemSetup{config: middleware.IdempotencyConfig{Outcome: rule}}, idemStatus)
		a.want(a.post("Answer: 400"), "400 1")
		a.want(a.post("Answer: 200"), "200 1")
		a.want(a.post("Answer: 500"), "500 2")
		a.want(a.post("Answer: 200"), "500 replayed 2")
	})
}

func TestResponseThatIsNotWholeIsAFailure(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		for _, first := range []http.HandlerFunc{
			func(http.ResponseWriter, *http.Request) { panic("boom") },
			func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(42) },
			func(w http.ResponseWriter, _ *http.Request) {
				fmt.Fprint(w, "half")
				w.(http.Flusher).Flush()
				panic(http.ErrAbortHandler)
			},
			func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Length", "8")
				fmt.Fprint(w, "half")
			},
		} {
			a := b.serve(idemSetup{}, idemFirst(first))
			a.want(a.post(), "broken")
			a.want(a.post(), "201 2")

			a = b.serve(idemSetup{runner: idempotency.Config{AtMostOnce: true}}, idemFirst(first))
			a.want(a.post(), "broken")
			a.want(a.post(), "500 idempotency_outcome_unknown", "X-Should-Retry: false")
		}
	})
}

// idemExpire ends the handler's context, by taking its lease's renewals away.
func idemExpire(b *idemBed, atMostOnce bool, first http.HandlerFunc) *idemAPI {
	a := b.serve(idemSetup{runner: idempotency.Config{Lease: 40 * time.Millisecond, AtMostOnce: atMostOnce}}, idemFirst(first))
	a.faulty.Set(recordtest.Down, "renew")
	return a
}

// postUntilRun repeats a request whose claim, on a busy machine, came too late for the handler to start.
func (a *idemAPI) postUntilRun() idemReply {
	for runs := a.runs.Load(); ; {
		if got := a.post(); a.runs.Load() > runs {
			return got
		}
	}
}

func TestHandlerThatGaveUpIsNoEmpty200(t *testing.T) {
	giveUp := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		<-r.Context().Done()
	}
	overEveryWire(t, func(b *idemBed) {
		a := b.serve(idemSetup{runner: idempotency.Config{MaxRun: 40 * time.Millisecond}}, giveUp)
		a.want(a.postUntilRun(), "504 deadline_exceeded", "Content-Encoding:")
		a.want(a.postUntilRun(), "504 deadline_exceeded")

		a = idemExpire(b, false, giveUp)
		a.want(a.postUntilRun(), "503 idempotency_unavailable", "Retry-After: 1")

		a = idemExpire(b, true, giveUp)
		a.want(a.postUntilRun(), "500 idempotency_outcome_unknown")
		a.want(a.post(), "500 idempotency_outcome_unknown")
	})
}

func TestResponseThatTheContextMayHaveCutIsNotReplayed(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		var live bool
		a := idemExpire(b, false, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, "half")
			live = r.Context().Err() == nil
			<-r.Context().Done()
		})
		a.want(a.postUntilRun(), "200 half")
		if _ = a.runner.Shutdown(a.Context()); live { // unless the machine was too busy
			a.want(a.post(), "410 idempotency_response_not_kept", "Idempotent-Original-Status: 200")
		}

		a = idemExpire(b, false, func(w http.ResponseWriter, r *http.Request) { <-r.Context().Done(); idemAttempt(w, r) })
		a.want(a.postUntilRun(), "201 1")
		a.want(a.post(), "201 replayed 1")
	})
}

func TestHangUpCancelsAWaiterButNotTheHandler(t *testing.T) {
	large := strings.Repeat("0123456789", 5000)
	overEveryWire(t, func(b *idemBed) {
		gone, finish := make(chan struct{}, 3), make(chan struct{})
		outer := idemOuter(func(_ http.ResponseWriter, r *http.Request) {
			context.AfterFunc(r.Context(), func() { gone <- struct{}{} })
		})
		a := b.serve(idemSetup{outer: outer}, func(w http.ResponseWriter, r *http.Request) {
			<-finish
			for i := 0; i < len(large); i += 5000 {
				_, err := fmt.Fprint(w, large[i:i+5000])
				if errors.Join(err, http.NewResponseController(w).Flush(), r.Context().Err()) != nil {
					return
				}
			}
		})
		ctx, hangUp := context.WithCancel(a.Context())
		a.sendLater(a.request("POST /pay", "{}").WithContext(ctx))
		a.await("the handler", func() bool { return a.runs.Load() == 1 })
		a.sendLater(a.request("POST /pay", "{}").WithContext(ctx))
		a.await("the waiter", func() bool { return a.faulty.Watches() == 1 })
		hangUp()
		<-gone
		<-gone
		a.await("the waiter to leave", func() bool { return a.faulty.Watches() == 0 })
		close(finish)
		a.want(a.post(), "200 replayed "+large)
		a.wantRuns(1)
	})
}

func TestClientsTimeoutHeaderBoundsOnlyItsWait(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		finish := make(chan struct{})
		a := b.serve(idemSetup{outer: middleware.Deadline(2*time.Minute, middleware.DeadlineConfig{})}, func(w http.ResponseWriter, r *http.Request) {
			<-finish
			deadline, _ := r.Context().Deadline()
			fmt.Fprint(w, r.Context().Err(), " ", time.Until(deadline) > time.Minute && time.Until(deadline) < 2*time.Minute)
		})
		// On a busy machine, the time can be up before the request reaches the wrapper.
		impatient := func() (got idemReply) {
			for got = a.post("X-Request-Timeout-Ms: 30"); got.StatusCode == http.StatusGatewayTimeout; {
				got = a.post("X-Request-Timeout-Ms: 30")
			}
			return got
		}
		first := make(chan idemReply)
		go func() { first <- impatient() }()
		a.await("the handler", func() bool { return a.runs.Load() == 1 })
		a.want(impatient(), "409 idempotency_in_progress", "Retry-After: 1")
		close(finish)
		a.want(<-first, "200 <nil> true")
	})
}

func TestDuplicateThatCannotWaitGets409(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		for _, maxWait := range []time.Duration{-1, 5 * time.Millisecond} {
			finish := make(chan struct{})
			a := b.serve(idemSetup{runner: idempotency.Config{MaxWait: maxWait}}, func(http.ResponseWriter, *http.Request) { <-finish })
			first := a.sendLater(a.request("POST /pay", "{}"))
			a.await("the handler", func() bool { return a.runs.Load() == 1 })
			a.want(a.post(), "409 idempotency_in_progress", "Retry-After: 1")
			close(finish)
			a.want(<-first, "200")
		}
	})
}

func TestStoreFaultsAsTheClientSeesThem(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		a := b.serve(idemSetup{}, idemAttempt)
		a.faulty.Set(recordtest.Down)
		if got := a.want(a.post(), "503 idempotency_unavailable", "Retry-After: 1"); strings.Contains(got.body, "injected") {
			a.Errorf("the store's error reached the client: %s", got.body)
		}
		a.wantRuns(0)
		a.faulty.Set(nil, "claim", "renew")
		a.want(a.post(), "201 1")
		a.faulty.Set(nil)
		a.want(a.post(), "201 replayed 1")

		a = b.serve(idemSetup{runner: idempotency.Config{RunUnprotected: true}}, idemAttempt)
		a.faulty.Set(recordtest.Down)
		a.want(a.post(), "201 0")
	})
}

func TestFullMemoryStoreAnswers503AndStillReplays(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		b := &idemBed{T: t, http2: http2, store: memstore.New(memstore.Config{MaxRecordBytes: 400, Logger: slog.New(slog.DiscardHandler)})}
		a := b.serve(idemSetup{}, idemAttempt)
		a.want(a.post(), "201 1")
		a.want(a.post("Idempotency-Key: new"), "503 idempotency_unavailable", "Retry-After: 1")
		a.want(a.post(), "201 replayed 1")
	}
}

func TestIdempotencyWorksUnderChiAndServeMuxWithItsErrorWriter(t *testing.T) {
	runner, err := idempotency.New(idempotency.Config{})
	if err != nil {
		t.Fatal(err)
	}
	once := middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: middleware.SharedScope(), ErrorWriter: middleware.WriteOpenAIError})
	show := func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "id ", r.PathValue("id")) }
	router, mux := chi.NewRouter(), http.NewServeMux()
	router.With(once).Post("/pay/{id}", show)
	mux.Handle("POST /pay/{id}", once(http.HandlerFunc(show)))
	for key, h := range map[string]http.Handler{"chi": router, "mux": mux} {
		for _, c := range [][2]string{{"/pay/1", "id 1"}, {"/pay/1", "id 1"}, {"/pay/2", `"type":"invalid_request_error"`}} {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, c[0], nil)
			r.Header.Set("Idempotency-Key", key)
			if h.ServeHTTP(w, r); !strings.Contains(w.Body.String(), c[1]) {
				t.Errorf("%s: %s gave %s, want %s", key, c[0], w.Body, c[1])
			}
		}
	}
}

func TestIdempotencyPanicsOnAMistakeInItsSetup(t *testing.T) {
	runner, err := idempotency.New(idempotency.Config{})
	if err != nil {
		t.Fatal(err)
	}
	wantSetupPanic(t, "idempotency.New", func() { middleware.Idempotency(nil, middleware.IdempotencyConfig{Scope: idemAccount}) })
	for names, cfg := range map[string]middleware.IdempotencyConfig{
		"SharedScope":     {},
		"Header":          {Scope: idemAccount, Header: "Key:"},
		"Methods":         {Scope: idemAccount, Methods: []string{"POST,PUT"}},
		"MaxRequestBytes": {Scope: idemAccount, MaxRequestBytes: -1},
		"FirstOf":         {Scope: idemAccount, Key: idemAccount, Header: "Key"},
		"AnyPayload":      {Scope: idemAccount, AnyPayload: true, Fingerprint: middleware.FingerprintJSON},
		"MinTTL":          {Scope: idemAccount, MinTTL: 30},
	} {
		wantSetupPanic(t, names, func() { middleware.Idempotency(runner, cfg) })
	}
}
