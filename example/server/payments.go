package main

import (
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weir/weir/middleware"
)

type payment struct {
	ID       string `json:"id"`
	Amount   int64  `json:"amount"` // in the currency's smallest unit
	Currency string `json:"currency"`
}

var currencyCode = regexp.MustCompile(`^[A-Za-z]{3}$`)

// payments stands in for a payment provider. It only counts.
type payments struct{ made atomic.Int64 }

// create knows nothing of duplicates: the Idempotency wrapper calls it once for each key.
func (ps *payments) create(w http.ResponseWriter, r *http.Request) {
	var p payment
	body, err := io.ReadAll(r.Body) // the wrapper has bounded it
	if err != nil || json.Unmarshal(body, &p) != nil || p.Amount <= 0 || !currencyCode.MatchString(p.Currency) {
		middleware.WriteProblem(w, r, &middleware.Error{
			Status:  http.StatusBadRequest,
			Code:    "invalid_payment",
			Message: `Send JSON with a whole amount above 0 and a three-letter currency, such as {"amount": 500, "currency": "usd"}.`,
		})
		return
	}

	select {
	case <-time.After(100 * time.Millisecond): // the provider's work
	case <-r.Context().Done():
		return // the Deadline wrapper answers 504
	}
	ps.made.Add(1)
	p.ID, p.Currency = "pay_"+rand.Text(), strings.ToLower(p.Currency)
	writeJSON(w, http.StatusCreated, p)
}

func (ps *payments) count(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, http.StatusOK, map[string]int64{"count": ps.made.Load()})
}

func ping(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, http.StatusOK, map[string]string{"status": "ok"})
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has gone
}
