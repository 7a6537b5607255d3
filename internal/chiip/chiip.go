// Package chiip reads the client address that chi's ClientIPFrom wrappers put
// in a context.
//
// chi's own getter is out of reach: its package imports net/http/pprof and
// expvar, which would publish /debug/pprof and /debug/vars on the
// http.DefaultServeMux of every program that uses Weir.
package chiip

import (
	"context"
	"net/netip"
	"reflect"
	"sync/atomic"
	"unsafe"
)

// maxDepth bounds the search through a context's parents.
const maxDepth = 256

// valueContext has the layout of what context.WithValue points to.
type valueContext struct {
	parent     context.Context
	key, value any
}

// A Reader learns chi's context key from the first context that holds it. Until
// then it walks each context toward its root, so the walk has to be cheap.
type Reader struct {
	key atomic.Value

	// The kinds of context that a server makes, or nil for one whose layout is
	// not the expected one. Any other kind is read through reflection.
	withValue, withCancel, background unsafe.Pointer
}

// words returns the two words of an interface: what kind of value, and where it is.
func words(ctx context.Context) (kind, data unsafe.Pointer) {
	w := (*[2]unsafe.Pointer)(unsafe.Pointer(&ctx))
	return w[0], w[1]
}

// NewReader returns a Reader, which is safe for concurrent use.
func NewReader() *Reader {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	parent, field := reflect.TypeFor[context.Context](), reflect.TypeFor[any]()
	background, _ := words(context.Background())
	return &Reader{
		background: background,
		withValue:  startingWith(context.WithValue(ctx, new(int), nil), parent, field, field),
		withCancel: startingWith(ctx, parent),
	}
}

// startingWith returns ctx's kind if it points to a struct that starts with these fields.
func startingWith(ctx context.Context, fields ...reflect.Type) unsafe.Pointer {
	t := reflect.TypeOf(ctx)
	if t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct || t.Elem().NumField() < len(fields) {
		return nil
	}
	for i, want := range fields {
		if t.Elem().Field(i).Type != want {
			return nil
		}
	}
	kind, _ := words(ctx)
	return kind
}

// Addr returns the address that chi resolved, or the zero Addr.
func (r *Reader) Addr(ctx context.Context) netip.Addr {
	key := r.key.Load()
	if key == nil {
		if key = r.findKey(ctx); key == nil {
			return netip.Addr{}
		}
		r.key.Store(key)
	}
	addr, _ := ctx.Value(key).(netip.Addr)
	return addr
}

func (r *Reader) findKey(ctx context.Context) any {
	for range maxDepth {
		switch kind, data := words(ctx); kind {
		case nil, r.background:
			return nil
		case r.withCancel:
			ctx = *(*context.Context)(data)
		case r.withValue:
			node := (*valueContext)(data)
			if _, ok := node.value.(netip.Addr); ok && isChis(node.key) {
				return node.key
			}
			ctx = node.parent
		default:
			ctx = parentOf(reflect.ValueOf(ctx))
		}
	}
	return nil
}

// parentOf returns a context's first field, which is its parent in the standard
// library and by convention. It returns nil if that is no context.
func parentOf(v reflect.Value) context.Context {
	if v.Kind() == reflect.Struct { // only a copy has an address
		original := v
		v = reflect.New(v.Type())
		v.Elem().Set(original)
	}
	for v = reflect.Indirect(v); v.Kind() == reflect.Struct && v.NumField() > 0; {
		if v = v.Field(0); v.Type() == reflect.TypeFor[context.Context]() {
			return *(*context.Context)(v.Addr().UnsafePointer())
		}
	}
	return nil
}

func isChis(key any) bool {
	t := reflect.TypeOf(key)
	return t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "github.com/go-chi/chi/v5/middleware"
}
