// Package recorder keeps an HTTP response as an idempotency record's result, and
// replays it.
//
// A Recorder holds back enough that the client cannot see the response's end before
// its record is saved. Its states are:
//
//	holding → streaming  Flush, or a body too large to keep: from then on, all is
//	                     sent but the last byte of a declared length
//	holding → hijacked   Hijack; from streaming too
//	holding → spoilt     a body too large to keep, while it must wait for a commit
//	holding → silent     Seal, if the handler wrote nothing: that means 200, unless
//	                     a framework has yet to write the handler's error
//	silent  → late       it does: nothing is kept, and all is sent
//	others  → over       Finish sends what was held, or Discard drops it
//
// Once the handler has begun the record's transaction, nothing is sent before Finish.
package recorder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/internal/work"
)

type state uint8

const (
	holding state = iota
	streaming
	hijacked
	spoilt
	silent
	late
	over
)

var (
	errOver = errors.New("the response was written to after its handler had returned")

	// ErrNotWhole says that a response could not be kept whole, and so was not committed.
	ErrNotWhole = errors.New("a handler that uses the record's transaction must write a whole response " +
		"of at most IdempotencyConfig.MaxResponseBytes before its context ends, and cannot hijack")
)

// Work is the attempt whose response is recorded. Its context is the handler's.
type Work interface {
	context.Context
	work.Control
	// Judge says what a response with this status and header leaves behind.
	Judge(status int, h http.Header) Verdict
	// Amend is told that a handler that seemed to mean 200 has another response.
	Amend(status int, h http.Header)
}

// A Recorder is the handler's ResponseWriter. A client that has gone does not make
// its writes fail.
type Recorder struct {
	w     http.ResponseWriter
	work  Work
	limit int64 // on the body that is kept
	state state

	outer  snapshot // as outer wrappers had set it
	header snapshot // as of the final WriteHeader
	room   [4]field // for both, if they are short
	hinted []change // what outer wrappers did to it at a 1xx

	status   int             // zero before the final WriteHeader
	declared int64           // Content-Length, or -1
	written  int64           // by the handler
	kept     strings.Builder // the stored response so far; empty once it is too large
	early    bool            // the response began before the context ended

	watched atomic.Bool // the handler has asked to hear of a client that hangs up

	sent    int64
	tail    string // the byte held back while streaming
	sendErr error
	conn    *hijackedConn
}

// Start readies rec, which must not be copied afterwards.
func (rec *Recorder) Start(w http.ResponseWriter, attempt Work, limit int64) {
	rec.w, rec.work, rec.limit, rec.declared = w, attempt, limit, -1
	rec.outer = appendHeader(rec.room[:0], w.Header())
}

// Header implements http.ResponseWriter.
func (rec *Recorder) Header() http.Header { return rec.w.Header() }

// Unwrap lets http.ResponseController reach deadlines and full duplex.
func (rec *Recorder) Unwrap() http.ResponseWriter { return rec.w }

// CloseNotify implements http.CloseNotifier. It is the one way in which a client
// that hangs up can stop the handler, as it does Gin's Stream.
func (rec *Recorder) CloseNotify() <-chan bool {
	rec.watched.Store(true)
	for w := rec.w; ; {
		switch under := w.(type) {
		case interface{ CloseNotify() <-chan bool }:
			return under.CloseNotify()
		case interface{ Unwrap() http.ResponseWriter }:
			w = under.Unwrap()
		default:
			return nil
		}
	}
}

// WriteHeader implements http.ResponseWriter.
func (rec *Recorder) WriteHeader(status int) {
	h := rec.w.Header()
	if !slices.Contains(h[headers.NotProcessed], "false") {
		delete(h, headers.NotProcessed) // an upstream or an inner wrapper cannot speak for the handler
	}
	switch {
	case rec.state == silent:
		if status > http.StatusOK {
			rec.amend(status)
		}
		rec.w.WriteHeader(status)
	case rec.state != holding || rec.status != 0:
	case status < 100 || status > 999:
		panic(fmt.Sprintf("invalid WriteHeader code %v", status)) // as net/http does, and before it can be kept
	case status < 200 && status != http.StatusSwitchingProtocols:
		rec.hint(status)
	default:
		rec.status, rec.header, rec.early = status, appendHeader(rec.outer[len(rec.outer):], h), rec.work.Err() == nil
		if length := h["Content-Length"]; len(length) > 0 {
			if n, err := strconv.ParseInt(length[0], 10, 64); err == nil && n >= 0 {
				rec.declared = n
			}
		}
	}
}

func (rec *Recorder) amend(status int) {
	rec.state = late
	rec.work.Amend(status, rec.w.Header())
}

// hint sends a 1xx. An outer wrapper may take it for the final header, and add
// Content-Encoding, say. That is set aside, so as not to be kept as the handler's.
func (rec *Recorder) hint(status int) {
	if !rec.work.Expose() {
		return
	}
	before := appendHeader(nil, rec.w.Header())
	rec.work.IfCutShort(NotKept(status))
	rec.w.WriteHeader(status)
	rec.work.IfCutShort("")
	rec.hinted = appendHeader(nil, rec.w.Header()).appendChanges(rec.hinted, before)
	before.restore(rec.w.Header())
}

// bodyless reports whether the status allows no body (RFC 9110, section 6.4.1).
func (rec *Recorder) bodyless() bool {
	return rec.status < 200 || rec.status == http.StatusNoContent || rec.status == http.StatusNotModified
}

