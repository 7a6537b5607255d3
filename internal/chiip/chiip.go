// Package chiip reads the client address that chi's ClientIPFrom wrappers put
// in a context.
//
// chi's own getter is out of reach: its package imports net/http/pprof and
// expvar, which would publish /debug/pprof and /debug/vars on the
// http.DefaultServeMux of every program that uses Weir. So the getter's key is
// found by reflection, once, and from then on the read is a plain ctx.Value.
package chiip

import (
	"context"
	"net/http"
	"net/netip"
	"reflect"
	"sync/atomic"
)

// maxDepth bounds the search through a context's parents.
const maxDepth = 256

// What context.WithValue makes, and where it keeps its arguments, as a sample shows.
var withValue, keyField, valueField = func() (node reflect.Type, key, value int) {
	sample := reflect.Indirect(reflect.ValueOf(context.WithValue(context.Background(), new(int), "")))
	for i := range sample.NumField() {
		switch field := sample.Field(i); {
		case field.Kind() != reflect.Interface:
		case field.Elem().Kind() == reflect.Pointer:
			key = i
		case field.Elem().Kind() == reflect.String:
			value = i
		}
	}
	return sample.Type(), key, value
}()

var serversKey = reflect.ValueOf(http.LocalAddrContextKey)

// A Reader learns chi's context key from the first context that holds it. The zero
// value is ready, and safe for concurrent use.
type Reader struct{ key atomic.Value }

// Addr returns the address that chi resolved, or the zero Addr.
func (r *Reader) Addr(ctx context.Context) netip.Addr {
	key := r.key.Load()
	if key == nil {
		if key = findKey(ctx); key == nil {
			return netip.Addr{}
		}
		r.key.Store(key)
	}
	addr, _ := ctx.Value(key).(netip.Addr)
	return addr
}

// findKey follows each context's first field, which is its parent in the standard
// library and by convention. No wrapper comes before the server's own values.
func findKey(ctx context.Context) any {
	v := reflect.ValueOf(ctx)
	for range maxDepth {
		if v.Kind() == reflect.Pointer {
			v = v.Elem()
		}
		if v.Kind() != reflect.Struct || v.NumField() == 0 {
			return nil
		}
		if v.Type() == withValue {
			switch key := v.Field(keyField).Elem(); {
			case key.Kind() != reflect.Pointer:
			case key.UnsafePointer() == serversKey.UnsafePointer():
				return nil
			case isChis(key, v.Field(valueField).Elem()):
				// The same pointer, of the same type, only to be compared. Nothing is read through it.
				return reflect.NewAt(key.Type().Elem(), key.UnsafePointer()).Interface()
			}
		}
		if v = v.Field(0); v.Kind() == reflect.Interface {
			v = v.Elem()
		}
	}
	return nil
}

// isChis reports whether value is an address, under a key of chi's.
func isChis(key, value reflect.Value) bool {
	return value.Kind() == reflect.Struct && value.Type() == reflect.TypeFor[netip.Addr]() &&
		key.Type().Elem().PkgPath() == "github.com/go-chi/chi/v5/middleware"
}
