package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/idempotency"
)

// A recorder is the handler's ResponseWriter. It copies the response, and holds
// back enough that the client cannot see its end before the record is saved:
//
//	holding    nothing has been sent but 1xx responses
//	streaming  after Flush, or once the body is too large to keep: all is sent
//	           but the last byte of a declared length
//	hijacked   the handler has the connection
//
// finish sends the rest. A client that has gone does not make writes fail.
type recorder struct {
	w   http.ResponseWriter
	cfg *IdempotencyConfig

	// What the handler is given, here so that one allocation serves all.
	ctx     keyedContext
	request http.Request

	outer    headerList     // as outer wrappers had set them
	header   headerList     // as of the final WriteHeader
	lists    [4]headerField // room for both, if they are short
	status   int            // zero before that
	declared int64          // Content-Length, or -1
	written  int64

	record strings.Builder // the stored response so far; empty once it is too large
	early  bool            // the response began before the context ended

	streaming bool
	sent      int64
	tail      string // the byte held back while streaming
	sendErr   error
	hijacked  *hijackedConn

	gaveUp error // why there is no response; set by conclude
}

func newRecorder(w http.ResponseWriter, cfg *IdempotencyConfig, ctx keyedContext) *recorder {
	rec := &recorder{w: w, cfg: cfg, ctx: ctx, declared: -1}
	rec.outer = listHeader(rec.lists[:0], w.Header())
	return rec
}

func (rec *recorder) Header() http.Header { return rec.w.Header() }

// Unwrap lets http.ResponseController reach deadlines and full duplex.
func (rec *recorder) Unwrap() http.ResponseWriter { return rec.w }

func (rec *recorder) WriteHeader(status int) {
	switch {
	case rec.status != 0 || rec.hijacked != nil:
		return
	case status < 100 || status > 999:
		panic(fmt.Sprintf("invalid WriteHeader code %v", status)) // as net/http does, and before it can be kept
	case status < 200 && status != http.StatusSwitchingProtocols:
		rec.w.WriteHeader(status)
		return
	}
	h := rec.w.Header()
	rec.status, rec.header, rec.early = status, listHeader(rec.outer[len(rec.outer):], h), rec.ctx.Err() == nil
	if length := h["Content-Length"]; len(length) > 0 {
		if n, err := strconv.ParseInt(length[0], 10, 64); err == nil && n >= 0 {
			rec.declared = n
		}
	}
}

// bodyless reports whether the status allows no body (RFC 9110, section 6.4.1).
func (rec *recorder) bodyless() bool {
	return rec.status < 200 || rec.status == http.StatusNoContent || rec.status == http.StatusNotModified
}

func (rec *recorder) Write(p []byte) (int, error) {
	n := len(p)
	if err := rec.admit(n); err != nil || n == 0 {
		return 0, err
	}
	switch {
	case rec.written <= rec.cfg.MaxResponseBytes:
		rec.keep(p)
	case !rec.streaming:
		sniffed := min(n, 512)
		rec.keep(p[:sniffed])
		rec.stream()
		p = p[sniffed:]
		fallthrough
	default:
		rec.record.Reset()
	}
	if rec.streaming {
		rec.send(p)
	}
	// A handler that writes until it fails must stop some time.
	if rec.sendErr != nil && rec.ctx.Err() != nil {
		return n, rec.sendErr
	}
	return n, nil
}

// admit counts a write of n bytes, or refuses it as net/http would.
func (rec *recorder) admit(n int) error {
	if rec.hijacked != nil {
		return http.ErrHijacked
	}
	if rec.status == 0 {
		rec.WriteHeader(http.StatusOK)
	} else if rec.written == 0 && n > 0 && rec.declared < 0 {
		rec.early = rec.ctx.Err() == nil
	}
	switch {
	case n > 0 && rec.bodyless():
		return http.ErrBodyNotAllowed
	case rec.declared >= 0 && rec.written+int64(n) > rec.declared:
		return http.ErrContentLength
	}
	rec.written += int64(n)
	return nil
}

func (rec *recorder) keep(p []byte) {
	if rec.record.Len() == 0 { // most bodies come in one write, and then this is the only copy
		rec.record.Grow(len(p) + rec.header.storedSize())
		rec.record.WriteByte(storedVersion)
	}
	rec.record.Write(p)
}

// body returns what has been kept of the body.
func (rec *recorder) body() string {
	kept := rec.record.String()
	return kept[min(len(kept), 1):min(int64(len(kept)), 1+rec.written)]
}

func (rec *recorder) Flush() { _ = rec.FlushError() }

func (rec *recorder) FlushError() error {
	if err := rec.admit(0); err != nil {
		return err
	}
	if rec.status >= 200 && (rec.bodyless() || rec.declared == 0) { // the header is the end
		return nil
	}
	rec.stream()
	err := http.NewResponseController(rec.w).Flush()
	if errors.Is(err, http.ErrNotSupported) || rec.ctx.Err() != nil {
		return err
	}
	return nil
}

