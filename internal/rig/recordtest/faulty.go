package recordtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/weir/weir/store"
)

// A Fault stands in for one call to a store. The function apply makes the real call.
type Fault func(ctx context.Context, apply func() error) error

// ErrInjected is wrapped by the errors of this package's faults.
var ErrInjected = errors.New("injected store fault")

// Down is a Fault: the call never reaches the store.
func Down(context.Context, func() error) error {
	return fmt.Errorf("%w: %w", ErrInjected, store.ErrNotApplied)
}

// LoseReply is a Fault: the store applies the call, and the caller gets an error.
func LoseReply(_ context.Context, apply func() error) error {
	return errors.Join(apply(), ErrInjected)
}

// Watched is a record store that can wake waiters.
type Watched interface {
	store.Records
	store.RecordWatcher
}

// Silent makes a Watched of a store that cannot watch. It wakes nobody, so waiters poll.
type Silent struct {
	store.Records
	store.Transactor
}

// WatchRecord implements store.RecordWatcher.
func (Silent) WatchRecord(store.RecordKey, chan<- struct{}) (stop func()) { return func() {} }

// Faulty wraps a store, counts its calls and injects faults. The operations are
// "claim", "renew", "complete", "fail" and "release".
type Faulty struct {
	Watched

	mu      sync.Mutex
	faults  map[string]Fault
	calls   []string
	watches int
}

// Set gives these operations a fault, or none if it is nil. With none named, it sets all.
func (f *Faulty) Set(fault Fault, operations ...string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(operations) == 0 {
		operations = []string{"claim", "renew", "complete", "fail", "release"}
	}
	if f.faults == nil {
		f.faults = map[string]Fault{}
	}
	for _, op := range operations {
		f.faults[op] = fault
	}
}

// Calls returns the operations that have ended, in order.
func (f *Faulty) Calls() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.calls)
}

// Watches returns the number of watches that have not been stopped.
func (f *Faulty) Watches() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.watches
}

func call[T any](ctx context.Context, f *Faulty, op string, actual func(context.Context) (T, error)) (answer T, err error) {
	f.mu.Lock()
	fault := f.faults[op]
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.calls = append(f.calls, op)
	}()
	if fault == nil {
		return actual(ctx)
	}
	answers := make(chan T, 1) // a fault may apply the call later
	err = fault(ctx, func() error {
		answer, err := actual(context.WithoutCancel(ctx))
		answers <- answer
		return err
	})
	if err != nil {
		return answer, err
	}
	return <-answers, nil
}

// ClaimRecord implements store.Records.
func (f *Faulty) ClaimRecord(ctx context.Context, c store.RecordClaim) (store.Record, error) {
	return call(ctx, f, "claim", func(ctx context.Context) (store.Record, error) { return f.Watched.ClaimRecord(ctx, c) })
}

// RenewRecord implements store.Records.
func (f *Faulty) RenewRecord(ctx context.Context, c store.RecordClaim) (bool, error) {
	return call(ctx, f, "renew", func(ctx context.Context) (bool, error) { return f.Watched.RenewRecord(ctx, c) })
}

// CompleteRecord implements store.Records.
func (f *Faulty) CompleteRecord(ctx context.Context, c store.RecordClaim, result string) (bool, error) {
	return call(ctx, f, "complete", func(ctx context.Context) (bool, error) { return f.Watched.CompleteRecord(ctx, c, result) })
}

// FailRecord implements store.Records.
func (f *Faulty) FailRecord(ctx context.Context, c store.RecordClaim) (bool, error) {
	return call(ctx, f, "fail", func(ctx context.Context) (bool, error) { return f.Watched.FailRecord(ctx, c) })
}

// ReleaseRecord implements store.Records.
func (f *Faulty) ReleaseRecord(ctx context.Context, c store.RecordClaim) (bool, error) {
	return call(ctx, f, "release", func(ctx context.Context) (bool, error) { return f.Watched.ReleaseRecord(ctx, c) })
}

// OfferTransaction implements store.Transactor. It offers none unless the store does.
func (f *Faulty) OfferTransaction(ctx context.Context, c store.RecordClaim) (context.Context, store.Transaction) {
	if transactor, ok := f.Watched.(store.Transactor); ok {
		return transactor.OfferTransaction(ctx, c)
	}
	return ctx, nil
}

// WatchRecord implements store.RecordWatcher.
func (f *Faulty) WatchRecord(key store.RecordKey, wake chan<- struct{}) (stop func()) {
	count := func(n int) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.watches += n
	}
	inner := f.Watched.WatchRecord(key, wake)
	count(1)
	return func() { inner(); count(-1) }
}
