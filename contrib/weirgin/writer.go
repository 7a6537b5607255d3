package weirgin

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/gin-gonic/gin"
)

// An outerWriter is Gin's writer as a wrapper gets it. Like net/http's own, it
// takes the header as final at WriteHeader, where Gin's waits for the first write.
type outerWriter struct {
	gin.ResponseWriter
	// open says that the handlers set a status and wrote nothing. Gin, or earlier
	// middleware, may still add the body.
	open atomic.Bool
}

func (w *outerWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *outerWriter) WriteHeader(status int) {
	if status < http.StatusOK && status != http.StatusSwitchingProtocols { // Gin would take it for final
		if under, ok := w.ResponseWriter.(interface{ Unwrap() http.ResponseWriter }); ok && !w.Written() {
			under.Unwrap().WriteHeader(status)
		}
		return
	}
	if w.ResponseWriter.WriteHeader(status); !w.open.Load() {
		w.WriteHeaderNow()
	}
}

const notWritten = -1

// An innerWriter is a wrapper's writer as Gin's handlers get it. Like Gin's own, it
// lets them change the status until the first write.
type innerWriter struct {
	w            http.ResponseWriter
	status, size int
	chosen       bool // a handler has set the status
}

func (w *innerWriter) Header() http.Header         { return w.w.Header() }
func (w *innerWriter) Unwrap() http.ResponseWriter { return w.w }
func (w *innerWriter) Status() int                 { return w.status }
func (w *innerWriter) Size() int                   { return w.size }
func (w *innerWriter) Written() bool               { return w.size != notWritten }

func (w *innerWriter) WriteHeader(status int) {
	if status > 0 && !w.Written() {
		w.status, w.chosen = status, true
	}
}

func (w *innerWriter) WriteHeaderNow() {
	if !w.Written() {
		w.size = 0
		w.w.WriteHeader(w.status)
	}
}

func (w *innerWriter) Write(p []byte) (int, error) {
	w.WriteHeaderNow()
	n, err := w.w.Write(p)
	w.size += n
	return n, err
}

func (w *innerWriter) WriteString(s string) (int, error) {
	w.WriteHeaderNow()
	n, err := io.WriteString(w.w, s)
	w.size += n
	return n, err
}

func (w *innerWriter) Flush() {
	w.WriteHeaderNow()
	_ = http.NewResponseController(w.w).Flush() // Gin's Flush has no error to give
}

func (w *innerWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.w).Hijack()
	if err == nil {
		w.size = max(w.size, 0)
	}
	return conn, buffered, err
}

func (w *innerWriter) CloseNotify() <-chan bool {
	if n, ok := find[interface{ CloseNotify() <-chan bool }](w.w); ok {
		return n.CloseNotify()
	}
	return nil
}

func (w *innerWriter) Pusher() http.Pusher {
	if under, ok := find[gin.ResponseWriter](w.w); ok {
		return under.Pusher()
	}
	return nil
}

// find returns the first T among w and the writers under it.
func find[T any](w http.ResponseWriter) (T, bool) {
	for {
		found, ok := w.(T)
		under, more := w.(interface{ Unwrap() http.ResponseWriter })
		if ok || !more {
			return found, ok
		}
		w = under.Unwrap()
	}
}
