package metrics

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/weir/weir/ratelimit"
)

// requestEnds are the outcomes of which each request has one.
func requestEnds() [4]ratelimit.Outcome {
	return [...]ratelimit.Outcome{ratelimit.OutcomeAllowed, ratelimit.OutcomeRefused, ratelimit.OutcomeError, ratelimit.OutcomeSpared}
}

// decisions counts the requests of one limiter or cap, by outcome, shadow and degraded.
type decisions [4][2][2]func() Counter

func (d *decisions) init(f Family[Counter], name string) {
	for i, outcome := range requestEnds() {
		for _, degraded := range []bool{false, true} {
			for _, shadow := range []bool{false, true} {
				series := onUse(f, name, outcome.String(), strconv.FormatBool(shadow), strconv.FormatBool(degraded))
				if d[i][bit(shadow)][bit(degraded)] = series; !shadow && outcome != ratelimit.OutcomeSpared {
					series()
				}
			}
		}
	}
}

// count reports whether outcome ends a request, and counts it if so.
func (d *decisions) count(outcome ratelimit.Outcome, shadow, degraded bool) bool {
	ends := requestEnds()
	i := slices.Index(ends[:], outcome)
	if i >= 0 {
		d[i][bit(shadow)][bit(degraded)]().Inc()
	}
	return i >= 0
}

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}

// maxLimits bounds one limiter's labels, since LimitsFor can give each key a limit of its own.
const maxLimits = 100

type limitSeries struct {
	name      string
	decisions decisions
	refusals  *table[ratelimit.Limit, *refusalSeries]
	latest    atomic.Pointer[refusalSeries] // a flood is all one limit, which is slow to hash
	delays    func() Counter
	store     storeSeries
	shares    Family[Counter]
}

// refusalSeries counts the refusals of one limit, by locked_out and shadow.
type refusalSeries struct {
	limit  ratelimit.Limit // zero for "other"
	counts [2][2]func() Counter
}

// refuser returns what refused, under the name that the client is told.
func refuser(e *ratelimit.Event) ratelimit.Limit {
	switch {
	case e.Blocked:
		return ratelimit.Limit{Name: "blocked"}
	case e.Limit.Period == 0: // none could be consulted
		return ratelimit.Limit{Name: "unavailable"}
	}
	return e.Limit
}

func (m *Observer) initLimits() {
	decided := m.counter("weir_ratelimit_decisions_total", "Requests that a rate limiter decided.", "limiter", "outcome", "shadow", "degraded")
	refused := m.counter("weir_limit_refusals_total", "Requests that a rate limiter refused, by the limit that did.", "limiter", "limit", "locked_out", "shadow")
	delays := m.counter("weir_ratelimit_delays_total", "Times that a waiting request was told to wait on.", "limiter")
	shares := m.counter("weir_ratelimit_shares_total", "Times that a key reached a share of its quota.", "limiter", "percent")
	m.limits = byName(func(name string) *limitSeries {
		s := &limitSeries{name: name, delays: onUse(delays, name), store: m.store.of("ratelimit", name), shares: shares}
		s.decisions.init(decided, name)
		s.refusals = newTable(maxLimits, ratelimit.Limit.Label, func(key ratelimit.Limit, limit string) *refusalSeries {
			r := &refusalSeries{limit: key}
			for i, locked := range []string{"false", "true"} {
				r.counts[i] = [...]func() Counter{onUse(refused, name, limit, locked, "false"), onUse(refused, name, limit, locked, "true")}
			}
			return r
		})
		return s
	})
}

// ObserveLimit is a [ratelimit.Hook].
func (m *Observer) ObserveLimit(_ context.Context, e ratelimit.Event) {
	s := m.limits.get(e.Name)
	s.decisions.count(e.Outcome, e.Shadow, e.Degraded)
	switch e.Outcome {
	case ratelimit.OutcomeRefused:
		series := s.latest.Load()
		if limit := refuser(&e); series == nil || series.limit != limit {
			series = s.refusals.get(limit)
			s.latest.Store(series)
		}
		series.counts[bit(e.Locked)][bit(e.Shadow)]().Inc()
	case ratelimit.OutcomeDelayed:
		s.delays().Inc()
	}
	if e.StoreTime > 0 || e.StoreErr != nil { // a store in memory is not timed
		s.store.observe(e.StoreTime, e.StoreErr)
	}
}

// ObserveShare is for ratelimit.Config.OnShare, or to be called from it. It leaves the key out.
func (m *Observer) ObserveShare(_ context.Context, e ratelimit.ShareEvent) {
	s := m.limits.get(e.Name)
	s.shares.With(s.name, strconv.Itoa(e.Percent)).Inc()
}

type capSeries struct {
	decisions decisions
	held      Gauge
	wait      func() Histogram
	lapses    Counter
	store     storeSeries
}

func (m *Observer) initCaps() {
	decided := m.counter("weir_cap_decisions_total", "Requests that a concurrency cap decided.", "cap", "outcome", "shadow", "degraded")
	held := m.gauge("weir_cap_slots", "Slots that this process holds.", "cap")
	wait := m.histogram("weir_cap_wait_seconds", "Time that requests waited for a slot, of those that waited.", waitBuckets(), "cap")
	lapses := m.counter("weir_cap_lapses_total", "Slots in use that the store no longer had.", "cap")
	m.caps = byName(func(name string) *capSeries {
		s := &capSeries{held: held.With(name), wait: onUse(wait, name), lapses: lapses.With(name), store: m.store.of("cap", name)}
		s.decisions.init(decided, name)
		return s
	})
}

// ObserveCap is a [ratelimit.CapHook].
func (m *Observer) ObserveCap(_ context.Context, e ratelimit.CapEvent) {
	s := m.caps.get(e.Name)
	if s.decisions.count(e.Outcome, e.Shadow, e.Degraded) && e.Waited > 0 {
		s.wait().Observe(e.Waited.Seconds())
	}
	switch e.Outcome {
	case ratelimit.OutcomeAllowed:
		s.held.Inc()
	case ratelimit.OutcomeReleased:
		s.held.Dec()
	case ratelimit.OutcomeLapsed:
		s.lapses.Inc()
	}
	if e.StoreTime > 0 || e.StoreErr != nil {
		s.store.observe(e.StoreTime, e.StoreErr)
	}
}
