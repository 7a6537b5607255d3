package pgstore_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store/pgstore"
)

func (s shop) runner(st *pgstore.Store, cfg idempotency.Config) *idempotency.Runner {
	s.Helper()
	cfg.Name, cfg.Store, cfg.Logger, cfg.Timeout, cfg.MaxWait = "payments", st, quiet, time.Minute, time.Minute
	runner, err := idempotency.New(cfg)
	s.must(err)
	return runner
}

// An api serves one handler behind the wrapper.
type api struct {
	shop
	url  string
	runs *atomic.Int64
}

func (s shop) once(st *pgstore.Store, cfg idempotency.Config) func(http.Handler) http.Handler {
	return middleware.Idempotency(s.runner(st, cfg), middleware.IdempotencyConfig{Scope: middleware.SharedScope(), MaxResponseBytes: 64 << 10, Logger: quiet})
}

// charging returns a handler that first inserts a charge.
func charging(st *pgstore.Store, rest func(http.ResponseWriter, *http.Request, pgx.Tx)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		tx, err := st.Tx(r.Context())
		if err == nil {
			defer tx.Rollback(r.Context()) //nolint:errcheck // as handlers are written
			_, err = tx.Exec(r.Context(), `INSERT INTO charges (id) VALUES ($1)`, rand.Text())
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		rest(w, r, tx)
	}
}

func (s shop) api(st *pgstore.Store, cfg idempotency.Config, rest func(http.ResponseWriter, *http.Request, pgx.Tx)) api {
	runs := new(atomic.Int64)
	server := httptest.NewServer(s.once(st, cfg)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		runs.Add(1)
		charging(st, rest)(w, r)
	})))
	s.Cleanup(server.Close)
	return api{s, server.URL, runs}
}

func created(w http.ResponseWriter, _ *http.Request, _ pgx.Tx) {
	w.Header().Set("Location", "/charges/1")
	w.WriteHeader(http.StatusCreated)
	_, _ = io.WriteString(w, "receipt")
}

// send returns as soon as a response begins, or nil if the connection breaks first.
func (a api) send(key string) *http.Response {
	req, _ := http.NewRequest(http.MethodPost, a.url, strings.NewReader("{}"))
	req.Header.Set("Idempotency-Key", key)
	resp, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Do(req)
	if err != nil {
		return nil
	}
	a.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

func (a api) want(key string, status int, replayed bool) {
	a.Helper()
	resp := a.send(key)
	if resp == nil {
		a.Errorf("got no response, want %d", status)
	} else if body, _ := io.ReadAll(resp.Body); resp.StatusCode != status || (resp.Header.Get("Idempotent-Replayed") != "") != replayed {
		a.Errorf("got %d %v %.100s, want %d and replayed %v", resp.StatusCode, resp.Header, body, status, replayed)
	}
}

func TestNoByteOfTheResponseLeavesBeforeTheCommit(t *testing.T) {
	s := newShop(t)
	a := s.api(s.store(), idempotency.Config{}, func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) {
		created(w, r, tx)
		_, _ = w.Write(make([]byte, 32<<10))
		_ = http.NewResponseController(w).Flush()
		time.Sleep(200 * time.Millisecond)
	})
	if resp := a.send("key"); resp == nil || resp.StatusCode != http.StatusCreated {
		t.Fatalf("got %v, want 201", resp)
	}
	s.wantCharges(1)
	a.want("key", http.StatusCreated, true)
	s.wantCharges(1)
}

func TestASuccessThatWasNotCommittedNeverReachesTheClient(t *testing.T) {
	for name, statement := range map[string]string{
		"a deferred constraint fails":   `UPDATE charges SET invoice = 7; INSERT INTO charges VALUES ('second', 7)`,
		"the handler ignores an error":  `SELECT 1 / 0`,
		"the handler commits by itself": `COMMIT`,
		"the session is ended":          `SELECT pg_terminate_backend(pg_backend_pid())`,
		"the response is too large":     ``,
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			var mended atomic.Bool
			a := s.api(s.store(), idempotency.Config{}, func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) {
				created(w, r, tx)
				if mended.Load() {
					return
				}
				if _, _ = tx.Exec(r.Context(), statement); statement == "" {
					_, _ = w.Write(make([]byte, 64<<10))
				}
			})
			resp := a.send("key")
			if body, _ := io.ReadAll(resp.Body); resp.StatusCode < 500 || resp.Header.Get("Location") != "" || strings.Contains(string(body), "receipt") {
				t.Errorf("got %d %v %.100s, want a 5xx with nothing of the handler's", resp.StatusCode, resp.Header, body)
			}
			s.wantCharges(0)
			mended.Store(true)
			a.want("key", http.StatusCreated, false)
			s.wantCharges(1)
		})
	}
}

