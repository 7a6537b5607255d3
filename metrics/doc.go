// Package metrics defines Weir's metrics, apart from any back end. Programs use
// them through metrics/prom or contrib/weirotel, which both embed an [Observer].
// For another system, implement [Backend].
//
// Labels hold only names that the program gave and Weir's own fixed words:
// never a key, a scope, a path or an error's text, and a host only if it is
// listed as a target. So no client can add a series.
package metrics
