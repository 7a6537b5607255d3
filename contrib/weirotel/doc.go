// Package weirotel turns Weir's hooks into OpenTelemetry metrics and span events.
//
// One [Observer] serves a whole process. Pass its Observe methods as hooks, and have
// it watch each memory store and Shedder. Its metrics have the names, attributes and
// buckets of metrics/prom, so the same dashboards and alerts read them.
//
// Each hook also adds an event to the span in its context, if that is being recorded:
//
//	weir.ratelimit    a decision, a delay, or a settlement
//	weir.cap          a request for a slot
//	weir.shed         an admission or a refusal, and its wait
//	weir.idempotency  how a keyed request ended, such as "replayed", or a loss
//	weir.client       an attempt, retry, hedge, hold, broken body, stop or change of target
//	weir.retry        a retry or a stop of package retry
//	weir.breaker      a change of state
//
// So the span must have begun further out: put otelhttp, or the framework's tracing,
// before Weir's wrappers. No attribute holds a key, a scope, a credential or an error's text.
package weirotel