func (rec *Recorder) Write(p []byte) (int, error) {
	n := len(p)
	if err := rec.admit(n); err != nil || n == 0 {
		return 0, err
	}
	switch {
	case rec.state == silent:
		rec.amend(http.StatusOK)
		fallthrough
	case rec.state == late:
		return rec.w.Write(p)
	case rec.written <= rec.limit:
		rec.keep(p)
	case !rec.work.Expose():
		rec.state = spoilt
		return 0, ErrNotWhole
	case rec.state == holding:
		sniffed := min(n, 512)
		rec.keep(p[:sniffed])
		rec.stream()
		p = p[sniffed:]
		fallthrough
	default:
		rec.kept.Reset()
	}
	if rec.state == streaming {
		rec.send(p)
	}
	// A handler that writes until it fails must stop some time.
	if rec.sendErr != nil && rec.work.Err() != nil {
		return n, rec.sendErr
	}
	return n, nil
}

// admit counts a write of n bytes, or refuses it as net/http would.
func (rec *Recorder) admit(n int) error {
	if rec.status == 0 {
		rec.WriteHeader(http.StatusOK)
	} else if rec.written == 0 && n > 0 && rec.declared < 0 {
		rec.early = rec.work.Err() == nil
	}
	switch {
	case rec.state == hijacked:
		return http.ErrHijacked
	case rec.state == over:
		return errOver
	case n > 0 && rec.bodyless():
		return http.ErrBodyNotAllowed
	case rec.declared >= 0 && rec.written+int64(n) > rec.declared:
		return http.ErrContentLength
	}
	rec.written += int64(n)
	return nil
}

func (rec *Recorder) keep(p []byte) {
	rec.work.Grow(int64(rec.kept.Len() + len(p)))
	if rec.kept.Len() == 0 { // most bodies come in one write, and then this is the only copy
		rec.kept.Grow(len(p) + rec.header.storedSize())
		rec.kept.WriteByte(version)
	}
	rec.kept.Write(p)
}

// body returns what has been kept of the body.
func (rec *Recorder) body() string {
	kept := rec.kept.String()
	return kept[min(len(kept), 1):min(int64(len(kept)), 1+rec.written)]
}

// FlushError sends all but the response's end.
func (rec *Recorder) FlushError() error {
	if err := rec.admit(0); err != nil {
		return err
	}
	// The header may be the end, or all that a client needs to send the key elsewhere.
	if rec.status >= 200 && (rec.bodyless() || rec.declared == 0) ||
		rec.status == http.StatusTemporaryRedirect || rec.status == http.StatusPermanentRedirect {
		return nil
	}
	if !rec.work.Expose() {
		return nil
	}
	rec.stream()
	err := http.NewResponseController(rec.w).Flush()
	if errors.Is(err, http.ErrNotSupported) || rec.work.Err() != nil {
		return err
	}
	return nil
}

// stream sends what has been held so far. The handler now waits on its client.
func (rec *Recorder) stream() {
	if rec.state != holding {
		return
	}
	rec.state = streaming
	if rec.work.Judge(rec.status, rec.w.Header()) == Keep {
		rec.work.IfCutShort(NotKept(rec.status))
	}
	rec.fixContentType()
	rec.sendHeader(rec.status)
	rec.send([]byte(rec.body()))
}

func (rec *Recorder) send(p []byte) {
	if rec.sent += int64(len(p)); rec.sent == rec.declared && len(p) > 0 {
		p, rec.tail = p[:len(p)-1], string(p[len(p)-1:])
	}
	if rec.sendErr == nil && len(p) > 0 {
		_, rec.sendErr = rec.w.Write(p)
	}
}

// fixContentType settles a type that net/http would guess from the first bytes
// it is given, which in a replay are not the same bytes.
func (rec *Recorder) fixContentType() {
	if _, set := rec.header.find("Content-Type"); set || rec.bodyless() {
		return
	}
	var value []string // nil turns guessing off
	if _, encoded := rec.header.find("Content-Encoding"); !encoded && rec.written > 0 {
		body := rec.body()
		value = []string{http.DetectContentType([]byte(body[:min(len(body), 512)]))}
	}
	rec.header = append(rec.header, field{"Content-Type", value})
}

// appendTrailers appends the trailers that the handler has set: those that it
// declared, and those named with http.TrailerPrefix.
func (rec *Recorder) appendTrailers(changes []change) []change {
	for name, values := range rec.w.Header() {
		if strings.HasPrefix(name, http.TrailerPrefix) || rec.header.lists("Trailer", name) {
			changes = append(changes, change{changeTrailer, field{name, values}})
		}
	}
	return changes
}

// sendHeader sends the header as it was at WriteHeader. Of later changes, only
// trailers count.
func (rec *Recorder) sendHeader(status int) {
	changes := rec.appendTrailers(rec.hinted)
	rec.header.restore(rec.w.Header())
	apply(rec.w, changes, status)
}

// Finish sends what was held back. It follows Seal, once the record is saved.
func (rec *Recorder) Finish() {
	switch rec.state {
	case silent:
		rec.sendHeader(0) // net/http sends the 200
		return
	case holding:
		rec.sendHeader(rec.status)
		writeBody(rec.w, rec.body())
	case streaming:
		writeBody(rec.w, rec.tail)
	}
	rec.state = over
}

// Discard drops a response that has not begun, so that another can take its place.
func (rec *Recorder) Discard() {
	rec.state = over
	rec.outer.restore(rec.w.Header())
	apply(rec.w, rec.hinted, 0)
}

// writeBody ignores errors: the client has gone, and nobody is left to tell.
func writeBody(w io.Writer, body string) {
	if len(body) > 4096 { // net/http would send a string a few KiB at a time
		_, _ = io.Copy(struct{ io.Writer }{w}, io.LimitReader(strings.NewReader(body), int64(len(body))))
	} else if body != "" {
		_, _ = io.WriteString(w, body)
	}
}
