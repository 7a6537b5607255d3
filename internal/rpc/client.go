package rpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/internal/reqstate"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/breaker"
)

// A Client repeats unary calls by retryclient's rules.
type Client struct{ transport *retryclient.Transport }

// NewClient refuses the parts of cfg that only HTTP can honour, in caller's name.
func NewClient(caller string, cfg retryclient.Config) (*Client, error) {
	for field, set := range map[string]bool{
		"Transport": cfg.Transport != nil, "Targets": len(cfg.Targets) > 0, "LastResort": cfg.LastResort != nil,
		"Hedge": cfg.Hedge.After != 0, // a call's attempts share its request and reply
	} {
		if set {
			return nil, fmt.Errorf("%s: Config.%s is for HTTP requests only; leave it unset", caller, field)
		}
	}
	cfg.Transport = invoker{}
	t, err := retryclient.NewTransport(cfg)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", caller, err)
	}
	return &Client{t}, nil
}

// Outgoing is a unary call on a client.
type Outgoing struct {
	Host, Procedure string
	// Level is the method's idempotency_level: 1 if it has no side effects, and 2 if it is idempotent.
	Level    int
	Metadata map[string][]string
	// Try makes one attempt, with these fields added to the metadata.
	Try func(ctx context.Context, added http.Header) Attempt

	header   http.Header
	attempts []Attempt
}

// An Attempt is how one try ended.
type Attempt struct {
	Err    error // the framework's own
	Code   Code
	Fields http.Header // the server's header and trailer
	// RetryInfo is the delay in the status's detail of that name, or zero.
	RetryInfo time.Duration
	// Answered says that the status is the server's. NotSent says that there is proof
	// that no server saw the call.
	Answered, NotSent bool
	// Repeated says that there may have been earlier tries within this one, so that
	// nothing about the last proves anything.
	Repeated bool
}

// A Failure is a call that ended with no answer that can be relied on.
type Failure struct {
	Code  Code
	Cause *retryclient.Error
}

func (f *Failure) Error() string { return f.Cause.Error() }
func (f *Failure) Unwrap() error { return f.Cause }

type outgoingKey struct{}

// attemptField leads from the response that retryclient chose back to its Attempt.
const attemptField = "Weir-Rpc-Attempt"

// Do returns the Err of the Attempt that stands, or else a *Failure.
func (c *Client) Do(ctx context.Context, out *Outgoing) error {
	method := http.MethodPost
	if out.Level == 1 || out.Level == 2 {
		method = [...]string{1: http.MethodGet, 2: http.MethodPut}[out.Level]
	}
	out.header = make(http.Header, len(out.Metadata))
	for name, values := range out.Metadata {
		if isText(name, values) {
			out.header[http.CanonicalHeaderKey(name)] = values
		}
	}
	// It has a body so that retryclient, tracing Connect's own request, takes that for this one.
	req, _ := http.NewRequestWithContext(context.WithValue(ctx, outgoingKey{}, out), method, "", strings.NewReader("."))
	req.URL, req.Header = &url.URL{Scheme: "https", Host: out.Host, Path: out.Procedure}, out.header
	resp, err := c.transport.RoundTrip(req)
	if cause, ok := errors.AsType[*retryclient.Error](err); ok {
		return &Failure{failureCode(cause), cause}
	} else if err != nil {
		return err
	}
	defer resp.Body.Close()
	i, _ := strconv.Atoi(resp.Header.Get(attemptField))
	return out.attempts[i].Err
}

// isText is false for binary metadata and pseudo-headers. With those, retryclient
// would conclude that net/http had never sent the request.
func isText(name string, values []string) bool {
	return name != "" && strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789-_.") == "" &&
		!slices.ContainsFunc(values, func(v string) bool {
			return strings.ContainsFunc(v, func(r rune) bool { return r < ' ' || r == 0x7f })
		})
}

func failureCode(e *retryclient.Error) Code {
	lost, _ := errors.AsType[*lostError](e)
	_, open := errors.AsType[*breaker.OpenError](e)
	switch {
	case e.Response != nil: // its own code would say that nothing was done
		return Unknown
	case errors.Is(e, retryclient.ErrNoQuota), errors.Is(e, retryclient.ErrNoSlot):
		return ResourceExhausted
	case open:
		return Unavailable
	case lost != nil:
		return lost.code
	case errors.Is(e, context.Canceled) && !e.Timeout():
		return Canceled
	case e.Timeout():
		return DeadlineExceeded
	}
	return Unknown
}

// A lostError is an attempt that got no status from the server.
type lostError struct {
	error
	code Code
}

func (e *lostError) Unwrap() error { return e.error }

// invoker is the transport under retryclient.
type invoker struct{}

func (invoker) RoundTrip(r *http.Request) (*http.Response, error) {
	_, _ = io.Copy(io.Discard, r.Body) // it is in memory
	r.Body.Close()
	out, added := r.Context().Value(outgoingKey{}).(*Outgoing), http.Header{}
	for name, values := range r.Header {
		if !slices.Equal(values, out.header[name]) {
			added[name] = values
		}
	}
	a := out.Try(r.Context(), added)
	a.NotSent = a.NotSent && !a.Repeated
	switch transport := a.Code == Unavailable || a.Code == DeadlineExceeded || a.Code == Canceled; {
	case a.NotSent && transport:
		return nil, fmt.Errorf("%w: %w", reqstate.ErrNotSent, &lostError{a.Err, a.Code})
	case !a.NotSent && !a.Answered && (transport || a.Code == Internal || a.Code == Unknown):
		return nil, &lostError{a.Err, a.Code}
	}
	resp := a.response()
	resp.Header.Set(attemptField, strconv.Itoa(len(out.attempts)))
	out.attempts = append(out.attempts, a)
	return resp, nil
}

// response says in HTTP's terms what the server said. No code proves that the
// handler did not run, since a handler can return any.
func (a *Attempt) response() *http.Response {
	h, status := a.Fields, a.Code.status()
	if h == nil {
		h = http.Header{}
	}
	said := h[headers.NotProcessed]
	refused := len(said) > 0 && !a.Repeated && !slices.ContainsFunc(said, func(v string) bool { return v != "true" })
	if h.Set(headers.NotProcessed, strconv.FormatBool(refused || a.NotSent)); a.NotSent {
		status = http.StatusBadRequest // the client itself would not send it
	}
	wait := a.RetryInfo
	if pushback := h[Pushback]; len(pushback) > 0 {
		ms, err := strconv.ParseInt(pushback[0], 10, 32)
		if wait = max(wait, time.Duration(ms)*time.Millisecond); ms < 0 || errors.Is(err, strconv.ErrSyntax) {
			h.Set(shouldRetry, "false")
		}
	}
	if wait > 0 {
		h.Set("Retry-After-Ms", strconv.FormatInt(int64((wait-1)/time.Millisecond)+1, 10))
	}
	return &http.Response{StatusCode: status, Header: h, Body: http.NoBody}
}
