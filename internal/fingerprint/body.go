package fingerprint

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/internal/refusal"
)

// maxPooled bounds the buffers that are used again.
const maxPooled = 64 << 10

var errConsumed = errors.New("the request's body was read before Idempotency and not put back; " +
	"restore r.Body in the wrapper or Scope that reads it, or set IdempotencyConfig.Fingerprint")

// A Body is a request's body read twice: as far as the fingerprint needs, and then
// from the start by the handler.
type Body struct {
	// Doubtful says that the body had no declared length and nothing in it. That
	// is also what is left of one that an outer wrapper has read.
	Doubtful bool
	// Broken says that the upload failed while the handler read it.
	Broken atomic.Bool

	source  io.ReadCloser
	limit   int64
	limited io.Reader // source up to the limit; it repeats the error that ended it
	buffers *sync.Pool

	mu   sync.Mutex    // for the handler's reads, which may outlast it
	kept *bytes.Buffer // what the fingerprint read; nil after Release
}

// Open begins on r's body, of which the fingerprint may read limit bytes.
func Open(r *http.Request, limit int64, buffers *sync.Pool) *Body {
	b := &Body{source: r.Body, limit: limit, buffers: buffers}
	if b.source == nil {
		b.source = http.NoBody
	}
	if b.kept, _ = buffers.Get().(*bytes.Buffer); b.kept == nil {
		b.kept = new(bytes.Buffer)
	}
	b.limited = http.MaxBytesReader(nil, b.source, limit)
	return b
}

// keepAll reads the body to its end. What stops it is left for fault to say.
func (b *Body) keepAll(declared int64) error {
	if declared > b.limit { // before "100 Continue" asks for it
		return tooLarge(b.limit)
	}
	// A length costs the client nothing to declare, so it sizes only a small buffer.
	b.kept.Grow(int(min(max(declared, 0), maxPooled/2)) + bytes.MinRead)
	_, _ = b.kept.ReadFrom(b.limited)
	return nil
}

func tooLarge(limit int64) error {
	return &refusal.Error{Status: http.StatusRequestEntityTooLarge, Code: "request_too_large",
		Message: fmt.Sprintf("The request's body is larger than %d bytes.", limit)}
}

// fault says why what was read cannot stand for r's body, or returns nil.
func (b *Body) fault(r *http.Request) error {
	_, err := b.limited.Read(nil)
	over, _ := errors.AsType[*http.MaxBytesError](err)
	switch size := int64(b.kept.Len()); {
	case err == nil:
		return nil
	case errors.Is(err, http.ErrBodyReadAfterClose):
		return errConsumed
	case over != nil:
		return tooLarge(over.Limit)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return &refusal.Error{Status: http.StatusRequestTimeout, Code: "request_timeout", Message: "The request's body did not arrive in time."}
	case err != io.EOF: //nolint:errorlint // a wrapped EOF is a fault
		return &refusal.Error{Status: http.StatusBadRequest, Code: "request_unreadable", Message: "The request's body was cut short or is malformed."}
	case size < r.ContentLength && (size == 0 || fromServer(b.source)):
		return errConsumed
	}
	b.Doubtful = r.ContentLength < 0 && len(bytes.TrimSpace(b.kept.Bytes())) == 0
	return nil
}

// fromServer is false for a body that a wrapper has put in, which may be rightly
// shorter than the declared length.
func fromServer(body io.Reader) bool {
	t := reflect.TypeOf(body)
	return t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "net/http"
}

// Size returns the bytes that have been kept.
func (b *Body) Size() int64 { return int64(b.kept.Len()) }

// Read gives the handler what the fingerprint read, and then the rest.
func (b *Body) Read(p []byte) (int, error) {
	b.mu.Lock()
	if b.kept == nil {
		b.mu.Unlock()
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.kept.Read(p)
	b.mu.Unlock()
	if err != nil {
		n, err = b.source.Read(p)
	}
	if err != nil && err != io.EOF && !errors.Is(err, http.ErrBodyReadAfterClose) {
		b.Broken.Store(true)
	}
	return n, err
}

// Close closes the request's own body.
func (b *Body) Close() error { return b.source.Close() }

// Release gives up what was kept. Call it once, when the request is over.
func (b *Body) Release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.kept.Cap() <= maxPooled {
		b.kept.Reset()
		b.buffers.Put(b.kept)
	}
	b.kept = nil
}