// stream sends what has been held so far.
func (rec *recorder) stream() {
	if !rec.streaming {
		rec.streaming = true
		rec.fixContentType()
		rec.sendHeader()
		rec.send([]byte(rec.body()))
	}
}

func (rec *recorder) send(p []byte) {
	if rec.sent += int64(len(p)); rec.sent == rec.declared && len(p) > 0 {
		p, rec.tail = p[:len(p)-1], string(p[len(p)-1:])
	}
	if rec.sendErr == nil && len(p) > 0 {
		_, rec.sendErr = rec.w.Write(p)
	}
}

// fixContentType settles a type that net/http would guess from the first bytes
// it is given, which in a replay are not the same bytes.
func (rec *recorder) fixContentType() {
	if _, set := rec.header.find("Content-Type"); set || rec.bodyless() {
		return
	}
	var value []string // nil turns guessing off
	if _, encoded := rec.header.find("Content-Encoding"); !encoded && rec.written > 0 {
		body := rec.body()
		value = []string{http.DetectContentType([]byte(body[:min(len(body), 512)]))}
	}
	rec.header = append(rec.header, headerField{"Content-Type", value})
	rec.w.Header()["Content-Type"] = value
}

// sendHeader sends the header as it was at WriteHeader. Of later changes, only
// trailers count.
func (rec *recorder) sendHeader() {
	h := rec.w.Header()
	if rec.header.matches(h) {
		rec.w.WriteHeader(rec.status)
		return
	}
	trailers := rec.header.trailersIn(h)
	rec.header.restore(h)
	trailers.sendAround(rec.w, rec.status)
}

// conclude says, once the handler has returned, what the Runner is to keep.
func (rec *recorder) conclude(r *http.Request, body *keyedBody) (string, error) {
	if rec.hijacked != nil {
		return storedResponse{kind: storedHijacked, status: cmp.Or(rec.status, rec.hijacked.status())}.seal(new(strings.Builder)), nil
	}
	ended := rec.ctx.Err() != nil
	if rec.status == 0 && ended {
		if rec.gaveUp = context.Cause(&rec.ctx); rec.atMostOnce() {
			rec.gaveUp = idempotency.ErrUnknown
		}
		return "", errNoResponse
	}
	rec.WriteHeader(http.StatusOK)
	if !rec.streaming {
		rec.fixContentType()
	}
	outcome := rec.cfg.Outcome(rec.status, rec.w.Header())
	bounded := rec.bodyless() || rec.declared >= 0 || r.Method == http.MethodHead
	switch {
	case outcome == idempotency.OutcomeRefused,
		rec.status/100 == 4 && body.broken.Load(): // it is about an upload that broke off, not about the request
		return "", idempotency.ErrRefused
	case outcome != idempotency.OutcomeCompleted && !rec.atMostOnce(),
		rec.written < rec.declared && !rec.bodyless() && r.Method != http.MethodHead:
		return "", errNoResponse
	case rec.written > rec.cfg.MaxResponseBytes:
		return storedResponse{kind: storedTooLarge, status: rec.status}.seal(new(strings.Builder)), nil
	case ended && rec.early && !bounded: // the handler may have stopped for that, and nothing shows whether it did
		return storedResponse{kind: storedInDoubt, status: rec.status}.seal(new(strings.Builder)), nil
	}
	return rec.sealWhole(r), nil
}

var errNoResponse = errors.New("the handler gave no response to keep")

func (rec *recorder) atMostOnce() bool {
	attempt, _ := idempotency.AttemptFrom(&rec.ctx)
	return attempt.AtMostOnce
}

func (rec *recorder) sealWhole(r *http.Request) string {
	s := storedResponse{kind: storedWhole, status: rec.status}
	s.changes = rec.header.changesFrom(rec.outer, make([]headerChange, 0, 8), rec.cfg.ReplayCookies)
	for _, f := range rec.header.trailersIn(rec.w.Header()) {
		if before, _ := rec.outer.find(f.name); !slices.Equal(before, f.values) && replayable(f.name, rec.cfg.ReplayCookies) {
			s.changes = append(s.changes, headerChange{changeTrailer, f})
		}
	}
	if coding := s.coding(); coding != "" {
		s.negotiated = acceptsCoding(r.Header, coding)
	}
	return s.seal(&rec.record)
}

// finish sends what was held back.
func (rec *recorder) finish() {
	switch {
	case rec.hijacked != nil:
	case rec.streaming:
		writeBody(rec.w, rec.tail)
	default:
		rec.sendHeader()
		writeBody(rec.w, rec.body())
	}
}

// writeBody ignores errors: the client has gone, and nobody is left to tell.
func writeBody(w http.ResponseWriter, body string) {
	if len(body) > 4096 { // net/http would send a string a few KiB at a time
		_, _ = w.Write([]byte(body))
	} else if body != "" {
		_, _ = io.WriteString(w, body)
	}
}
