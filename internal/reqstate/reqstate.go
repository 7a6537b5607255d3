// Package reqstate carries, in a request's context, what one of Weir's packages
// must tell another.
package reqstate

import (
	"context"
	"sync/atomic"
	"time"
)

type (
	retriesKey  struct{}
	deadlineKey struct{}
)

// TrackRetries returns a context, and a flag that MarkRetriesSpent sets under it.
// A context that is already tracked keeps its flag.
func TrackRetries(ctx context.Context) (context.Context, *atomic.Bool) {
	if spent, ok := ctx.Value(retriesKey{}).(*atomic.Bool); ok {
		return ctx, spent
	}
	spent := new(atomic.Bool)
	return context.WithValue(ctx, retriesKey{}, spent), spent
}

// MarkRetriesSpent records that an outbound call under ctx has used up its retries.
func MarkRetriesSpent(ctx context.Context) {
	if spent, ok := ctx.Value(retriesKey{}).(*atomic.Bool); ok {
		spent.Store(true)
	}
}

// A ShortenedDeadline records that the client's header moved a deadline forward.
type ShortenedDeadline struct {
	// Client is the deadline that the context was given.
	Client time.Time
	// Server is the deadline that it would have had without the header, or zero for none.
	Server time.Time

	done <-chan struct{} // of the context that Client was given to
}

// WithShortenedDeadline records d in ctx.
func WithShortenedDeadline(ctx context.Context, d ShortenedDeadline) context.Context {
	d.done = ctx.Done()
	return context.WithValue(ctx, deadlineKey{}, d)
}

// ServerDeadline is ctx.Deadline, leaving out what the client's header did to it.
func ServerDeadline(ctx context.Context) (time.Time, bool) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return deadline, false
	}
	// A context that was derived further in may have had a timeout of the server's,
	// which the client's hides. Only the client's is then sure not to be too late.
	if d, ok := ctx.Value(deadlineKey{}).(ShortenedDeadline); ok && d.Client.Equal(deadline) && d.done == ctx.Done() {
		return d.Server, !d.Server.IsZero()
	}
	return deadline, true
}
