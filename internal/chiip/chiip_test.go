package chiip_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/weir/weir/internal/chiip"
	_ "github.com/weir/weir/middleware"
)

// Package middleware's tests read a real address. This one must not link chi's wrappers.
func TestImportingWeirPublishesNoDebugHandlers(t *testing.T) {
	for _, path := range []string{"/debug/pprof/", "/debug/vars"} {
		if _, pattern := http.DefaultServeMux.Handler(httptest.NewRequest(http.MethodGet, path, nil)); pattern != "" {
			t.Errorf("the default mux serves %s", pattern)
		}
	}
}

type parentSecond struct {
	name *string
	context.Context
}

type ownParent struct{ context.Context }

func TestUnusualContextsGiveNoAddress(t *testing.T) {
	loop := &ownParent{}
	loop.Context = loop
	for _, ctx := range []context.Context{
		context.TODO(), loop, ownParent{}, (*ownParent)(nil), parentSecond{new(string), t.Context()},
		context.WithValue(t.Context(), ownParent{}, nil),
	} {
		if addr := new(chiip.Reader).Addr(ctx); addr.IsValid() {
			t.Errorf("address in a %T = %v, want none", ctx, addr)
		}
	}
}
