package metrics

import (
	"context"
	"net/http"
	"slices"

	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/breaker"
	"github.com/weir/weir/retryclient/retry"
)

type clientMetrics struct {
	names           *table[string, string]
	attempts, stops Family[Counter]
	steps           map[retryclient.Kind]Family[Counter] // those with no label but the target
	latency, held   Family[Histogram]

	breakers Family[Gauge]
	changes  Family[Counter]
}

func (m *Observer) initClient() {
	c := &m.client
	c.attempts = m.counter("weir_client_attempts_total", "Attempts that retryclient made, by their result.", "target", "result")
	c.stops = m.counter("weir_client_stops_total", "Calls that gave up on a target, or skipped it.", "target", "reason")
	c.steps = map[retryclient.Kind]Family[Counter]{
		retryclient.KindRetry:      m.counter("weir_client_retries_total", "Retries that retryclient began to wait for.", "target"),
		retryclient.KindHedge:      m.counter("weir_client_hedges_total", "Second attempts that started beside a slow one.", "target"),
		retryclient.KindBrokenBody: m.counter("weir_client_broken_bodies_total", "Response bodies that ended in an error.", "target"),
		retryclient.KindResume:     m.counter("weir_client_resumes_total", "Requests for the rest of a broken body.", "target"),
		retryclient.KindFailOver:   m.counter("weir_client_failovers_total", "Calls that moved on to this target.", "target"),
		retryclient.KindLastResort: m.counter("weir_client_last_resorts_total", "Calls that LastResort answered.", "target"),
	}
	c.latency = m.histogram("weir_client_attempt_duration_seconds", "Time that attempts took, up to the response's headers.", waitBuckets(), "target")
	c.held = m.histogram("weir_client_hold_seconds", "Time that attempts were held for quota or a slot, of those that were.", waitBuckets(), "target")
	c.names = byName(func(name string) string {
		c.steps[retryclient.KindRetry].With(name)
		c.stops.With(name, retryclient.ReasonBudgetSpent.String())
		return name
	})

	c.breakers = m.gauge("weir_breakers", "Breakers that are open or half-open. The rest are closed.", "target", "kind", "state")
	c.changes = m.counter("weir_breaker_changes_total", "Changes of breakers, by the new state.", "target", "kind", "state")
}

func (m *Observer) ifListed(name string) string {
	if slices.Contains(m.listed, name) {
		return validLabel(name)
	}
	return other
}

// ObserveClient is a [retryclient.Hook].
func (m *Observer) ObserveClient(_ context.Context, e retryclient.Event) {
	c, target := &m.client, e.Target
	if target == "" {
		target = m.ifListed(e.Host)
	}
	target = c.names.get(target)
	switch e.Kind {
	case retryclient.KindAttempt:
		c.attempts.With(target, resultOf(e.Status)).Inc()
		c.latency.With(target).Observe(e.Duration.Seconds())
	case retryclient.KindHold:
		c.held.With(target).Observe(e.Duration.Seconds())
	case retryclient.KindStop:
		c.stops.With(target, e.Reason.String()).Inc()
	default:
		if steps, ok := c.steps[e.Kind]; ok {
			steps.With(target).Inc()
		}
	}
}

// ObserveRetry returns a [retry.Hook] that counts retries and stops as
// [Observer.ObserveClient] does, with name as the target.
func (m *Observer) ObserveRetry(name string) retry.Hook {
	c := &m.client
	name = c.names.get(name)
	return func(_ context.Context, e retry.Event) {
		if e.Reason == "" {
			c.steps[retryclient.KindRetry].With(name).Inc()
		} else {
			c.stops.With(name, e.Reason.String()).Inc()
		}
	}
}

// resultOf has few values, since the other side chooses the status.
func resultOf(status int) string {
	switch {
	case status == 0:
		return "error"
	case status == http.StatusTooManyRequests:
		return "429"
	case status < 100 || status > 599:
		return other
	}
	return [...]string{"1xx", "2xx", "3xx", "4xx", "5xx"}[status/100-1]
}

// ObserveBreaker is a [breaker.Hook].
func (m *Observer) ObserveBreaker(_ context.Context, e breaker.Event) {
	c, target, kind := &m.client, m.ifListed(e.Name), "target"
	if e.IsProvider {
		kind = "provider"
	}
	c.changes.With(target, kind, e.To.String()).Inc()
	// Events can arrive out of order, which sums survive and setting a state would not.
	if e.From != breaker.Closed {
		c.breakers.With(target, kind, e.From.String()).Dec()
	}
	if e.To != breaker.Closed {
		c.breakers.With(target, kind, e.To.String()).Inc()
	}
}
