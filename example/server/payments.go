package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"log/slog"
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

// A ledger is where payments are made.
type ledger interface {
	add(context.Context, payment) error
	count(context.Context) (int64, error)
}

// A provider stands in for a payment provider. It only counts.
type provider struct{ made atomic.Int64 }

func (p *provider) add(context.Context, payment) error   { p.made.Add(1); return nil }
func (p *provider) count(context.Context) (int64, error) { return p.made.Load(), nil }

type payments struct{ ledger ledger }

// create knows nothing of duplicates: the Idempotency wrapper calls it once for each key.
func (ps payments) create(w http.ResponseWriter, r *http.Request) {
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
	p.ID, p.Currency = "pay_"+rand.Text(), strings.ToLower(p.Currency)
	if err := ps.ledger.add(r.Context(), p); err != nil {
		ledgerFailed(w, r, err)
		return
	}
	writeJSON(w, http.StatusCreated, p)
}

func (ps payments) count(w http.ResponseWriter, r *http.Request) {
	n, err := ps.ledger.count(r.Context())
	if err != nil {
		ledgerFailed(w, r, err)
		return
	}
	writeJSON(w, http.StatusOK, map[string]int64{"count": n})
}

func ledgerFailed(w http.ResponseWriter, r *http.Request, err error) {
	slog.ErrorContext(r.Context(), "the ledger failed", "error", err)
	middleware.WriteProblem(w, r, &middleware.Error{Status: http.StatusServiceUnavailable, Code: "ledger_unavailable", Message: "Try again."})
}

func ping(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, http.StatusOK, map[string]string{"status": "ok"})
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has gone
}
