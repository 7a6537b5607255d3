package weir_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store/redisstore"
)

// A payments API on two replicas that share one Redis. However a payment is
// retried, and at whichever replica, the card is charged once.
func Example_payments() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	// The bank has idempotency keys of its own. Its first answer is lost.
	charges := map[string]int{}
	bankIsFlaky := true
	pay := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		attempt, ok := idempotency.AttemptFrom(r.Context())
		if !ok {
			http.Error(w, "The route is not protected.", http.StatusInternalServerError)
			return
		}
		key := attempt.ScopedKey() // the same in every attempt, on every replica
		if charges[key] == 0 {
			charges[key] = len(charges) + 1
		}
		if bankIsFlaky {
			bankIsFlaky = false
			http.Error(w, "The bank did not answer.", http.StatusBadGateway)
			return
		}
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, "charge %d, attempt %d", charges[key], attempt.Number)
	})

	east, stopEast := paymentsReplica(server.Addr(), pay)
	defer stopEast()
	west, stopWest := paymentsReplica(server.Addr(), pay)
	defer stopWest()

	post := func(replica http.Handler, account, body string) {
		r := httptest.NewRequest(http.MethodPost, "/payments", strings.NewReader(body))
		r.Header.Set("X-Account", account)
		r.Header.Set("Idempotency-Key", "order-42")
		w := httptest.NewRecorder()
		replica.ServeHTTP(w, r)
		if w.Code != http.StatusCreated {
			fmt.Println(w.Code, http.StatusText(w.Code))
			return
		}
		fmt.Printf("%d %s, replayed: %t\n", w.Code, w.Body, w.Header().Get("Idempotent-Replayed") == "true")
	}
	post(east, "acme", `{"amount":500,"currency":"usd"}`)
	post(west, "acme", `{"amount":500,"currency":"usd"}`)    // a failure is not kept
	post(east, "acme", `{"currency": "usd", "amount": 500}`) // a success is
	post(east, "acme", `{"amount":900,"currency":"usd"}`)    // another payment under the same key
	post(west, "globex", `{"amount":500,"currency":"usd"}`)  // another account has its own keys
	fmt.Println("charges:", len(charges))
	// Output:
	// 502 Bad Gateway
	// 201 charge 1, attempt 2, replayed: false
	// 201 charge 1, attempt 2, replayed: true
	// 422 Unprocessable Entity
	// 201 charge 2, attempt 1, replayed: false
	// charges: 2
}

// paymentsReplica is what each process sets up, and how it shuts down.
func paymentsReplica(redisAddr string, pay http.Handler) (handler http.Handler, stop func()) {
	rdb := redis.NewClient(&redis.Options{Addr: redisAddr})
	st, err := redisstore.New(rdb, redisstore.Config{})
	if err != nil {
		log.Fatal(err)
	}
	runner, err := idempotency.New(idempotency.Config{Name: "payments", Store: st, Timeout: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	once := middleware.Idempotency(runner, middleware.IdempotencyConfig{
		Scope:       middleware.ByHeader("X-Account"), // stands for the account that authentication found
		Required:    true,
		Fingerprint: middleware.FingerprintJSON,
	})
	return once(pay), func() {
		_ = runner.Shutdown(context.Background())
		_ = st.Close()
		_ = rdb.Close()
	}
}
