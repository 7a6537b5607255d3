package retryclient

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/headers"
)

// An Attempt is one sending of a request, and how it ended: with a Response or an Err.
type Attempt struct {
	// Request is the attempt's request. Its body has been used.
	Request *http.Request
	// Response's body belongs to the caller. A classifier that reads it must put
	// back one with the same bytes, whose Close closes the original.
	Response *http.Response
	Err      error
	// MaybeRunning says that an earlier attempt may have reached the server.
	MaybeRunning bool

	secondary bool // it met GitHub's secondary rate limit

	_ [0]func()
}

// An Action is what to do after an attempt.
type Action uint8

const (
	// Done gives the outcome to the caller.
	Done Action = iota
	// Retry tries the same target again, and its fallbacks after that.
	Retry
	// FailOver moves to the next target, if there is one.
	FailOver
)

// A Verdict is a classifier's answer.
type Verdict struct {
	Action Action
	// Failure counts the attempt against the target's breaker.
	Failure bool
	// ShortBackoff keeps the wait before a retry from growing past Backoff.Base.
	ShortBackoff bool

	_ [0]func()
}

// Classify is the default classifier, which a replacement can call for the cases
// that it leaves alone. The first rule that fits decides:
//
//   - A status below 400, or Idempotent-Replayed: Done.
//   - X-Should-Retry or Stripe-Should-Retry: Retry if true. If false, FailOver in
//     place of any Retry below.
//   - 408, 429, 500, 502 to 504, 520 to 524 and 529: Retry.
//   - 403 or 409 with a wait, or GitHub's secondary rate limit: Retry.
//   - 409 to a keyed request whose earlier attempt may be running: Retry.
//   - 401, 403, and a proxy's 403 or 407 to CONNECT: FailOver. Any other status: Done.
//   - Cancellation, or a malformed request: Done.
//   - A certificate error, or a server that does not speak TLS: FailOver.
//   - Any other error: Retry.
//
// Those 5xx statuses and the last two kinds of error are failures, unless replayed.
func Classify(a Attempt) Verdict {
	if a.Response == nil {
		return classifyError(a.Request, a.Err)
	}
	h := a.Response.Header
	if a.Response.StatusCode < 400 || isReplayed(h) {
		return Verdict{}
	}
	v := classifyStatus(&a)
	if should, said := shouldRetry(h); should {
		v.Action = Retry
	} else if said && v.Action == Retry {
		v.Action = FailOver
	}
	return v
}

func classifyStatus(a *Attempt) Verdict {
	switch h := a.Response.Header; a.Response.StatusCode {
	case http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
		520, 521, 522, 523, 524, 529: // Cloudflare's origin errors, and "overloaded"
		return Verdict{Action: Retry, Failure: true}
	case http.StatusRequestTimeout:
		return Verdict{Action: Retry}
	case http.StatusTooManyRequests:
		return Verdict{Action: Retry, ShortBackoff: !carriesWait(h) && headers.NamesConcurrencyLimit(h)}
	case http.StatusConflict:
		if carriesWait(h) || a.MaybeRunning && keyOf(a.Request) != "" {
			return Verdict{Action: Retry}
		}
	case http.StatusForbidden:
		if carriesWait(h) || a.secondary {
			return Verdict{Action: Retry}
		}
		return Verdict{Action: FailOver}
	case http.StatusUnauthorized:
		return Verdict{Action: FailOver}
	}
	return Verdict{}
}

func classifyError(req *http.Request, err error) Verdict {
	switch {
	case errors.Is(err, context.Canceled) || has[*bodyError](err) || isMalformed(req):
		return Verdict{}
	case has[*tls.CertificateVerificationError](err) || has[x509.UnknownAuthorityError](err) || has[x509.HostnameError](err) ||
		has[x509.CertificateInvalidError](err) || has[x509.SystemRootsError](err) || has[tls.RecordHeaderError](err):
		return Verdict{Action: FailOver, Failure: true}
	case has[*proxyRefusal](err):
		return Verdict{Action: FailOver}
	case has[*net.AddrError](err):
		return Verdict{}
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" && isCertificateAlert(op.Err) {
		return Verdict{Action: FailOver, Failure: true}
	}
	return Verdict{Action: Retry, Failure: true}
}

func has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// isCertificateAlert reports whether the server turned down our certificate.
// crypto/tls keeps the type of a received alert to itself, but it is the alert's
// number (RFC 8446, section 6).
func isCertificateAlert(alert error) bool {
	v := reflect.ValueOf(alert)
	return v.Kind() == reflect.Uint8 && slices.Contains([]uint64{42, 43, 44, 45, 46, 48, 116}, v.Uint())
}

func carriesWait(h http.Header) bool {
	_, ok := headers.ParseWait(h, time.Now())
	return ok
}

func isReplayed(h http.Header) bool {
	lines := h["Idempotent-Replayed"]
	return len(lines) > 0 && !strings.EqualFold(strings.TrimSpace(lines[0]), "false")
}

// shouldRetry reads the server's own verdict. If it says both, false wins.
func shouldRetry(h http.Header) (should, said bool) {
	for _, name := range [...]string{"X-Should-Retry", "Stripe-Should-Retry"} {
		for _, line := range h[name] {
			for word := range strings.SplitSeq(line, ",") {
				if word = strings.TrimSpace(word); strings.EqualFold(word, "false") {
					return false, true
				}
				should = should || strings.EqualFold(word, "true")
			}
		}
	}
	return should, should
}

// isMalformed finds what net/http refuses to send. Its errors for these have no
// type, so the request is examined instead.
func isMalformed(req *http.Request) bool {
	u := req.URL
	if u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || req.Header == nil ||
		req.Method != "" && !isToken(req.Method) || req.ContentLength != 0 && req.Body == nil ||
		strings.ContainsFunc(u.RequestURI(), isControl) {
		return true
	}
	for _, h := range [...]http.Header{req.Header, req.Trailer} {
		for name, lines := range h {
			if !isToken(name) || strings.ContainsFunc(strings.Join(lines, ""), func(r rune) bool { return r != '\t' && isControl(r) }) {
				return true
			}
		}
	}
	return false
}

func isControl(r rune) bool { return r < ' ' || r == 0x7f }

// isToken follows RFC 9110, section 5.6.2.
func isToken(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return r <= ' ' || r >= 0x7f || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}
