// Package weirecho runs Weir's wrappers, or any other for net/http, as middleware
// for Echo v5.
//
//	e.Use(weirecho.Wrap(middleware.LimitByIP(ratelimit.PerMinute(100))))
//	e.POST("/payments", pay, weirecho.Wrap(once))
package weirecho

import (
	"errors"
	"net/http"

	"github.com/labstack/echo/v5"

	"github.com/weir/weir/internal/bridge"
)

// Wrap runs the rest of Echo's chain inside wrapper. The wrapper sees Echo's route
// as the request's Pattern, and its parameters through PathValue.
//
// If the wrapper looks at the response, an error that the chain returns is answered
// inside it, by Echo's HTTPErrorHandler. So middleware that turns one error into
// another belongs after Wrap. The error is still returned, for loggers, and Echo
// then calls that handler again, with the response committed.
//
// Wrap panics if wrapper is nil.
func Wrap(wrapper func(http.Handler) http.Handler) echo.MiddlewareFunc {
	b := bridge.New("weirecho.Wrap", wrapper)
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			ch, r := &chain{c: c, next: next, outer: c.Response()}, c.Request()
			ch.crossing.Prepare(r.Context(), r, route(c))
			for _, p := range c.PathValues() {
				ch.crossing.Request.SetPathValue(p.Name, p.Value)
			}
			defer func() {
				c.SetRequest(r)
				if c.SetResponse(ch.outer); ch.err != nil && (ch.responded || committed(ch.outer)) {
					c.SetResponse(answered{ch.outer})
				}
			}()
			b.Serve(&ch.crossing, ch, ch.outer, r)
			return ch.err
		}
	}
}

// route is empty under Pre, where ByRoute must fail rather than give all one key.
func route(c *echo.Context) string {
	if path := c.Path(); path != "" || c.RouteInfo().Name == "" {
		return path
	}
	return bridge.Unmatched
}

const native = bridge.Native("echo")

// Context returns Echo's context, for a key or scope function that reads what
// earlier middleware stored. It returns nil unless r is being served under [Wrap].
// The stored values are also in r.Context(), under their keys.
func Context(r *http.Request) *echo.Context {
	c, _ := r.Context().Value(native).(*echo.Context)
	return c
}

// A chain is the handlers after one Wrap, for one request.
type chain struct {
	crossing bridge.Crossing
	c        *echo.Context
	next     echo.HandlerFunc
	outer    http.ResponseWriter

	err       error
	responded bool // the chain's response has begun, though a writer further out may hold it back
}

func (ch *chain) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := ch.c
	c.SetRequest(r)
	if _, own := w.(*echo.Response); own { // the wrapper does not look at the response
		c.SetResponse(w)
		ch.err = ch.next(c)
		return
	}
	inner := echo.NewResponse(w, c.Logger())
	inner.Status = http.StatusOK // as in Echo's own
	c.SetResponse(inner)
	ch.err = ch.next(c)
	// A handler that gave up with its context writes nothing, as under net/http.
	if ch.err != nil && !inner.Committed && !errors.Is(ch.err, r.Context().Err()) {
		c.SetResponse(inner)
		c.Echo().HTTPErrorHandler(c, ch.err)
	}
	ch.responded = inner.Committed
}

func (ch *chain) Stored(key any) any {
	if name, ok := key.(string); ok {
		return ch.c.Get(name)
	} else if key == native {
		return ch.c
	}
	return nil
}

func committed(w http.ResponseWriter) bool {
	response, err := echo.UnwrapResponse(w)
	return err == nil && response.Committed
}

// answered drops what an error handler adds to a response that is already whole.
type answered struct{ http.ResponseWriter }

func (answered) WriteHeader(int)               {}
func (answered) Write(p []byte) (int, error)   { return len(p), nil }
func (a answered) Unwrap() http.ResponseWriter { return a.ResponseWriter }
