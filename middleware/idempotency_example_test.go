package middleware_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
)

func ExampleIdempotency() {
	payments := 0
	pay := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		payments++
		w.WriteHeader(http.StatusCreated)
	})
	byAccount := func(*http.Request) (string, error) { return "acct_1", nil } // from your authentication

	runner, err := idempotency.New(idempotency.Config{Name: "payments"})
	if err != nil {
		log.Fatal(err)
	}
	once := middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: byAccount, Required: true})
	mux := http.NewServeMux()
	mux.Handle("POST /payments", once(pay))

	for _, body := range []string{`{"amount": 500}`, `{"amount": 500}`, `{"amount": 900}`} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/payments", strings.NewReader(body))
		r.Header.Set("Idempotency-Key", "order-42")
		mux.ServeHTTP(w, r)
		fmt.Println(w.Code, w.Header()["Idempotent-Replayed"], "payments:", payments)
	}
	// Output:
	// 201 [] payments: 1
	// 201 [true] payments: 1
	// 422 [] payments: 1
}

// A 400 frees the key, so that a client can mend its request and send it again.
func ExampleOutcomeByStatus() {
	cfg := middleware.IdempotencyConfig{
		Outcome: func(status int, header http.Header) idempotency.Outcome {
			if status == http.StatusBadRequest {
				return idempotency.OutcomeRefused
			}
			return middleware.OutcomeByStatus(status, header)
		},
	}
	fmt.Println(cfg.Outcome(400, nil), cfg.Outcome(404, nil), cfg.Outcome(500, nil))
	// Output: refused completed failed
}
