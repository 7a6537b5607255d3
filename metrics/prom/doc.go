// Package prom turns Weir's hooks and statistics into Prometheus metrics.
//
// One [Metrics] serves a whole process. Register it, pass its Observe methods
// as hooks, and have it watch each memory store and Shedder:
//
//	m := prom.New(prom.Config{})
//	prometheus.MustRegister(m)
//
//	limiter, err := ratelimit.New(ratelimit.Config{
//		Limits: []ratelimit.Limit{ratelimit.PerMinute(100)},
//		Hooks:  []ratelimit.Hook{m.ObserveLimit},
//	})
//
// Labels hold only names that the program gave and Weir's own fixed words:
// never a key, a scope, a path or an error's text, and a host only if
// [Config].Targets lists it. So no client can add a series.
//
// docs/metrics.md lists the metrics, and docs/alerts.yaml has alerting rules.
package prom
