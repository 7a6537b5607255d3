// Package bridge lets a framework's chain run inside a net/http wrapper. The
// wrapper is applied once, so each request finds its way back to the framework
// through its context.
package bridge

import (
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/weir/weir/internal/relay"
)

// Stream is the Proto of a request that stands for a streaming RPC. No client of
// net/http can send it.
const Stream = "RPC stream"

// A Bridge is a stack of wrappers, the first outermost, around a [Chain].
type Bridge struct{ handler http.Handler }

// New applies the wrappers. It panics, in caller's name, unless there are some.
func New(caller string, wrappers ...func(http.Handler) http.Handler) *Bridge {
	if len(wrappers) == 0 || slices.ContainsFunc(wrappers, func(w func(http.Handler) http.Handler) bool { return w == nil }) {
		panic(caller + ": a wrapper is nil or missing; pass one such as middleware.RateLimit(limiter, cfg)")
	}
	b := new(Bridge)
	b.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		x, ok := r.Context().Value(b).(*Crossing)
		if !ok {
			panic(caller + ": a wrapper replaced the request's context; derive the new one from it")
		}
		x.resume(w, r)
	})
	for _, wrap := range slices.Backward(wrappers) {
		b.handler = wrap(b.handler)
	}
	return b
}

// A Chain is what the framework has left to run for one request.
type Chain interface {
	http.Handler
	// Stored returns what the framework holds under key, or nil. The key is a
	// string or [Native].
	Stored(key any) any
}

// A Native names a framework, as the context key of its own form of the request.
type Native string

// A Crossing is one request's way through a Bridge, and its context. It is meant
// to be a field of the Chain, so that one allocation serves both.
type Crossing struct {
	context.Context // first, where package chiip looks for a parent

	// Request is what the wrappers are given.
	Request http.Request

	bridge  *Bridge
	running sync.WaitGroup
	mu      sync.Mutex // guards the rest
	chain   Chain      // nil once the request is over, when the framework may reuse it
}

// Unmatched is the route of a request that no route serves, as middleware.ByRoute spells it.
const Unmatched = "unmatched"

// Prepare makes x.Request a copy of r with this context and route. An empty route
// means that the framework has yet to choose one.
func (x *Crossing) Prepare(ctx context.Context, r *http.Request, route string) {
	x.Context, x.Request = ctx, *r.WithContext(x)
	x.Request.Pattern = route
}

// Serve gives x.Request, a copy of original, to the wrappers. If one leaves chain
// running on another goroutine, Serve waits for it.
func (b *Bridge) Serve(x *Crossing, chain Chain, w http.ResponseWriter, original *http.Request) {
	x.bridge, x.chain = b, chain
	defer x.end()
	relay.ServeCopy(b.handler, w, &x.Request, original)
}

func (x *Crossing) resume(w http.ResponseWriter, r *http.Request) {
	x.mu.Lock()
	chain := x.chain
	if chain != nil {
		x.running.Add(1)
	}
	x.mu.Unlock()
	if chain != nil {
		defer x.running.Done()
		chain.ServeHTTP(w, r)
	}
}

func (x *Crossing) end() {
	x.mu.Lock()
	x.chain = nil
	x.mu.Unlock()
	x.running.Wait()
}

// Value implements context.Context.
func (x *Crossing) Value(key any) any {
	switch k := key.(type) {
	case *Bridge:
		if k == x.bridge {
			return x
		}
	case Native, string:
		if value := x.stored(key); value != nil {
			return value
		}
	}
	return x.Context.Value(key)
}

func (x *Crossing) stored(key any) any {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.chain == nil {
		return nil
	}
	return x.chain.Stored(key)
}
