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
	"github.com/weir/weir/internal/relay"
)

// maxPooled bounds the buffers that are used again.
const maxPooled = 64 << 10

var errConsumed = errors.New("the request's body was read by an outer wrapper or a Scope, and not put back; restore r.Body there")

// A Body is a request's body read twice: as far as a key or a fingerprint needs,
// and then from the start by the handler.
type Body struct {
	// Doubtful says that the body has no declared length, and that an outer wrapper
	// may have read all of it but the spacing at its end.
	Doubtful bool
	// Broken says that the upload failed while the handler read it.
	Broken atomic.Bool

	source          io.ReadCloser
	limit, declared int64
	buffers         *sync.Pool
	ended           error // what stopped the keeping

	mu   sync.Mutex // for the handler's reads, which may outlast it
	kept *[]byte    // nil after Release
	read int        // of kept, by the handler
}

// Open begins on r's body, of which limit bytes may be kept.
func Open(r *http.Request, limit int64, buffers *sync.Pool) *Body {
	kept, _ := buffers.Get().(*[]byte)
	if kept == nil {
		kept = new([]byte)
	}
	return &Body{source: orNoBody(r.Body), limit: limit, declared: r.ContentLength, buffers: buffers, kept: kept}
}

func orNoBody(body io.ReadCloser) io.ReadCloser {
	if body == nil {
		return http.NoBody
	}
	return body
}

// keep reads once, and at most n bytes.
func (b *Body) keep(n int) {
	kept := *b.kept
	if len(kept) == cap(kept) {
		size := int64(2*len(kept) + 512)
		if b.declared > int64(len(kept)) { // a length costs nothing to declare, so it is believed by steps
			size = min(b.declared, int64(max(4*len(kept), maxPooled/2))) + 1
		}
		kept = append(make([]byte, 0, min(size, b.limit+1)), kept...)
	}
	n, b.ended = b.source.Read(kept[len(kept):][:min(n, cap(kept)-len(kept))])
	if *b.kept = kept[:len(kept)+n]; b.Size() > b.limit {
		b.ended = &http.MaxBytesError{Limit: b.limit}
	}
}

// all keeps the body to its end. What stops it is left for fault to say.
func (b *Body) all() []byte {
	if b.declared > b.limit { // before "100 Continue" asks for it
		b.ended = &http.MaxBytesError{Limit: b.limit}
	}
	for b.ended == nil {
		b.keep(1 << 30)
	}
	return *b.kept
}

// fault says why what was kept cannot stand for the body, or returns nil.
func (b *Body) fault() error {
	switch err := b.ended; {
	case err == nil:
		return nil
	case err == io.EOF: //nolint:errorlint // a wrapped EOF is a fault
		return b.checkWhole()
	case errors.Is(err, http.ErrBodyReadAfterClose):
		return errConsumed
	case errors.Is(err, os.ErrDeadlineExceeded):
		return &refusal.Error{Status: http.StatusRequestTimeout, Code: "request_timeout", Message: "The request's body did not arrive in time."}
	}
	if over, ok := errors.AsType[*http.MaxBytesError](b.ended); ok {
		return &refusal.Error{Status: http.StatusRequestEntityTooLarge, Code: "request_too_large",
			Message: fmt.Sprintf("The request's body is larger than %d bytes.", over.Limit)}
	}
	return &refusal.Error{Status: http.StatusBadRequest, Code: "request_unreadable", Message: "The request's body was cut short or is malformed."}
}

// checkWhole looks, at the body's end, for signs that an outer wrapper read from it first.
func (b *Body) checkWhole() error {
	if b.Size() < b.declared && (b.Size() == 0 || fromServer(b.source)) {
		return errConsumed
	}
	if b.declared < 0 && len(bytes.TrimSpace(*b.kept)) == 0 {
		past := historyOf(b.source)
		if past == hadBytes && b.Size() == 0 {
			return errConsumed
		}
		b.Doubtful = past != wasEmpty
	}
	return nil
}

// fromServer is false for a body that a wrapper has put in, which may be rightly
// shorter than the declared length.
func fromServer(body io.Reader) bool {
	t := reflect.TypeOf(body)
	return t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "net/http"
}

// Size returns the bytes that have been kept.
func (b *Body) Size() int64 { return int64(len(*b.kept)) }

// Peek calls a user's function with a copy of r, and keeps what it reads of the body.
func Peek[T any](b *Body, r *http.Request, f func(*http.Request) (T, error)) (value T, err error) {
	copied := *r
	copied.Body = &peeker{Body: b}
	relay.ServeCopy(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { value, err = f(&copied) }), nil, &copied, r)
	if fault := b.fault(); fault != nil { // even if the function took no notice of it
		err = fault
	}
	return value, err
}

type peeker struct {
	*Body
	at int
}

func (p *peeker) Close() error { return nil }

func (p *peeker) Read(into []byte) (int, error) {
	if p.at == len(*p.kept) && p.ended == nil {
		p.keep(len(into))
	}
	n := copy(into, (*p.kept)[p.at:])
	if p.at += n; p.at < len(*p.kept) {
		return n, nil
	}
	return n, p.ended
}

// Bytes returns r's whole body, and leaves it to be read. Under Peek, the Body's
// limit applies in place of the one given.
func Bytes(r *http.Request, limit int64) ([]byte, error) {
	if p, ok := r.Body.(*peeker); ok {
		return p.all(), p.fault()
	}
	b := &Body{source: orNoBody(r.Body), limit: limit, declared: r.ContentLength, kept: new([]byte)}
	r.Body = b
	return b.all(), b.fault()
}

// Read gives the handler what was kept, and then the rest.
func (b *Body) Read(p []byte) (n int, err error) {
	b.mu.Lock()
	if b.kept == nil {
		b.mu.Unlock()
		return 0, http.ErrBodyReadAfterClose
	}
	n = copy(p, (*b.kept)[b.read:])
	b.read += n
	b.mu.Unlock()
	if n == 0 && len(p) > 0 {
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
	if *b.kept = (*b.kept)[:0]; cap(*b.kept) <= maxPooled {
		b.buffers.Put(b.kept)
	}
	b.kept = nil
}
