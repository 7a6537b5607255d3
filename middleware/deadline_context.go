package middleware

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/weir/weir/internal/reqstate"
)

// readAheadBytes bounds a body that Deadline reads to learn when it has arrived.
const readAheadBytes = 32 << 10

// timeouts are what a request's headers ask for. One that is absent is the budget.
type timeouts struct {
	client time.Duration // from now
	envoy  time.Duration // from the end of the upload
}

// apply returns the context in which to serve r, and the handler to call with it.
func (t timeouts) apply(ctx context.Context, budget time.Duration, next http.Handler, r *http.Request) (context.Context, http.Handler, context.CancelFunc) {
	now := time.Now()
	server, asked := now.Add(budget), now.Add(t.client)
	uploading := false
	if t.envoy < t.client {
		if next, uploading = readAhead(next, r); !uploading {
			asked = earlier(asked, time.Now().Add(t.envoy))
		}
	}
	ctx, cancel := withDeadlines(ctx, server, asked, r.Header["Idempotency-Key"] != nil && t.client > 0)
	if !uploading {
		return ctx, next, cancel
	}
	upload := newUpload(ctx, r, t.envoy)
	return upload, withBody(next, upload), cancel
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// withDeadlines ends ctx at the client's deadline, and records the server's for
// Idempotency, whose handler keeps that.
//
// A context.WithTimeout further in forgets its timeout if it sees an earlier
// deadline. So the context of a keyed request shows only the server's.
func withDeadlines(ctx context.Context, server, client time.Time, keyed bool) (context.Context, context.CancelFunc) {
	if outer, ok := reqstate.ServerDeadline(ctx); ok {
		server = earlier(server, outer)
	}
	ctx, cancel := context.WithDeadline(ctx, client)
	switch deadline, _ := ctx.Deadline(); {
	case deadline.Equal(server):
	case keyed:
		ctx = shownDeadline{ctx, server}
	default:
		ctx = reqstate.WithShortenedDeadline(ctx, reqstate.ShortenedDeadline{Client: deadline, Server: server})
	}
	return ctx, cancel
}

type shownDeadline struct {
	context.Context
	deadline time.Time
}

func (c shownDeadline) Deadline() (time.Time, bool) { return c.deadline, true }

// readAhead reads r's body if it is small, and returns the handler that gives it
// to next. It reports whether more of the body is to come.
func readAhead(next http.Handler, r *http.Request) (_ http.Handler, uploading bool) {
	switch {
	case r.ContentLength == 0 || r.Body == nil:
		return next, false
	case r.ContentLength < 0 || r.ContentLength > readAheadBytes || r.Header["Expect"] != nil:
		return next, true
	}
	data, err := io.ReadAll(io.LimitReader(r.Body, r.ContentLength))
	return withBody(next, &aheadBody{r.Body, data, err}), false
}

// An aheadBody gives what was read ahead, with its error, and then any rest.
type aheadBody struct {
	io.ReadCloser
	data []byte
	err  error
}

func (b *aheadBody) Read(p []byte) (int, error) {
	switch n := copy(p, b.data); {
	case len(b.data) > 0:
		b.data = b.data[n:]
		return n, nil
	case b.err != nil:
		return 0, b.err
	}
	return b.ReadCloser.Read(p)
}

// withBody changes the request that it is given, which is Deadline's own copy.
func withBody(next http.Handler, body io.ReadCloser) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = body
		next.ServeHTTP(w, r)
	})
}

// An upload is a request's body, and a context that ends a timeout after the body has.
type upload struct {
	context.Context
	io.ReadCloser
	left    int64 // bytes of a declared length; negative for none
	timeout time.Duration
	started bool

	ended context.Context
	end   context.CancelCauseFunc
}

func newUpload(ctx context.Context, r *http.Request, timeout time.Duration) *upload {
	u := &upload{Context: ctx, ReadCloser: r.Body, left: r.ContentLength, timeout: timeout}
	u.ended, u.end = context.WithCancelCause(ctx)
	return u
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if u.left -= int64(n); !u.started && (u.left == 0 || err != nil) {
		u.started = true
		timer := time.AfterFunc(u.timeout, func() { u.end(context.DeadlineExceeded) })
		context.AfterFunc(u.ended, func() { timer.Stop() })
	}
	return n, err
}

func (u *upload) Done() <-chan struct{} { return u.ended.Done() }

func (u *upload) Err() error {
	if errors.Is(context.Cause(u.ended), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return u.ended.Err()
}
