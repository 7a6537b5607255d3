package rpc

import (
	"bytes"
	"net/http"
)

// A body is the request's message, encoded only if a wrapper reads it.
type body struct {
	call    Unary // nil for a stream
	encoded *bytes.Reader
	err     error
}

func (b *body) Read(p []byte) (int, error) {
	if b.encoded == nil {
		message, err := b.call.Encode(b.call.Message())
		b.encoded, b.err = bytes.NewReader(message.Value), err
	}
	if b.err != nil {
		return 0, b.err
	}
	return b.encoded.Read(p)
}

func (*body) Close() error { return nil }

// A response is what the wrappers write.
type response struct {
	header http.Header
	status int
	body   []byte
}

func (w *response) Header() http.Header {
	if w.header == nil {
		w.header = http.Header{}
	}
	return w.header
}

func (w *response) WriteHeader(status int) {
	if w.status == 0 && status >= http.StatusOK {
		w.status = status
	}
}

func (w *response) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	w.body = append(w.body, p...)
	return len(p), nil
}
