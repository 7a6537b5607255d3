package rpc

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/bridge"
	"github.com/weir/weir/internal/reqstate"
)

// A Call is one RPC on a server, as its framework has it. One that is not a [Unary] is a stream.
type Call interface {
	// Run calls the handler. If recorded is set, Unary.Result will be asked for next.
	Run(ctx context.Context, recorded bool) (Code, error)
	// Answer ends the call with r, in place of anything that the handler gave, and
	// returns the framework's error for it.
	Answer(r *Result) error
}

// A Unary is a Call with one request and one reply.
type Unary interface {
	Call
	// Message returns the request.
	Message() any
	// Result returns what the handler gave, with the reply not yet encoded.
	Result() (r Result, reply any)
	// Encode gives equal messages the same bytes.
	Encode(message any) (Message, error)
}

// Incoming is what the wrappers are told of a Call.
type Incoming struct {
	// ID tells the call from another of its procedure that is served under its context,
	// where the framework allows that. It must be comparable.
	ID                            any
	Method, Procedure, Peer, Host string
	Header                        http.Header
	// Timed says that the context's deadline is the one that the client asked for.
	Timed bool
}

// An Exchange is one Call's way through one interceptor. It is meant to be a field
// of the Call, so that one allocation serves both.
type Exchange struct {
	crossing bridge.Crossing
	url      url.URL
	body     body
	response response
	call     Call
	id       any

	ran, recorded bool
	err           error // the handler's
	refusal       int   // the status of the refusal that is the answer, or zero

	// While the handler runs, an interceptor further in may use these, on any goroutine.
	mu      sync.Mutex
	outside http.Header // what the wrappers have set so far; nil at any other time
	inner   *ending
}

const native = bridge.Native("rpc")

// An ending is what an interceptor tells the one around it.
type ending struct {
	fields  http.Header
	err     error
	refusal int
}

// Serve takes call through b's wrappers. It returns the fields to send as metadata,
// and the error that ends the call.
func (x *Exchange) Serve(ctx context.Context, b *bridge.Bridge, call Call, in Incoming) (http.Header, error) {
	x.call, x.id, x.url.Path = call, in.ID, in.Procedure
	r := http.Request{
		Method: in.Method, URL: &x.url, Proto: "HTTP/2.0", ProtoMajor: 2, Header: in.Header, Body: &x.body,
		Host: in.Host, RemoteAddr: in.Peer, RequestURI: in.Procedure, Pattern: in.Procedure,
	}
	if x.body.call, _ = call.(Unary); x.body.call == nil {
		r.Proto, r.Body = bridge.Stream, http.NoBody
	}
	outer, _ := ctx.Value(native).(*Exchange)
	if outer != nil && outer.id == x.id && outer.url.Path == in.Procedure {
		x.response.header = outer.lend()
	}
	nested := x.response.header != nil
	if in.Timed && !nested && x.body.call != nil { // it must not stop a payment half way
		deadline, _ := ctx.Deadline()
		ctx = reqstate.WithShortenedDeadline(ctx, reqstate.ShortenedDeadline{Client: deadline})
	}

	x.crossing.Prepare(ctx, &r, in.Procedure)
	b.Serve(&x.crossing, x, &x.response, &x.crossing.Request)

	fields, err := x.end()
	if nested {
		outer.report(&ending{fields, err, x.refusal})
		return nil, err
	}
	if fields.Get(shouldRetry) == "false" {
		fields.Set(Pushback, "-1")
	} else if x.refusal != 0 {
		if wait, ok := headers.ParseRetryAfter(fields, time.Now()); ok {
			fields.Set(Pushback, strconv.FormatInt(min(wait.Milliseconds(), 1<<31-1), 10))
		}
	}
	return fields, err
}

// end lets the handler's result stand, unless a wrapper has answered in its place.
func (x *Exchange) end() (fields http.Header, err error) {
	w := &x.response
	switch marked := w.header[codeField] != nil; {
	case x.ran && (marked || w.status == 0):
		if err = x.err; x.recorded {
			delete(w.header, cookieField) // the handler has sent them itself
		}
	case marked:
		err = x.call.Answer(decode(w.header, w.body))
	case x.body.err != nil:
		err = x.call.Answer(&Result{Code: Internal, Message: x.body.err.Error()})
	default:
		x.refusal = cmp.Or(w.status, http.StatusInternalServerError)
		err = x.call.Answer(decodeRefusal(x.refusal, w.header, w.body))
	}
	maps.DeleteFunc(w.header, func(name string, _ []string) bool { return !isMetadata(name) })
	return w.header, err
}

// ServeHTTP runs the handler, and tells the wrappers what it gave.
func (x *Exchange) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, h, watched := r.Context(), w.Header(), w != &x.response
	if watched && x.body.call != nil {
		_, x.recorded = idempotency.AttemptFrom(ctx)
	}
	x.open(h)
	code, err := x.call.Run(ctx, x.recorded)
	x.ran, x.err = true, err
	status := x.close(h, code)
	// One that gave up with its context writes nothing, as under net/http.
	if !watched || (code == Canceled || code == DeadlineExceeded) && ctx.Err() != nil {
		return
	}
	var body []byte
	if h.Set(codeField, strconv.Itoa(int(code))); x.recorded {
		result, reply := x.body.call.Result()
		if code == OK {
			if encoded, err := x.body.call.Encode(reply); err == nil { // the call has run, so it is kept in any case
				result.Reply = encoded
			}
		}
		body = result.encode(h)
	}
	w.WriteHeader(status)
	_, _ = w.Write(body) // it goes no further than x.response
}

func (x *Exchange) open(h http.Header) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.outside = h
}

// close adds what an inner interceptor said to h, and returns the call's status. Only
// that interceptor's own refusal may say that nothing ran: an error that the handler
// passes on from a call of its own looks the same in every other way.
func (x *Exchange) close(h http.Header, code Code) (status int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.outside = nil; x.inner != nil {
		maps.Copy(h, x.inner.fields)
		if x.inner.refusal != 0 && errors.Is(x.err, x.inner.err) {
			x.refusal = x.inner.refusal
			return x.refusal
		}
		delete(h, headers.NotProcessed)
		delete(h, "Retry-After")
	}
	if code != OK {
		h.Set(headers.NotProcessed, "false")
	}
	return code.status()
}

// lend returns the fields that an inner interceptor starts from, or nil if it is too late.
func (x *Exchange) lend() http.Header {
	x.mu.Lock()
	defer x.mu.Unlock()
	return maps.Clone(x.outside)
}

func (x *Exchange) report(e *ending) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.inner != nil { // something between the two has tried before
		e.refusal = 0
	}
	x.inner = e
}

// Stored implements bridge.Chain.
func (x *Exchange) Stored(key any) any {
	if key == native {
		return x
	}
	return nil
}

// RequestMessage returns the message of the unary call that r stands for, or nil.
func RequestMessage(r *http.Request) any {
	if x, ok := r.Context().Value(native).(*Exchange); ok && x.body.call != nil {
		return x.body.call.Message()
	}
	return nil
}
