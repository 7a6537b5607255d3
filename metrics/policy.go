package metrics

type policyMetrics struct {
	names  *table[string, string]
	events Family[Counter]
	whole  Family[Gauge]
}

func (m *Observer) initPolicy() {
	p := &m.policy
	p.events = m.counter("weir_policy_events_total", "Loads of a policy file, and requests that the policy itself refused.", "policy", "outcome")
	p.whole = m.gauge("weir_policy_last_load_successful", "1 if the last read of the policy file found no problem, and 0 if it did.", "policy")
	p.names = byName(func(name string) string {
		p.events.With(name, "unknown_plan")
		return name
	})
}

// ObservePolicy counts a policy.Event, given its Name and its Outcome's String.
// It does not take the event itself, so that this package links no YAML.
func (m *Observer) ObservePolicy(name, outcome string) {
	p := &m.policy
	name = p.names.get(name)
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
