// Package bridge lets a framework's chain run inside a net/http wrapper. The
// wrapper is applied once, so each request finds its way back to the framework
// through its context.
package bridge

import (
	"cmp"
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

// Native is the context key of the framework's own form of the request.
type Native struct{}

// A Crossing is one request's way through a Bridge, and its context. It is meant
// to be a field of the Chain, so that one allocation serves both.
type Crossing struct {
	// Request is what the wrappers are given.
	Request http.Request

	context.Context
	bridge  *Bridge
	running sync.Mutex // held while the chain runs
	mu      sync.Mutex // held to read chain from elsewhere
	chain   Chain      // nil once the request is over, when the framework may reuse it
}

// Prepare makes x.Request a copy of r with this route. Empty means that none matched.
func (x *Crossing) Prepare(ctx context.Context, r *http.Request, route string) {
	x.Context, x.Request = ctx, *r.WithContext(x)
	x.Request.Pattern = cmp.Or(route, "unmatched") // as middleware.ByRoute spells it
}

// Serve gives x.Request, a copy of original, to the wrappers. If one leaves chain
// running on another goroutine, Serve waits for it.
func (b *Bridge) Serve(x *Crossing, chain Chain, w http.ResponseWriter, original *http.Request) {
	x.bridge, x.chain = b, chain
	defer x.end()
	relay.ServeCopy(b.handler, w, &x.Request, original)
}

func (x *Crossing) resume(w http.ResponseWriter, r *http.Request) {
	x.running.Lock()
	defer x.running.Unlock()
	if x.chain != nil {
		x.chain.ServeHTTP(w, r)
	}
}

func (x *Crossing) end() {
	x.running.Lock()
	defer x.running.Unlock()
	x.mu.Lock()
	defer x.mu.Unlock()
	x.chain = nil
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
