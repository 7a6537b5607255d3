package relay

import (
	"bufio"
	"io"
	"net"
	"net/http"
)

// An Interceptor stands between a handler and the writer that Unwrap returns. Its
// FlushError and Hijack go on through an [http.ResponseController]. If it is an
// [io.ReaderFrom] too, that is used in place of Write. A CloseNotify of its own is used too.
type Interceptor interface {
	http.ResponseWriter
	FlushError() error
	Hijack() (net.Conn, *bufio.ReadWriter, error)
	Unwrap() http.ResponseWriter
}

// closeNotifier is http.CloseNotifier, which is deprecated but which Gin asserts.
type closeNotifier interface{ CloseNotify() <-chan bool }

// Writer returns what to give the handler for i. It is an http.Flusher, Hijacker,
// CloseNotifier, Pusher or io.ReaderFrom exactly if the writer under i is.
func Writer(i Interceptor) http.ResponseWriter {
	w := i.Unwrap()
	return shapes[bit[http.Flusher](w)|bit[http.Hijacker](w)<<1|bit[closeNotifier](w)<<2|bit[http.Pusher](w)<<3|bit[io.ReaderFrom](w)<<4](plain{i})
}

func bit[T any](w http.ResponseWriter) int {
	if _, ok := w.(T); ok {
		return 1
	}
	return 0
}

// plain is a writer with none of the optional interfaces.
type plain struct{ i Interceptor }

func (w plain) Header() http.Header               { return w.i.Header() }
func (w plain) WriteHeader(status int)            { w.i.WriteHeader(status) }
func (w plain) Write(p []byte) (int, error)       { return w.i.Write(p) }
func (w plain) WriteString(s string) (int, error) { return io.WriteString(w.i, s) }
func (w plain) FlushError() error                 { return w.i.FlushError() }

// Unwrap stops at the Interceptor, so that a ResponseController cannot hijack past it.
func (w plain) Unwrap() http.ResponseWriter { return w.i }

func (w plain) closeNotify() <-chan bool {
	if own, ok := w.i.(closeNotifier); ok {
		return own.CloseNotify()
	}
	return w.i.Unwrap().(closeNotifier).CloseNotify()
}

func (w plain) push(target string, o *http.PushOptions) error {
	return w.i.Unwrap().(http.Pusher).Push(target, o)
}
