package middleware

import (
	"cmp"
	"errors"
	"net/http"
	"path"
	"strings"

	"github.com/go-chi/chi/v5"
)

// unmatchedRoute is the key of every request that no route serves.
const unmatchedRoute = "unmatched"

// ByRoute keys a request by its route's pattern, such as "/users/{id}", with no
// method. Requests that match no route share the key "unmatched".
//
// Under chi it works at any depth; put it after wrappers that rewrite the path.
// Under [http.ServeMux] it works around a route's handler. Around a whole
// ServeMux no route is known yet, so use [ByRouteIn] there.
func ByRoute() KeyFunc {
	return func(r *http.Request) (string, error) {
		rctx := chi.RouteContext(r.Context())
		switch {
		case rctx != nil && !servedByMountedMux(r, rctx):
			return chiRoute(r, rctx), nil
		case r.Pattern != "":
			return serveMuxRoute(r.Pattern), nil
		}
		return "", errors.New("middleware: ByRoute ran before any router; around an http.ServeMux use ByRouteIn(mux)")
	}
}

// ByRouteIn is [ByRoute] for a wrapper around the whole of mux.
func ByRouteIn(mux *http.ServeMux) KeyFunc {
	if mux == nil {
		panic("middleware: ByRouteIn's mux is nil; pass the http.ServeMux that the wrapper surrounds, or use ByRoute")
	}
	return func(r *http.Request) (string, error) {
		if r.Method == http.MethodConnect { // on a redirect, ServeMux gives the client's own path as the pattern
			return unmatchedRoute, nil
		}
		_, pattern := mux.Handler(r)
		return cmp.Or(serveMuxRoute(pattern), unmatchedRoute), nil
	}
}

// serveMuxRoute drops the method from "[METHOD ][HOST]/[PATH]".
func serveMuxRoute(pattern string) string {
	if i := strings.IndexAny(pattern, " \t"); i >= 0 {
		return strings.TrimLeft(pattern[i:], " \t")
	}
	return pattern
}

// servedByMountedMux reports whether a ServeMux under chi has set the pattern since chi did.
func servedByMountedMux(r *http.Request, rctx *chi.Context) bool {
	return len(rctx.RoutePatterns) > 0 && r.Pattern != "" && r.Pattern != rctx.RoutePattern()
}

func chiRoute(r *http.Request, rctx *chi.Context) string {
	depth := len(rctx.RoutePatterns)
	if rctx.Routes == nil || depth > 0 && !strings.HasSuffix(rctx.RoutePatterns[depth-1], "*") {
		return cmp.Or(rctx.RoutePattern(), unmatchedRoute)
	}
	// Routing has not finished, so ask the root where the request will end up.
	target := cmp.Or(r.URL.RawPath, r.URL.Path, "/")
	if depth == 0 {
		target = cmp.Or(rctx.RoutePath, target)
	}
	methods := []string{cmp.Or(rctx.RouteMethod, r.Method)}
	if methods[0] == http.MethodHead { // chi's GetHead sends it to the GET route
		methods = append(methods, http.MethodGet)
	}
	for _, p := range []string{target, path.Clean(target)} { // as StripSlashes and CleanPath would
		for _, method := range methods {
			if pattern := rctx.Routes.Find(chi.NewRouteContext(), method, p); pattern != "" {
				return cmp.Or(strings.TrimRight(pattern, "/"), "/") // as RoutePattern spells it
			}
		}
	}
	return unmatchedRoute
}
