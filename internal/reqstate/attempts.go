package reqstate

import (
	"context"
	"errors"
)

// ErrNotSent is proof that an attempt reached no server. An inner transport that is
// not net/http's wraps it in its error.
var ErrNotSent = errors.New("not sent")

type earlierKey struct{}

// WithEarlierAttempts tells an inner transport how many attempts came before this one.
func WithEarlierAttempts(ctx context.Context, n int) context.Context {
	return context.WithValue(ctx, earlierKey{}, n)
}

// EarlierAttempts returns what WithEarlierAttempts was given, or zero.
func EarlierAttempts(ctx context.Context) int {
	n, _ := ctx.Value(earlierKey{}).(int)
	return n
}
