// Package sink has the ResponseWriter for requests that go straight to a handler.
package sink

import "net/http"

// A Response keeps the status and headers, and drops the body.
type Response struct {
	Status int // zero until WriteHeader
	header http.Header
}

// New returns an empty Response.
func New() *Response { return &Response{header: http.Header{}} }

// Reset empties w for the next request.
func (w *Response) Reset() {
	clear(w.header)
	w.Status = 0
}

// Header implements http.ResponseWriter.
func (w *Response) Header() http.Header { return w.header }

// WriteHeader implements http.ResponseWriter.
func (w *Response) WriteHeader(status int) { w.Status = status }

// Write implements http.ResponseWriter.
func (w *Response) Write(p []byte) (int, error) { return len(p), nil }
