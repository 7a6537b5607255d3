package idempotency_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"

	"github.com/weir/weir/idempotency"
)

// A queue delivers a message twice, and its work is done once.
func ExampleRunner_Do() {
	runner, err := idempotency.New(idempotency.Config{Name: "invoices"})
	if err != nil {
		log.Fatal(err)
	}
	ctx, messageID, payload := context.Background(), "msg-17", []byte(`{"invoice": 42}`)
	sendInvoice := func(context.Context, []byte) (string, error) { return "sent", nil }

	for range 2 {
		request := idempotency.Request{Scope: "billing-queue", Key: messageID, Fingerprint: sha256.Sum256(payload)}
		result, err := runner.Do(ctx, request, func(ctx context.Context) (string, error) {
			return sendInvoice(ctx, payload)
		})
		fmt.Println(result.Value, result.Replayed, err)
	}
	// Output:
	// sent false <nil>
	// sent true <nil>
}

// The first attempt charges and then fails. The provider knows the second by its key.
func ExampleAttemptFrom() {
	runner, err := idempotency.New(idempotency.Config{Name: "payments"})
	if err != nil {
		log.Fatal(err)
	}
	charges := map[string]int{} // the provider's, by idempotency key

	pay := func(ctx context.Context) (string, error) {
		attempt, ok := idempotency.AttemptFrom(ctx)
		if !ok {
			return "", errors.New("a payment needs an idempotency key")
		}
		charges[attempt.ScopedKey()] = 500
		if attempt.Number == 1 {
			return "", errors.New("the provider's reply was lost")
		}
		return "paid", nil
	}
	for range 2 {
		result, err := runner.Do(context.Background(), idempotency.Request{Scope: "acct_1", Key: "order-42"}, pay)
		fmt.Printf("%q, %v, charges: %d\n", result.Value, err, len(charges))
	}
	// Output:
	// "", the provider's reply was lost, charges: 1
	// "paid", <nil>, charges: 1
}

// An operator who has found that an unknown payment was never made lets it run again.
func ExampleRunner_Forget() {
	runner, err := idempotency.New(idempotency.Config{Name: "payments", AtMostOnce: true})
	if err != nil {
		log.Fatal(err)
	}
	ctx, request := context.Background(), idempotency.Request{Scope: "acct_1", Key: "order-42"}
	fail := func(context.Context) (string, error) { return "", errors.New("timeout") }
	for range 2 {
		_, err := runner.Do(ctx, request, fail)
		fmt.Println(err)
	}

	record, err := runner.Lookup(ctx, "acct_1", "order-42")
	fmt.Println(record.State, record.Attempts, err)
	forgotten, err := runner.Forget(ctx, "acct_1", "order-42")
	fmt.Println(forgotten, err)
	// Output:
	// timeout
	// idempotency: the outcome of the key's work is unknown
	// unknown 1 <nil>
	// true <nil>
}
