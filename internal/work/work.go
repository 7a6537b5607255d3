// Package work is what an idempotency.Runner offers to Weir's own wrappers, and
// not to users, while their work runs.
package work

import "context"

// Control is one running attempt. Only the work's goroutine may call it.
type Control interface {
	// IfCutShort names the result to keep if the work fails after its context has
	// ended, or outlives MaxRun. It is for work that waits on a client, who could
	// otherwise bring about a second run. An empty result takes that back.
	IfCutShort(result string)
}

// Key is the context key of the innermost attempt's Control.
type Key struct{}

// From returns the Control of the work that ctx belongs to, or nil.
func From(ctx context.Context) Control {
	c, _ := ctx.Value(Key{}).(Control)
	return c
}
