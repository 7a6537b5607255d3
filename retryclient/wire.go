package retryclient

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/internal/reqstate"
	"github.com/weir/weir/internal/schedule"
)

// This file finds the proof, if there is any, that an attempt was not processed. What
// follows from that is in package schedule.

// fateOf returns what a response shows of its own attempt.
func fateOf(req *http.Request, resp *http.Response) (schedule.Fate, schedule.Answer) {
	said := strings.TrimSpace(resp.Header.Get(headers.NotProcessed))
	switch status := resp.StatusCode; {
	case status < 400 || isReplayed(resp.Header):
		return schedule.Answered, schedule.Settled
	case said == "true":
		return schedule.NotRun, schedule.Rejected
	case status == http.StatusTooManyRequests:
		if said == "false" || req.Header["Connect-Protocol-Version"] != nil { // Connect sends it for a handler's error
			return schedule.Answered, schedule.Failed
		}
		return schedule.NotRun, schedule.Rejected
	case status == http.StatusPreconditionFailed:
		return schedule.Answered, schedule.Conflicted
	case status < 500:
		return schedule.Answered, schedule.Rejected
	}
	return schedule.Answered, schedule.Failed
}

// A wire follows the exchanges that net/http makes under one attempt's context. The
// error alone cannot say what was sent: net/http may send a request, lose the connection
// and fail to dial another, and a signer may first fetch a token. An exchange counts as
// the attempt's own unless it is shown to be another request's.
type wire struct {
	trace  httptrace.ClientTrace
	out    *http.Request
	upload *upload // nil if there is no body, or it is not watched

	mu      sync.Mutex
	current exchange
	past    []exchange // those before it that may have reached a server
}

// An exchange goes from asking for a connection, to having one, to being answered.
type exchange struct {
	addr                       string
	asked, connected, answered bool
	http1, foreign             bool
	length                     int64 // its Content-Length, or -1
}

func (w *wire) init(out *http.Request, u *upload) *httptrace.ClientTrace {
	w.out, w.upload = out, u
	w.trace = httptrace.ClientTrace{GetConn: w.getConn, GotConn: w.gotConn, WroteHeaderField: w.wroteField, GotFirstResponseByte: w.gotAnswer}
	if u != nil {
		w.trace.WroteRequest = w.wroteRequest
	}
	return &w.trace
}

// begin starts an exchange. HTTP/2 tries the same address again only after a GOAWAY or
// REFUSED_STREAM has excluded the stream.
func (w *wire) begin(addr string) {
	if e := w.current; e.connected && !e.foreign && (e.http1 || e.answered || e.addr != addr) {
		w.past = append(w.past, e)
	}
	if len(w.past) > 0 && addr == addrOf(w.out.URL) { // so the transport does not send it elsewhere
		w.past = slices.DeleteFunc(w.past, func(e exchange) bool { return e.addr != addr })
	}
	w.current = exchange{addr: addr, asked: true, length: -1}
}

func addrOf(u *url.URL) string {
	port := "80"
	if u.Scheme == "https" {
		port = "443"
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
}

func (w *wire) getConn(addr string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.begin(addr)
}

func (w *wire) gotConn(httptrace.GotConnInfo) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.begin(w.current.addr)
	w.current.connected = true
}

func (w *wire) wroteField(name string, values []string) {
	if name != "Host" && !strings.EqualFold(name, "Content-Length") {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if name == "Host" {
		w.current.http1 = true
	} else {
		w.current.length, _ = strconv.ParseInt(strings.Join(values, ""), 10, 64)
	}
}

func (w *wire) untouched() bool { return w.upload != nil && !w.upload.touched.Load() }

// wroteRequest knows another request by its being whole before our body was touched.
// HTTP/2 may say so too late to tell which exchange is meant.
func (w *wire) wroteRequest(info httptrace.WroteRequestInfo) {
	w.mu.Lock()
	defer w.mu.Unlock()
	e := &w.current
	e.foreign = e.foreign || e.http1 && info.Err == nil && w.untouched()
}

// gotAnswer knows another request by its length.
func (w *wire) gotAnswer() {
	w.mu.Lock()
	defer w.mu.Unlock()
	e, bodiless := &w.current, w.out.Body == nil || w.out.Body == http.NoBody
	e.answered = true
	e.foreign = e.foreign || (bodiless || w.untouched()) && w.otherLength()
}

func (w *wire) otherLength() bool {
	switch length, out := w.current.length, w.out; {
	case w.upload != nil && out.ContentLength <= 0:
		return length > 0
	case w.upload != nil || out.Method == http.MethodPost || out.Method == http.MethodPut || out.Method == http.MethodPatch:
		return length != out.ContentLength
	default:
		return length > 0
	}
}

// resent reports whether the request was lost, and sent again, before the exchange that ended it.
func (w *wire) resent() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.past, func(e exchange) bool { return !e.answered })
}

// connecting reports whether net/http is still getting a connection.
func (w *wire) connecting() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.current.asked && !w.current.connected
}

// neverRan reports whether an attempt that failed with err provably reached no handler.
func (w *wire) neverRan(err error) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	e := w.current
	foreign := e.foreign || w.untouched() && e.length > 0 && w.otherLength()
	if len(w.past) > 0 || e.connected && !foreign && !streamExcluded(err) {
		return false
	}
	op, _ := errors.AsType[*net.OpError](err)
	if op != nil && (op.Op == "dial" || op.Op == "proxyconnect") || has[*net.DNSError](err) ||
		errors.Is(err, reqstate.ErrNotSent) || isMalformed(w.out) {
		return true
	}
	// After another's exchange, ours may have gone by a transport that is not traced.
	return e.asked && (!foreign || w.untouched())
}

// A proxyRefusal is a proxy's 403 or 407 to CONNECT, of which net/http keeps only the phrase.
type proxyRefusal struct{ error }

func (e *proxyRefusal) Error() string { return "the proxy refused the tunnel: " + e.error.Error() }
func (e *proxyRefusal) Unwrap() error { return e.error }

// The errors of crypto/tls and net/http begin with a package and a colon.
var refusalPhrase = regexp.MustCompile(`(?i)^[^:]*(forbidden|authenti|authori[sz]|denied|block|not (allowed|permitted)|policy|violation)`)

// blame marks an attempt's error as a proxy's refusal, if it was.
func (w *wire) blame(err error) error {
	if w.connecting() && !has[*net.OpError](err) && refusalPhrase.MatchString(rootCause(err).Error()) {
		return &proxyRefusal{err}
	}
	return err
}

// net/http has no types for these errors. If their words change, an attempt counts as
// maybe processed.
var excludedStream = regexp.MustCompile(`^(http2: Transport: cannot retry err \[)?` +
	`(http2: Transport received (Server's graceful shutdown GOAWAY|GOAWAY from server ErrCode)|stream error: stream ID \d+; REFUSED_STREAM)`)

// streamExcluded reports whether an HTTP/2 server said that it did not process the
// stream (RFC 9113, section 8.7).
func streamExcluded(err error) bool { return excludedStream.MatchString(rootCause(err).Error()) }

func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
