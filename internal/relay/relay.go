// Package relay is the one way in which a wrapper hands a request on with a
// context or a ResponseWriter of its own, so that neither side can tell.
package relay

import (
	"context"
	"net/http"
)

// Serve calls next with ctx as the request's context.
func Serve(ctx context.Context, next http.Handler, w http.ResponseWriter, r *http.Request) {
	if ctx == r.Context() {
		next.ServeHTTP(w, r)
		return
	}
	ServeCopy(next, w, r.WithContext(ctx), r)
}

// ServeCopy calls next with a copy of the original request, and then does what the
// copy would have hidden: it passes the route that ServeMux matched back out, and
// removes uploaded files, which the server does for its own request only.
func ServeCopy(next http.Handler, w http.ResponseWriter, copied, original *http.Request) {
	defer func() {
		if copied.Pattern != original.Pattern {
			original.Pattern = copied.Pattern
		}
		if form := copied.MultipartForm; form != nil && form != original.MultipartForm {
			_ = form.RemoveAll() // the handler may have moved them
		}
	}()
	next.ServeHTTP(w, copied)
}
