package middleware

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/weir/weir/internal/reqstate"
)

// StopRetryStorms keeps retries from multiplying along a chain of services.
// When a retryclient call made under the request's context has used up its
// retries, a 5xx answer to the request carries "X-Should-Retry: false", which
// retryclient and OpenAI's SDKs obey. Only the service next to the fault retries.
//
// [Deadline] and [Shed] do this too, so a server with either needs no more.
// Otherwise, pass the function itself:
//
//	r.Use(middleware.StopRetryStorms)
func StopRetryStorms(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serveWatched(r.Context(), next, w, r)
	})
}

// serveWatched calls next with ctx as the request's context, and tracks the
// retries made under it. It returns the writer that next was given.
func serveWatched(ctx context.Context, next http.Handler, w http.ResponseWriter, r *http.Request) *statusWatcher {
	watcher := &statusWatcher{ResponseWriter: w}
	ctx, watcher.retriesSpent = reqstate.TrackRetries(ctx)
	if ctx == r.Context() {
		next.ServeHTTP(watcher, r)
		return watcher
	}
	inner := r.WithContext(ctx)
	defer func() {
		// The server removes the temporary files of its own request only.
		if form := inner.MultipartForm; form != nil && form != r.MultipartForm {
			_ = form.RemoveAll()
		}
	}()
	next.ServeHTTP(watcher, inner)
	return watcher
}

// A statusWatcher notes a response's final status. It has Flush and Hijack of
// its own, since ResponseController would otherwise reach them past it.
type statusWatcher struct {
	http.ResponseWriter
	retriesSpent *atomic.Bool
	status       int // zero until the response has begun
}

func (w *statusWatcher) begin(status int) {
	if w.status == 0 {
		w.status = status
	}
}

func (w *statusWatcher) WriteHeader(status int) {
	if w.status == 0 && status >= 500 && w.retriesSpent.Load() {
		w.Header().Set("X-Should-Retry", "false")
	}
	if status >= 200 || status == http.StatusSwitchingProtocols {
		w.begin(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *statusWatcher) Write(p []byte) (int, error) {
	w.begin(http.StatusOK)
	return w.ResponseWriter.Write(p)
}

func (w *statusWatcher) Flush() { _ = w.FlushError() }

func (w *statusWatcher) FlushError() error {
	err := http.NewResponseController(w.ResponseWriter).Flush()
	if err == nil {
		w.begin(http.StatusOK)
	}
	return err
}

func (w *statusWatcher) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.begin(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

func (w *statusWatcher) Unwrap() http.ResponseWriter { return w.ResponseWriter }