func TestAFailureAPanicAndARefusalRollBack(t *testing.T) {
	s := newShop(t)
	answers := make(chan int, 1)
	a := s.api(s.storeAt(s.db.With("pool_max_conns=1")), idempotency.Config{}, func(w http.ResponseWriter, _ *http.Request, _ pgx.Tx) {
		if status := <-answers; status != 0 {
			w.WriteHeader(status)
			return
		}
		panic(http.ErrAbortHandler)
	})
	if answers <- 0; a.send("key") != nil {
		t.Error("a panic gave a response")
	}
	for _, status := range []int{http.StatusBadGateway, http.StatusTooManyRequests, http.StatusForbidden, http.StatusCreated} {
		s.wantCharges(0)
		answers <- status
		a.want("key", status, false)
	}
	s.wantCharges(1)
}

func TestAConflictAfterASQLErrorIsKeptAndItsWritesUndone(t *testing.T) {
	s := newShop(t)
	a := s.api(s.store(), idempotency.Config{}, func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) {
		if _, err := tx.Exec(r.Context(), `INSERT INTO charges SELECT * FROM charges`); err != nil {
			w.WriteHeader(http.StatusConflict)
		}
	})
	a.want("key", http.StatusConflict, false)
	a.want("key", http.StatusConflict, true)
	s.wantCharges(0)
}

func TestSlowHandlersThatHoldThePoolKeepTheirLeasesAndDuplicatesHoldNoConnection(t *testing.T) {
	s := newShop(t)
	const lease = 2 * time.Second
	var holding sync.WaitGroup
	holding.Add(4)
	finish := make(chan struct{})
	slow := s.api(s.storeAt(s.db.With("pool_max_conns=4&default_transaction_isolation=serializable")), idempotency.Config{Lease: lease},
		func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) {
			holding.Done()
			<-finish
			created(w, r, tx)
		})
	waitersPool := s.db.Pool(t)
	waiters := s.api(s.open(waitersPool, pgstore.Config{}), idempotency.Config{Lease: lease}, created)

	var wg sync.WaitGroup
	keys := []string{"a", "b", "c", "d"}
	for _, key := range keys {
		wg.Go(func() { slow.want(key, http.StatusCreated, false) })
	}
	holding.Wait()
	for i := range 40 {
		wg.Go(func() { waiters.want(keys[i%4], http.StatusCreated, true) })
	}
	time.Sleep(2 * lease)
	close(finish)
	wg.Wait()
	s.wantCharges(4)
	if n := waitersPool.Stat().AcquireCount(); n != 0 {
		t.Errorf("the duplicates took %d connections from the pool", n)
	}
}

func TestEachKeyIsPaidOnceThroughPgBouncer(t *testing.T) {
	for _, mode := range []string{"exec", "simple_protocol", "cache_describe"} {
		t.Run(mode, func(t *testing.T) {
			s := newShop(t)
			db := s.db.Bouncer(t).With("default_query_exec_mode=" + mode)
			replicas := []api{s.api(s.storeAt(db), idempotency.Config{}, created), s.api(s.storeAt(db), idempotency.Config{}, created)}
			var wg sync.WaitGroup
			for i := range 60 {
				wg.Go(func() {
					if resp := replicas[i%2].send(string(rune('a' + i/4))); resp == nil || resp.StatusCode != http.StatusCreated {
						t.Errorf("got %v, want 201", resp)
					}
				})
			}
			wg.Wait()
			if s.wantCharges(15); replicas[0].runs.Load()+replicas[1].runs.Load() != 15 {
				t.Errorf("the handlers ran %d and %d times, want 15 in all", replicas[0].runs.Load(), replicas[1].runs.Load())
			}
		})
	}
}

func TestRunnerDoCommitsAsTheWrapperDoes(t *testing.T) {
	s := newShop(t)
	st := s.store()
	runner := s.runner(st, idempotency.Config{})
	declined := errors.New("declined")
	for _, c := range []struct {
		key, sql string
		err      error
		kept     bool
		charges  int
	}{
		{"fails", `INSERT INTO charges VALUES ('a')`, declined, false, 0},
		{"refuses", `INSERT INTO charges VALUES ('a')`, idempotency.ErrRefused, false, 0},
		{"cannot commit", `INSERT INTO charges VALUES ('a', 7), ('b', 7)`, nil, false, 0},
		{"succeeds", `INSERT INTO charges VALUES ('a')`, nil, true, 1},
		{"answers a SQL error", `INSERT INTO charges VALUES ('b'); INSERT INTO charges VALUES ('a')`, nil, true, 1},
		{"uses no transaction", ``, nil, true, 1},
	} {
		req := idempotency.Request{Scope: "account", Key: c.key}
		first, err := runner.Do(t.Context(), req, func(ctx context.Context) (string, error) {
			if c.sql != "" {
				tx, err := st.Tx(ctx)
				s.must(err)
				_, _ = tx.Exec(ctx, c.sql)
			}
			return "first", c.err
		})
		second, _ := runner.Do(t.Context(), req, func(context.Context) (string, error) { return "second", nil })
		if (err == nil) != c.kept || (second.Value == "first") != c.kept {
			t.Errorf("work that %s gave %+v, %v and then %+v; want kept %v", c.key, first, err, second, c.kept)
		}
		s.wantCharges(c.charges)
	}
}
