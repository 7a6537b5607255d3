//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
)

// An entry is one side effect: one run of the payment handler.
type entry struct {
	Payment int
	Attempt int
	Server  int
	Charge  string // new in each run
}

// A receipt is what the handler answers with.
type receipt struct{ contentType, location, body string }

func (e entry) receipt() receipt {
	return receipt{"application/json", "/charges/" + e.Charge, fmt.Sprintf(`{"payment":%d,"charge":%q}`, e.Payment, e.Charge)}
}

// A ledger stands for the payment provider. It lives outside the servers, no
// fault touches it, and it removes no duplicates. With PostgreSQL it only times the
// crashes, and the side effects are the rows of a table.
type ledger struct {
	// written runs after the nth entry, while its handler still waits for the reply.
	written func(n int, e entry)

	mu      sync.Mutex
	entries map[int][]entry // by payment
	total   int
}

func (l *ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var e entry
	if err := json.NewDecoder(r.Body).Decode(&e); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	l.mu.Lock()
	l.entries[e.Payment] = append(l.entries[e.Payment], e)
	l.total++
	n := l.total
	l.mu.Unlock()
	l.written(n, e)
}
