// Package work is what an idempotency.Runner offers to Weir's own wrappers, and
// not to users, while their work runs.
package work

import "context"

// Control is one running attempt. Only the work's goroutine may call it.
type Control interface {
	// Expose asks to let part of the result leave before it is saved. False means
	// that the work has begun the record's transaction, so all must wait for the
	// commit. After true it cannot begin one.
	Expose() bool

	// IfCutShort names the result to keep if the work fails after its context has
	// ended, or outlives MaxRun. It is for work that waits on a client, who could
	// otherwise bring about a second run. An empty result takes that back.
	IfCutShort(result string)

	// Grow says that the result is about to be size bytes long. While memory is
	// short, it waits for the results that are on their way to the store.
	Grow(size int64)

	// SetWrites says what the result needs of the record's transaction.
	SetWrites(Writes)
}

// Writes is what a result that is kept needs of the work's transaction, if it began one.
type Writes uint8

// A statement that failed undoes the transaction, which only WritesNeeded minds.
const (
	WritesWanted Writes = iota // commit them if they stand
	WritesNeeded               // the result reports a success, which is false without them
	WritesUndone               // the result reports a failure
)

// Key is the context key of the innermost attempt's Control.
type Key struct{}

// From returns the Control of the work that ctx belongs to, or nil.
func From(ctx context.Context) Control {
	c, _ := ctx.Value(Key{}).(Control)
	return c
}

type asideKey struct{}

// Aside returns the context for a call that a wrapper makes on its own account. It
// has ctx's values and no end, and the call's outcome reaches no hook.
func Aside(ctx context.Context) context.Context {
	return context.WithValue(context.WithoutCancel(ctx), asideKey{}, true)
}

// IsAside reports whether ctx comes from Aside.
func IsAside(ctx context.Context) bool { return ctx.Value(asideKey{}) != nil }
