// Package rpctest is the one table of cases for the gRPC and Connect adapters. Each
// runs it with its framework's real server and client, over loopback.
package rpctest

import (
	"context"
	"maps"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/rpc"
	"github.com/weir/weir/retryclient"
)

// The procedures. Pay and Refund take and give a string. Watch is a stream that sends
// one string, and calls the handler once the client has closed its side.
const (
	Pay    = "/test.Shop/Pay"
	Refund = "/test.Shop/Refund"
	Watch  = "/test.Shop/Watch"
)

// A Wrapper is what an interceptor is made from.
type Wrapper = func(http.Handler) http.Handler

// A Framework is the adapter under test.
type Framework struct {
	// Serve serves on ln until the test ends, with one interceptor for each stack.
	Serve func(t *testing.T, ln net.Listener, handle Handler, stacks ...[]Wrapper)
	// Dial returns a client, with the adapter's interceptor if cfg is not nil.
	Dial func(t *testing.T, addr string, cfg *retryclient.Config) (Client, error)
	// Text returns the request's string, for a key function.
	Text func(*http.Request) string
}

// A Handler answers every procedure.
type Handler func(ctx context.Context, text string) Outcome

// An Outcome is what a handler gives, or a client gets.
type Outcome struct {
	Code            rpc.Code
	Text            string // the reply, or the status's message
	Detail          string // a detail of the status
	Header, Trailer http.Header
	Err             error // the framework's own; a handler's replaces the status

	// A client reads these from RetryInfo and ErrorInfo.
	Wait          time.Duration
	Reason, Limit string
}

// Field returns a field's values from both the header and the trailer.
func (o Outcome) Field(name string) []string {
	if values := o.Header.Values(name); len(values) > 0 {
		return values
	}
	return o.Trailer.Values(name)
}

// A Client calls the procedures, with metadata given as names and values.
type Client interface {
	Call(ctx context.Context, procedure, text string, metadata ...string) Outcome
	// Watch returns once the stream has sent its string or has ended.
	Watch(ctx context.Context, metadata ...string) (finish func() Outcome)
}

// Run runs every case.
func Run(t *testing.T, f Framework) {
	cases := serverCases()
	maps.Copy(cases, clientCases())
	for name, run := range cases {
		t.Run(name, func(t *testing.T) { run(&rig{T: t, Framework: f}) })
	}
}

// A rig is one server and a client of it.
type rig struct {
	*testing.T
	Framework
	Client
	ln   *listener
	runs atomic.Int32
}

func (r *rig) serve(handle Handler, stacks ...[]Wrapper) *rig {
	r.ln = &listener{Listener: must(net.Listen("tcp", "127.0.0.1:0"))}
	r.Serve(r.T, r.ln, func(ctx context.Context, text string) Outcome {
		r.runs.Add(1)
		return handle(ctx, text)
	}, stacks...)
	r.Client = must(r.Dial(r.T, r.ln.Addr().String(), nil))
	return r
}

// another returns a rig for a second server.
func (r *rig) another() *rig { return &rig{T: r.T, Framework: r.Framework} }

func (r *rig) pay(want rpc.Code, text string, metadata ...string) Outcome {
	r.Helper()
	return r.want(want, r.Call(r.Context(), Pay, text, metadata...))
}

func (r *rig) want(code rpc.Code, got Outcome) Outcome {
	r.Helper()
	if got.Code != code {
		r.Fatalf("got %+v, want the code %d", got, code)
	}
	return got
}

func (r *rig) wantRuns(want int32) {
	r.Helper()
	if got := r.runs.Load(); got != want {
		r.Errorf("the handler ran %d times, want %d", got, want)
	}
}

// A listener can cut the connections that it has accepted.
type listener struct {
	net.Listener
	mu    sync.Mutex
	conns []net.Conn
}

func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.conns = append(l.conns, conn)
	}
	return conn, err
}

func (l *listener) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		conn.Close()
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
