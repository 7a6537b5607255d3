package metrics

import (
	"context"
	"strconv"

	"github.com/weir/weir/ratelimit"
)

// decisions counts the requests of limiters, or of caps.
type decisions struct{ Family[Counter] }

func (d decisions) create(name string) {
	for _, outcome := range []ratelimit.Outcome{ratelimit.OutcomeAllowed, ratelimit.OutcomeRefused, ratelimit.OutcomeError} {
		d.With(name, outcome.String(), "false", "false")
		d.With(name, outcome.String(), "false", "true")
	}
}

// count reports whether outcome ends a request, and counts it if so.
func (d decisions) count(name string, outcome ratelimit.Outcome, shadow, degraded bool) bool {
	if outcome != ratelimit.OutcomeAllowed && outcome != ratelimit.OutcomeRefused && outcome != ratelimit.OutcomeError {
		return false
	}
	d.With(name, outcome.String(), strconv.FormatBool(shadow), strconv.FormatBool(degraded)).Inc()
	return true
}

type limitMetrics struct {
	names     names
	decisions decisions
	delays    Family[Counter]
}

func (m *Observer) initLimits() {
	l := &m.limits
	l.decisions.Family = m.counter("weir_ratelimit_decisions_total", "Requests that a rate limiter decided.",
		"limiter", "outcome", "shadow", "degraded")
	l.delays = m.counter("weir_ratelimit_delays_total", "Times that a waiting request was told to wait on.", "limiter")
	l.names.create = func(name string) {
		l.decisions.create(name)
		m.store.errors.With("ratelimit", name)
	}
}

// ObserveLimit is a [ratelimit.Hook].
func (m *Observer) ObserveLimit(_ context.Context, e ratelimit.Event) {
	l := &m.limits
	name := l.names.label(e.Name)
	l.decisions.count(name, e.Outcome, e.Shadow, e.Degraded)
	if e.Outcome == ratelimit.OutcomeDelayed {
		l.delays.With(name).Inc()
	}
	if e.StoreCalled {
		m.store.observe("ratelimit", name, e.StoreTime, e.StoreErr)
	}
}

type capMetrics struct {
	names     names
	decisions decisions
	held      Family[Gauge]
	wait      Family[Histogram]
	lapses    Family[Counter]
}

func (m *Observer) initCaps() {
	c := &m.caps
	c.decisions.Family = m.counter("weir_cap_decisions_total", "Requests that a concurrency cap decided.",
		"cap", "outcome", "shadow", "degraded")
	c.held = m.gauge("weir_cap_slots", "Slots that this process holds.", "cap")
	c.wait = m.histogram("weir_cap_wait_seconds", "Time that requests waited for a slot, of those that waited.", waitBuckets(), "cap")
	c.lapses = m.counter("weir_cap_lapses_total", "Slots in use that the store no longer had.", "cap")
	c.names.create = func(name string) {
		c.decisions.create(name)
		c.lapses.With(name)
		m.store.errors.With("cap", name)
	}
}

// ObserveCap is a [ratelimit.CapHook].
func (m *Observer) ObserveCap(_ context.Context, e ratelimit.CapEvent) {
	c := &m.caps
	name := c.names.label(e.Name)
	if c.decisions.count(name, e.Outcome, e.Shadow, e.Degraded) && e.Waited > 0 {
		c.wait.With(name).Observe(e.Waited.Seconds())
	}
	switch e.Outcome {
	case ratelimit.OutcomeAllowed:
		c.held.With(name).Inc()
	case ratelimit.OutcomeReleased:
		c.held.With(name).Dec()
	case ratelimit.OutcomeLapsed:
		c.lapses.With(name).Inc()
	}
	if e.StoreCalled {
		m.store.observe("cap", name, e.StoreTime, e.StoreErr)
	}
}

type policyMetrics struct {
	names  names
	events Family[Counter]
	whole  Family[Gauge]
}

func (m *Observer) initPolicy() {
	p := &m.policy
	p.events = m.counter("weir_policy_events_total", "Loads of a policy file, and requests that the policy itself refused.", "policy", "outcome")
	p.whole = m.gauge("weir_policy_last_load_successful", "1 if the last read of the policy file found no problem, and 0 if it did.", "policy")
	p.names.create = func(name string) { p.events.With(name, "unknown_plan") }
}

// ObservePolicy counts a policy.Event, given its Name and its Outcome's String.
// It does not take the event itself, so that this package links no YAML.
func (m *Observer) ObservePolicy(name, outcome string) {
	p := &m.policy
	name = p.names.label(name)
	switch outcome {
	case "loaded":
		p.whole.With(name).Set(1)
	case "partly_loaded", "not_loaded":
		p.whole.With(name).Set(0)
	case "killed", "unknown_plan":
	default:
		outcome = other
	}
	p.events.With(name, outcome).Inc()
}
