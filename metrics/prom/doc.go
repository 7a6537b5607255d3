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
// Those methods come from [metrics.Observer], which says what labels can hold.
// docs/metrics.md lists the metrics, and docs/alerts.yaml has alerting rules.
package prom
