package middleware

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"syscall"

	"github.com/weir/weir/internal/relay"
	"github.com/weir/weir/ratelimit/shed"
)

// watchClient pauses the request's slot in each call of next's that can block on the client.
func watchClient(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		slot := shed.SlotFrom(r.Context())
		w = relay.Writer(&pausingWriter{w, slot})
		if r.Body == nil || r.Body == http.NoBody {
			next.ServeHTTP(w, r)
			return
		}
		inner := *r
		inner.Body = &pausingBody{r.Body, slot}
		relay.ServeCopy(next, w, &inner, r)
	})
}

type pausingBody struct {
	body io.ReadCloser
	slot *shed.Slot
}

func (b *pausingBody) Read(p []byte) (int, error) {
	b.slot.Pause()
	defer b.slot.Resume()
	return b.body.Read(p)
}

// Close can block too, since net/http reads what is left of a short body.
func (b *pausingBody) Close() error {
	b.slot.Pause()
	defer b.slot.Resume()
	return b.body.Close()
}

type pausingWriter struct {
	http.ResponseWriter
	slot *shed.Slot
}

func (w *pausingWriter) Write(p []byte) (int, error) {
	w.slot.Pause()
	defer w.slot.Resume()
	return w.ResponseWriter.Write(p)
}

// ReadFrom keeps sendfile within reach. A wait for any other source, such as an
// upstream's response, is the service's own.
func (w *pausingWriter) ReadFrom(src io.Reader) (int64, error) {
	source := src
	if part, ok := src.(*io.LimitedReader); ok {
		source = part.R
	}
	if _, file := source.(interface {
		syscall.Conn
		io.Seeker
	}); !file {
		return io.Copy(struct{ io.Writer }{w}, src)
	}
	w.slot.Pause()
	defer w.slot.Resume()
	return io.Copy(w.ResponseWriter, src)
}

func (w *pausingWriter) FlushError() error {
	w.slot.Pause()
	defer w.slot.Resume()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// Hijack pauses for good: the connection lasts as long as its client likes.
func (w *pausingWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.slot.Pause()
	}
	return conn, buffered, err
}

func (w *pausingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
