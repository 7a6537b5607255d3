package middleware

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
)

// maxPooledBody bounds the buffers that are used again.
const maxPooledBody = 64 << 10

// A keyedBody is a request's body read twice: as far as the fingerprint needs,
// and then from the start by the handler.
type keyedBody struct {
	source io.ReadCloser
	limit  int64

	buffers *sync.Pool // of *[]byte

	mu      sync.Mutex // for the handler's reads, which may outlast it
	pooled  *[]byte    // to go back with kept, once nothing can read that
	kept    []byte     // what the fingerprint read
	keptErr error      // what ended that: io.EOF, a fault, or nil if it stopped early
	offset  int        // of the handler in kept

	broken atomic.Bool // the source failed while the handler read it
}

func newKeyedBody(r *http.Request, limit int64, buffers *sync.Pool) *keyedBody {
	b := &keyedBody{source: r.Body, limit: limit, buffers: buffers}
	if r.Body == nil || r.Body == http.NoBody {
		b.source, b.keptErr = http.NoBody, io.EOF
	}
	return b
}

// keepAll reads the whole body, whose declared length is -1 if unknown.
func (b *keyedBody) keepAll(declared int64) {
	if declared > b.limit {
		b.keptErr = &http.MaxBytesError{Limit: b.limit}
	}
	if b.keptErr != nil {
		return
	}
	if b.pooled, _ = b.buffers.Get().(*[]byte); b.pooled == nil {
		b.pooled = new([]byte)
	}
	// A length costs the client nothing to declare, so it sizes only a small
	// buffer. The extra byte is for the read that finds the end.
	b.kept = slices.Grow(*b.pooled, int(min(max(declared, 0), maxPooledBody/2))+1)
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

// release gives up what was kept. It is for a body that the handler has read
// through, or will never get.
func (b *keyedBody) release() {
	if b.pooled != nil && cap(b.kept) <= maxPooledBody {
		*b.pooled = b.kept[:0]
		b.buffers.Put(b.pooled)
	}
	b.pooled, b.kept, b.offset = nil, nil, 0
}

func (b *keyedBody) readKept(p []byte) (n int, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	ok, n = len(b.kept) > 0, copy(p, b.kept[b.offset:])
	if b.offset += n; b.offset == len(b.kept) {
		b.release()
	}
	return n, ok
}

func (b *keyedBody) Read(p []byte) (int, error) {
	if n, ok := b.readKept(p); ok {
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
