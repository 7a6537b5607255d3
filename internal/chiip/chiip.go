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
)

// maxDepth bounds the search through a context's parents.
const maxDepth = 256

// A Reader learns chi's context key from the first context that holds it.
type Reader struct {
	key            atomic.Value
	node, contexts reflect.Type // what context.WithValue points to, and context.Context
}

// NewReader returns a Reader, which is safe for concurrent use.
func NewReader() *Reader {
	return &Reader{
		node:     reflect.TypeOf(context.WithValue(context.Background(), new(int), nil)).Elem(),
		contexts: reflect.TypeFor[context.Context](),
	}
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

// findKey walks toward the root. A context's parent is its first field, in the
// standard library and by convention; the walk ends at one that differs.
func (r *Reader) findKey(ctx context.Context) any {
	if ctx == context.Background() {
		return nil
	}
	v := reflect.ValueOf(ctx)
	for range maxDepth {
		if v = reflect.Indirect(v); v.Kind() != reflect.Struct || v.NumField() == 0 {
			return nil
		}
		if v.Type() == r.node {
			if key, value := v.Field(1).Elem(), v.Field(2).Elem(); isClientIP(key, value) {
				return reflect.NewAt(key.Type().Elem(), key.UnsafePointer()).Interface()
			}
		}
		if v = v.Field(0); v.Type() == r.contexts {
			v = v.Elem()
		} else if v.Kind() != reflect.Struct {
			return nil
		}
	}
	return nil
}

func isClientIP(key, value reflect.Value) bool {
	return value.Kind() == reflect.Struct && value.Type() == reflect.TypeFor[netip.Addr]() &&
		key.Kind() == reflect.Pointer && key.Type().Elem().PkgPath() == "github.com/go-chi/chi/v5/middleware"
}
