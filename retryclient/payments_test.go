package retryclient_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// A world is two regions, each a gateway before a provider, with one ledger and a bad network.
type world struct {
	t     *testing.T
	hosts map[string]http.Handler

	mu     sync.Mutex
	random *rand.Rand
	ledger map[string]int
	met    map[string]int
}

// chance reports whether a fault happens, which it does once in n times.
func (w *world) chance(n int, fault string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.random.IntN(n) > 0 {
		return false
	}
	w.met[fault]++
	return true
}

func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	var body []byte
	if req.Body != nil {
		body, _ = io.ReadAll(req.Body)
		req.Body.Close()
	}
	switch {
	case w.chance(6, "no connection"):
		return nil, errRefused
	case w.chance(20, "lost request"):
		return nil, errReset
	}
	in := httptest.NewRequestWithContext(w.t.Context(), req.Method, req.URL.String(), strings.NewReader(string(body)))
	in.Header = req.Header.Clone()
	answer := httptest.NewRecorder()
	if w.hosts[req.URL.Host].ServeHTTP(answer, in); answer.Code == http.StatusTooManyRequests {
		w.chance(1, "refusal")
	}
	switch {
	case w.chance(8, "lost response"):
		return nil, errReset
	case w.chance(20, "a cache's error page"):
		return reply(503, "Retry-After: 1")(req)
	}
	return answer.Result(), nil
}

// leaky loses leases.
type leaky struct {
	store.Records
	*world
}

func (s leaky) RenewRecord(ctx context.Context, c store.RecordClaim) (bool, error) {
	if s.chance(3, "lost lease") {
		return false, nil
	}
	return s.Records.RenewRecord(ctx, c)
}

// guard puts a rate limit and an idempotency runner before next.
func (w *world) guard(next http.Handler, atMostOnce bool) http.Handler {
	runner, err := idempotency.New(idempotency.Config{
		Name: "pay", Store: leaky{memstore.New(memstore.Config{}), w}, Lease: second, MaxWait: second, AtMostOnce: atMostOnce, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		w.t.Fatal(err)
	}
	once := middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: middleware.Global()})(next)
	return middleware.LimitByIP(ratelimit.Limit{Count: 2, Period: 3 * second})(once)
}

func (w *world) provider(rw http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method == http.MethodGet:
		return // the receipt
	case r.URL.Path == "/pay" && w.chance(5, "307"):
		http.Redirect(rw, r, "/pay/", http.StatusTemporaryRedirect)
		return
	}
	payment, _ := io.ReadAll(r.Body)
	w.mu.Lock()
	w.ledger[string(payment)]++
	w.mu.Unlock()
	if w.chance(4, "slow") {
		select {
		case <-time.After(2 * second):
		case <-r.Context().Done():
			return
		}
	}
	switch {
	case w.chance(8, "303"):
		http.Redirect(rw, r, "/receipt", http.StatusSeeOther)
	case w.chance(10, "500"):
		rw.WriteHeader(http.StatusInternalServerError)
	default:
		rw.WriteHeader(http.StatusCreated)
	}
}

func eitherOf(first, other string) []retryclient.Target {
	return []retryclient.Target{{Name: first, URL: "http://" + first, Fallbacks: []string{other}}, {Name: other, URL: "http://" + other}}
}

func (w *world) addRegion(name string) {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "provider." + name})
	proxy.Transport, proxy.ErrorLog = newClient(w.t, w, retryclient.Config{MaxAttempts: 2}).Transport, log.New(io.Discard, "", 0)
	w.hosts["gateway."+name] = w.guard(proxy, false)
	w.hosts["provider."+name] = w.guard(http.HandlerFunc(w.provider), true)
}

func TestNoPaymentIsMadeTwiceOrHiddenWhateverGoesWrong(t *testing.T) {
	met := map[string]int{}
	for seed := range uint64(12) {
		virtual(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			defer outlast()
			w := &world{t: t, hosts: map[string]http.Handler{}, random: rand.New(rand.NewPCG(seed, 0)), ledger: map[string]int{}, met: met}
			w.addRegion("east")
			w.addRegion("west")
			cfg := retryclient.Config{Targets: eitherOf("gateway.east", "gateway.west"), MaxAttempts: 3, AddIdempotencyKey: seed%3 == 0}
			if cfg.Backoff.NoJitter = true; seed%2 == 0 {
				cfg.Hedge.After = 300 * ms
			}
			client := newClient(t, w, cfg)
			for i := range 100 {
				payment := fmt.Sprint("payment ", i)
				pay := func(key string) answer {
					req := request(t.Context(), "POST", "http://gateway.east/pay", strings.NewReader(payment))
					if key != "" {
						req.Header.Set("Idempotency-Key", key)
					}
					return do(client, req)
				}
				a := pay([]string{"", fmt.Sprint("key-", i), ""}[seed%3])
				e := doubtful(a)
				// A server's error that does not say that nothing ran leaves the question open too.
				owned := e != nil || a.status/100 == 2 || a.status >= 500 && a.header.Get(headers.NotProcessed) == ""
				if e != nil && e.IdempotencyKey != "" {
					pay(e.IdempotencyKey)
				}
				time.Sleep(200 * ms)
				w.mu.Lock()
				if made := w.ledger[payment]; made > 1 || made == 1 && !owned || made == 0 && a.status/100 == 2 {
					t.Errorf("%s was made %d times, and the caller got %d, %v", payment, made, a.status, a.err)
				}
				met[fmt.Sprint("status ", a.status)]++
				w.mu.Unlock()
			}
			outlast()
			for payment, made := range w.ledger {
				want(t, payment+" in the end", made, 1)
			}
		})
	}
	for _, fault := range []string{"lost response", "lost lease", "307", "303", "status 0", "status 201", "refusal"} {
		if met[fault] == 0 {
			t.Errorf("no run met %q, among %v", fault, met)
		}
	}
}
