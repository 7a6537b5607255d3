package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/recordtest"
)

// A message is what a queue's client delivers. One that is not acknowledged comes again.
type message struct {
	ID   string
	Body []byte
	Ack  func()
}

func consume(ctx context.Context, runner *idempotency.Runner, m message, handle func(context.Context, []byte) error) error {
	request := idempotency.Request{Scope: "billing-queue", Key: m.ID, MinTTL: 15 * 24 * time.Hour}
	_, err := runner.Do(ctx, request, func(ctx context.Context) (string, error) {
		return "", handle(ctx, m.Body)
	})
	if err == nil { // handled, now or before
		m.Ack()
	}
	return err
}

// A message is acknowledged once it has been handled, and is handled no more after that.
func Example_consumer() {
	runner, err := idempotency.New(idempotency.Config{Name: "invoices"})
	if err != nil {
		log.Fatal(err)
	}
	m := message{ID: "msg-17", Body: []byte("invoice 42"), Ack: func() { fmt.Println("acknowledged") }}
	for _, outcome := range []error{errors.New("the mail server is down"), nil, nil} {
		err := consume(context.Background(), runner, m, func(_ context.Context, body []byte) error {
			fmt.Printf("sending %s\n", body)
			return outcome
		})
		if err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// sending invoice 42
	// the mail server is down
	// sending invoice 42
	// acknowledged
	// acknowledged
}

func TestConsumerAcknowledgesOnlyWhatWasHandled(t *testing.T) {
	onEveryStore(t, func(f *fleet) {
		east, west := f.replica(idempotency.Config{}), f.replica(idempotency.Config{MaxWait: -1})
		acks := 0
		m := message{ID: "msg-17", Ack: func() { acks++ }}
		deliver := func(r *replica, during func() error, want error, wantAcks int) {
			f.Helper()
			err := consume(f.Context(), r.Runner, m, func(context.Context, []byte) error { f.runs.Add(1); return during() })
			if !errors.Is(err, want) || acks != wantAcks {
				f.Errorf("got %v after %d acknowledgements, want %v after %d", err, acks, want, wantAcks)
			}
		}
		west.store.Set(recordtest.Down)
		deliver(west, nil, idempotency.ErrUnavailable, 0)
		west.store.Set(nil)
		deliver(east, func() error { return errWork }, errWork, 0)
		deliver(east, func() error {
			deliver(west, nil, idempotency.ErrInProgress, 0) // its visibility timeout has passed
			return nil
		}, nil, 1)
		deliver(west, nil, nil, 2) // the acknowledgement was lost
		f.wantRuns(2)
		if record, err := west.Lookup(f.Context(), "billing-queue", m.ID); err != nil || record.ExpiresIn < 14*24*time.Hour {
			f.Errorf("the record is kept for %v (error %v), want longer than SQS keeps a message", record.ExpiresIn, err)
		}
	})
}
