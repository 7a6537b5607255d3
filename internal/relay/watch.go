package relay

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/weir/weir/internal/reqstate"
)

// Watch is [Serve] that returns the response's final status, or zero if none has
// begun. It also tracks the retries made under ctx: once they are spent, a 5xx
// carries "X-Should-Retry: false".
func Watch(ctx context.Context, next http.Handler, w http.ResponseWriter, r *http.Request) (status int) {
	watcher := &watcher{ResponseWriter: w}
	ctx, watcher.retriesSpent = reqstate.TrackRetries(ctx)
	Serve(ctx, next, Writer(watcher), r)
	return watcher.status
}

type watcher struct {
	http.ResponseWriter
	retriesSpent *atomic.Bool
	status       int
}

func (w *watcher) begin(status int) {
	if w.status == 0 {
		w.status = status
	}
}

func (w *watcher) WriteHeader(status int) {
	if w.status == 0 && status >= 500 && w.retriesSpent.Load() {
		w.Header().Set("X-Should-Retry", "false")
	}
	if status >= 200 || status == http.StatusSwitchingProtocols {
		w.begin(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *watcher) Write(p []byte) (int, error) {
	w.begin(http.StatusOK)
	return w.ResponseWriter.Write(p)
}

// ReadFrom keeps sendfile within reach.
func (w *watcher) ReadFrom(r io.Reader) (int64, error) {
	n, err := io.Copy(w.ResponseWriter, r)
	if n > 0 {
		w.begin(http.StatusOK)
	}
	return n, err
}

func (w *watcher) FlushError() error {
	err := http.NewResponseController(w.ResponseWriter).Flush()
	if err == nil {
		w.begin(http.StatusOK)
	}
	return err
}

func (w *watcher) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.begin(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

func (w *watcher) Unwrap() http.ResponseWriter { return w.ResponseWriter }
