//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/retry"
)

const (
	workers = 200

	// A client sees one answer for each call. To have answers to compare, it asks
	// again, with the same key, for one payment in this many.
	askAgainEvery = 4
)

// A sighting is all that the client was told about one payment.
type sighting struct {
	sends    int // calls to retryclient
	receipts []receipt
	unknown  bool
	other    string // any other last answer
}

type traffic struct{ attempts, failed, limited, unavailable, replays atomic.Int64 }

func (t *traffic) observe(_ context.Context, e retryclient.Event) {
	if e.Kind != retryclient.KindAttempt {
		return
	}
	t.attempts.Add(1)
	switch {
	case e.Err != nil:
		t.failed.Add(1)
	case e.Replayed:
		t.replays.Add(1)
	case e.Status == http.StatusTooManyRequests:
		t.limited.Add(1)
	case e.Status == http.StatusServiceUnavailable:
		t.unavailable.Add(1)
	}
}

func (t *traffic) String() string {
	return fmt.Sprintf("%d attempts: %d with no answer, %d 429s, %d 503s, %d replays",
		t.attempts.Load(), t.failed.Load(), t.limited.Load(), t.unavailable.Load(), t.replays.Load())
}

func sendPayments(ctx context.Context, url string, payments int, patience time.Duration) ([]sighting, *traffic, error) {
	t := new(traffic)
	client, err := retryclient.New(retryclient.Config{
		Transport:         &http.Transport{MaxIdleConnsPerHost: workers},
		AddIdempotencyKey: true,
		MaxAttempts:       1000,
		AttemptTimeout:    patience,
		Backoff:           retry.Backoff{Base: 20 * time.Millisecond, Max: 300 * time.Millisecond},
		Budget:            retry.Budget{Off: true}, // far more than a tenth of the attempts fail
		Hooks:             []retryclient.Hook{t.observe},
	})
	if err != nil {
		return nil, nil, err
	}
	defer client.CloseIdleConnections()

	seen := make([]sighting, payments)
	var next atomic.Int64
	var wg sync.WaitGroup
	for range min(workers, payments/8) {
		wg.Go(func() {
			for i := int(next.Add(1) - 1); i < payments && ctx.Err() == nil; i = int(next.Add(1) - 1) {
				if key := seen[i].pay(ctx, client, url, i, ""); i%askAgainEvery == 0 && key != "" {
					seen[i].pay(ctx, client, url, i, key)
				}
			}
		})
	}
	wg.Wait()
	if err := ctx.Err(); err != nil {
		return nil, nil, fmt.Errorf("stopped at about payment %d, after %v: %w", min(int(next.Load()), payments), t, err)
	}
	return seen, t, nil
}

// pay asks for a payment until it has a whole answer, and returns its key. With
// no key, retryclient makes one.
func (s *sighting) pay(ctx context.Context, client *http.Client, url string, payment int, key string) string {
	for {
		r, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/payments", strings.NewReader(fmt.Sprintf(`{"payment":%d}`, payment)))
		if err != nil {
			s.other = err.Error()
			return ""
		}
		r.Header.Set("Account", "acct_1")
		if key != "" {
			r.Header.Set("Idempotency-Key", key)
		}
		s.sends++
		reply, err := client.Do(r)
		if e, ok := errors.AsType[*retryclient.Error](err); ok && e.Response != nil {
			reply = e.Response // a failure that followed a lost response
		} else if ok && e.MaybeProcessed && ctx.Err() == nil { // the same, with a body that broke off
			key = e.IdempotencyKey
			continue
		} else if err != nil {
			s.other = err.Error()
			return ""
		}
		key = reply.Request.Header.Get("Idempotency-Key")
		body, err := io.ReadAll(reply.Body)
		_ = reply.Body.Close()
		switch {
		case err != nil: // a body that breaks off is the caller's to retry
			continue
		case reply.StatusCode == http.StatusCreated:
			s.receipts = append(s.receipts, receipt{reply.Header.Get("Content-Type"), reply.Header.Get("Location"), string(body)})
		case reply.StatusCode == http.StatusInternalServerError && strings.Contains(string(body), `"idempotency_outcome_unknown"`):
			s.unknown = true
		default:
			s.other = fmt.Sprintf("%d %v %s", reply.StatusCode, reply.Header, body)
		}
		return key
	}
}
