package relay

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/internal/reqstate"
)

// Watch is [Serve] that returns the response's final status, or zero if none has
// begun. It also tracks the calls made under ctx. Once their retries are spent, a
// 5xx carries "X-Should-Retry: false", and see [MarkProcessed].
func Watch(ctx context.Context, next http.Handler, w http.ResponseWriter, r *http.Request) (status int) {
	watcher := &watcher{ResponseWriter: w}
	ctx, watcher.retriesSpent = reqstate.TrackRetries(ctx)
	if ctx.Value(effectsKey{}) == nil { // the outermost watcher sees every answer
		watcher.effects.Context = ctx
		ctx = &watcher.effects
	}
	Serve(ctx, next, Writer(watcher), r)
	return watcher.status
}

// MarkProcessed records that work under ctx may have had an effect. From then on, the
// answer to a watched request never carries headers.NotProcessed, whether that
// comes from an inner wrapper or from an upstream.
func MarkProcessed(ctx context.Context) {
	if processed, ok := ctx.Value(effectsKey{}).(*atomic.Bool); ok {
		processed.Store(true)
	}
}

type effectsKey struct{}

// effects is a context that holds the mark of MarkProcessed.
type effects struct {
	context.Context
	processed atomic.Bool
}

func (c *effects) Value(key any) any {
	if key == (effectsKey{}) {
		return &c.processed
	}
	return c.Context.Value(key)
}

type watcher struct {
	http.ResponseWriter
	effects      effects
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
	if w.effects.processed.Load() {
		delete(w.Header(), headers.NotProcessed)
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
