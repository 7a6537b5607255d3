// Package weirgin runs Weir's wrappers, or any other for net/http, as Gin middleware.
//
//	r.Use(weirgin.Wrap(middleware.LimitByIP(ratelimit.PerMinute(100))))
//	r.POST("/payments", weirgin.Wrap(once), pay)
//
// What a wrapper gives the handler, such as a deadline, an attempt or a transaction,
// is in c.Request.Context(). It is in c itself only with Engine.ContextWithFallback.
package weirgin

import (
	"cmp"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/weir/weir/internal/bridge"
)

// Wrap runs the rest of Gin's chain inside wrapper. The wrapper sees Gin's route
// as the request's Pattern, its parameters through PathValue, and the status that
// the chain sets, with or without a body. If it answers by itself, the chain is
// aborted.
//
// Middleware that writes the answer to a c.Error belongs after Wrap. From before
// it, the answer comes too late to be seen, so the wrapper takes the request for
// one that failed: it keeps its charge, and is not replayed.
//
// Wrap panics if wrapper is nil.
func Wrap(wrapper func(http.Handler) http.Handler) gin.HandlerFunc {
	b := bridge.New("weirgin.Wrap", wrapper)
	return func(c *gin.Context) {
		ch, r := &chain{c: c, status: c.Writer.Status()}, c.Request
		ch.outer.ResponseWriter = c.Writer
		ch.crossing.Prepare(r.Context(), r, cmp.Or(c.FullPath(), bridge.Unmatched))
		for _, p := range c.Params {
			ch.crossing.Request.SetPathValue(p.Key, p.Value)
		}
		defer func() {
			c.Request, c.Writer = r, ch.outer.ResponseWriter
			if !ch.unanswered {
				return
			}
			if p := recover(); p != nil && p != http.ErrAbortHandler { //nolint:errorlint // only the chain's own
				panic(p)
			}
		}()
		if b.Serve(&ch.crossing, ch, &ch.outer, r); !ch.finished {
			c.Abort()
		}
	}
}

const native = bridge.Native("gin")

// Context returns Gin's context, for a key or scope function that reads what
// earlier middleware stored. It returns nil unless r is being served under [Wrap].
// A value with a string for its key is also in r.Context().
func Context(r *http.Request) *gin.Context {
	c, _ := r.Context().Value(native).(*gin.Context)
	return c
}

// A chain is the handlers after one Wrap, for one request.
type chain struct {
	crossing bridge.Crossing
	c        *gin.Context
	outer    outerWriter
	status   int // as Gin had it before the wrapper: 200, 404 or 405

	finished   bool // the handlers have returned
	unanswered bool // they left an error for earlier middleware to answer
}

func (ch *chain) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := ch.c
	if c.Request = r; w == &ch.outer { // the wrapper does not look at the response
		c.Next()
		ch.finished = true
		return
	}
	inner, errors := &innerWriter{w: w, status: ch.status, size: notWritten}, len(c.Errors)
	c.Writer = inner
	c.Next()
	ch.finished = true
	switch {
	case inner.Written():
	case inner.chosen || inner.status != http.StatusOK:
		ch.outer.open.Store(true)
		inner.WriteHeaderNow()
	case len(c.Errors) > errors && r.Context().Err() == nil:
		// A return would be an empty 200, and any status a guess. This is
		// net/http's way to say that there is no response.
		ch.unanswered = true
		panic(http.ErrAbortHandler)
	}
}

func (ch *chain) Stored(key any) any {
	if key == native {
		return ch.c
	}
	value, _ := ch.c.Get(key)
	return value
}
