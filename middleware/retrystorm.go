package middleware

import (
	"net/http"

	"github.com/weir/weir/internal/relay"
)

// StopRetryStorms keeps retries from multiplying along a chain of services.
// When a retryclient call made under the request's context has used up its
// retries, a 5xx answer to the request carries "X-Should-Retry: false", which
// retryclient and OpenAI's SDKs obey. Only the service next to the fault retries.
//
// [Deadline] and [Shed] do this too, so a server with either needs no more.
// Otherwise, pass the function itself:
//
//	r.Use(middleware.StopRetryStorms)
func StopRetryStorms(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		relay.Watch(r.Context(), next, w, r)
	})
}
