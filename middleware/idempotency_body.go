package middleware

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
)

// A keyedBody is a request's body read twice: as far as the fingerprint needs,
// and then from the start by the handler.
type keyedBody struct {
	source io.ReadCloser
	limit  int64

	kept    []byte // what the fingerprint read
	keptErr error  // what ended that: io.EOF, a fault, or nil if it stopped early
	offset  int    // of the handler in kept

	broken atomic.Bool // the source failed while the handler read it
}

func newKeyedBody(r *http.Request, limit int64) *keyedBody {
	b := &keyedBody{source: r.Body, limit: limit}
	if r.Body == nil || r.Body == http.NoBody {
		b.source, b.keptErr = http.NoBody, io.EOF
	}
	return b
}

// keepAll reads the whole body, whose declared length is -1 if unknown.
func (b *keyedBody) keepAll(declared int64) {
	if declared > b.limit {
		b.keptErr = &http.MaxBytesError{Limit: b.limit}
	} else if declared > 0 {
		// A length costs the client nothing to declare, so it sizes only a small buffer.
		b.kept = make([]byte, 0, min(declared, 32<<10))
	}
	for b.keptErr == nil {
		if len(b.kept) == cap(b.kept) {
			b.kept = slices.Grow(b.kept, b.nextRead(declared))
		}
		n := b.keep(b.kept[len(b.kept):cap(b.kept)])
		b.kept = b.kept[:len(b.kept)+n]
	}
}

// nextRead returns the room to make in a buffer that is full.
func (b *keyedBody) nextRead(declared int64) int {
	room := min(int64(max(len(b.kept), 512)), b.limit+1-int64(len(b.kept)))
	if left := declared - int64(len(b.kept)); left >= 0 {
		room = min(room, left+1)
	}
	return int(room)
}

// keep reads once from the source for the fingerprint, and notes how that ended.
func (b *keyedBody) keep(p []byte) int {
	left := b.limit - int64(len(b.kept))
	n, err := b.source.Read(p[:min(int64(len(p)), left+1)])
	if int64(n) > left {
		n, err = int(left), &http.MaxBytesError{Limit: b.limit}
	}
	b.keptErr = err
	return n
}

// fault returns the refusal for a body that the fingerprint could not read, or nil.
func (b *keyedBody) fault() error {
	if b.keptErr == nil || b.keptErr == io.EOF { //nolint:errorlint // a wrapped EOF is a fault
		return nil
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](b.keptErr); ok {
		return &Error{Status: http.StatusRequestEntityTooLarge, Code: "request_too_large",
			Message: fmt.Sprintf("The request's body is larger than %d bytes.", tooLarge.Limit)}
	}
	if errors.Is(b.keptErr, os.ErrDeadlineExceeded) {
		return &Error{Status: http.StatusRequestTimeout, Code: "request_timeout", Message: "The request's body did not arrive in time."}
	}
	return &Error{Status: http.StatusBadRequest, Code: "request_unreadable", Message: "The request's body was cut short or is malformed."}
}

// A fingerprintReader is the body as a FingerprintFunc sees it.
type fingerprintReader struct{ *keyedBody }

func (r fingerprintReader) Read(p []byte) (n int, err error) {
	if r.keptErr == nil {
		n = r.keep(p)
		r.kept = append(r.kept, p[:n]...)
	}
	return n, r.keptErr
}

func (fingerprintReader) Close() error { return nil }

// again returns the body for the handler.
func (b *keyedBody) again() io.ReadCloser {
	if b.source == http.NoBody {
		return http.NoBody
	}
	return b
}

func (b *keyedBody) Read(p []byte) (int, error) {
	if b.offset < len(b.kept) {
		n := copy(p, b.kept[b.offset:])
		b.offset += n
		return n, nil
	}
	if b.keptErr != nil {
		return 0, b.keptErr
	}
	n, err := b.source.Read(p)
	if err != nil && err != io.EOF && !errors.Is(err, http.ErrBodyReadAfterClose) {
		b.broken.Store(true)
	}
	return n, err
}

func (b *keyedBody) Close() error { return b.source.Close() }
