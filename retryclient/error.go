package retryclient

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

var (
	// ErrAttemptTimeout reports an attempt that got no response headers in time.
	// It also matches context.DeadlineExceeded.
	ErrAttemptTimeout = fmt.Errorf("no response within the attempt's time limit: %w", context.DeadlineExceeded)

	// ErrBodyTimeout reports a response whose body stalled for FirstByteTimeout or
	// BodyIdleTimeout. It also matches context.DeadlineExceeded.
	ErrBodyTimeout = fmt.Errorf("the response's body stalled: %w", context.DeadlineExceeded)

	// ErrNoQuota reports a request that was not sent, because pacing or the Limiter
	// had no room for it. If that was for lack of time, within its deadline or
	// MaxWait, the error also matches ratelimit.ErrDeadline.
	ErrNoQuota = errors.New("out of quota")

	// ErrNoSlot reports a request that was not sent, because too many were waiting
	// already, or no slot came free within MaxWait.
	ErrNoSlot = errors.New("too many requests are in flight or waiting")
)

// An Error is a call that ended without a response that can be relied on. Every error from
// [Transport.RoundTrip] is one. Its text holds no query string or credential,
// but the *url.Error that http.Client puts around it prints the whole URL.
type Error struct {
	// Err is the last attempt's error or, if none was sent, why not: ErrNoQuota,
	// ErrNoSlot or a *breaker.OpenError among others.
	Err error
	// Attempts is how many were made, over all targets.
	Attempts int
	// MaybeProcessed says that a server may have acted on the request.
	MaybeProcessed bool
	// IdempotencyKey is the key that the request carried, if any. Send it again to
	// learn the outcome without causing a second one: it goes to no other target
	// than the one that may have it.
	IdempotencyKey string
	// RetryAfter is the wait that Response names, or the soonest that a target which
	// was skipped has room. Zero means that this is not known.
	RetryAfter time.Duration
	// Response is an answer that was held back because it would hide MaybeProcessed,
	// such as a 429 after a lost response, or nil. Its body is in memory.
	Response *http.Response

	_ [0]func()
}

func (e *Error) Error() string {
	switch e.Attempts {
	case 0:
		return fmt.Sprintf("retryclient: not sent: %v", e.Err)
	case 1:
		return fmt.Sprintf("retryclient: %v", e.Err)
	}
	return fmt.Sprintf("retryclient: after %d attempts: %v", e.Attempts, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// Timeout reports whether the call ran out of time, for url.Error and os.IsTimeout.
func (e *Error) Timeout() bool { return isTimeout(e.Err) }

func isTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout() || errors.Is(err, context.DeadlineExceeded)
}

// A scrubbed error matches its cause, and prints without the cause's secrets.
type scrubbed struct {
	text  string
	cause error
}

func (e *scrubbed) Error() string { return e.text }
func (e *scrubbed) Unwrap() error { return e.cause }

// scrub hides req's query and credentials, which an inner transport may have put in err.
func (t *Transport) scrub(err error, req *http.Request) error {
	const shortestSecret = 6 // replacing less would garble ordinary words
	text := err.Error()
	if inner, ok := errors.AsType[*url.Error](err); ok {
		if _, query, _ := strings.Cut(inner.URL, "?"); query != "" {
			text = strings.ReplaceAll(text, "?"+query, "")
		}
	}
	if req.URL.RawQuery != "" {
		text = strings.ReplaceAll(text, "?"+req.URL.RawQuery, "")
	}
	password, _ := req.URL.User.Password()
	secrets := []string{req.URL.RawQuery, req.URL.User.String(), password}
	t.eachCredential(req, func(_, value string) {
		secrets = append(secrets, value, value[strings.LastIndexByte(value, ' ')+1:])
	})
	for _, secret := range secrets {
		if len(secret) >= shortestSecret {
			text = strings.ReplaceAll(text, secret, "xxxxx")
		}
	}
	if text == err.Error() {
		return err
	}
	return &scrubbed{text, err}
}
