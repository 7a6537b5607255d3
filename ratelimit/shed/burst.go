package shed

import "time"

// A burst is a spell in which demand is over a limit that was at rest. It is
// over too soon for the tuner to find the knee, so what one burst shows is kept
// for the next:
//
//	none     ─▶ open     demand meets the limit
//	open     ─▶ none     demand has fallen back: so does the limit, to where it was
//	open     ─▶ lasting  it has gone on too long to be a burst, or a trial has failed
//	lasting  ─▶ none     demand has fallen back
//
// After a burst that had refusals, the limit rests higher, and the next burst is
// a trial of that. The tuner sits a trial out, for as long as requests are no
// slower than they were under the lower limit. It also sits out the ebb of any
// burst, when a cut would only hold up the traffic that comes after.
type burst struct {
	open, lasting    bool
	trial            bool
	began, blockedAt time.Duration // blockedAt is the last arrival over the tuner's limit
	from             int           // the limit when it began
	demand, refused  int           // demand is the most in flight, had none waited or been refused
	ebb              int           // by how many the departures of late are more than twice the arrivals
	ebbFrom          time.Duration // when that count last left zero
	seen             window
}

// A reserve is what bursts have shown.
type reserve struct {
	limit     int     // zero for none
	latency   float64 // seconds, before the limit was raised
	usedAt    time.Duration
	nextTrial time.Duration // after one that failed
}

const (
	maxBurst      = 5 * time.Second
	reserveGrowth = 4   // from one burst to the next
	trialSlowdown = 1.5 // fails a trial
	trialPause    = 30 * time.Minute
	reserveKept   = 25 * time.Hour // so that a daily burst finds it
)

// current returns the limit in force.
func (t *tuner) current() int {
	if t.burst.lasting || t.saturated {
		return t.limit
	}
	return max(t.limit, t.reserve.limit)
}

// burstArrival notes an arrival.
func (t *tuner) burstArrival(now time.Duration, inFlight, queued int) {
	b := &t.burst
	if b.ebb = max(b.ebb-2, 0); inFlight < t.limit {
		return
	}
	if !b.open {
		*b = burst{open: true, lasting: t.saturated || t.limit < t.floor, began: now, from: t.limit}
		b.trial = !b.lasting && t.reserve.limit > t.limit
	}
	b.blockedAt, b.demand = now, max(b.demand, inFlight+queued+b.refused+1)
	if !b.lasting && now-b.began > maxBurst {
		if b.trial {
			t.limit = min(inFlight, t.current())
		}
		t.endTrial(now)
		b.lasting = true
	}
}

// burstSample notes the end of a request.
func (t *tuner) burstSample(now time.Duration, latency float64, r run) {
	b := &t.burst
	if !b.open || b.lasting {
		return
	}
	if b.ebb == 0 {
		b.ebbFrom = now
	}
	if b.ebb = min(b.ebb+1, 2*b.from); b.ebbing() {
		// A short lull spoils the window, but may be only a pause in an overload that goes on.
		if t.window = (window{}); now-b.ebbFrom >= minBurst {
			t.restore(b.from)
		}
	}
	b.seen.sample(max(latency-r.clientWait.Seconds(), 1e-6), r)
	if b.trial && b.seen.samples >= minSamples && (b.failing() || b.latency() > trialSlowdown*t.reserve.latency) {
		t.reserve.limit /= reserveGrowth
		t.reserve.nextTrial = now + trialPause
		t.endTrial(now)
		b.lasting = true
	}
}

func (t *tuner) endTrial(now time.Duration) {
	if t.burst.trial {
		t.burst.trial, t.window, t.progress = false, window{}, now
	}
}

func (b *burst) ebbing() bool { return b.ebb >= max(minSamples, b.from/4) }

// inCharge reports whether the tuner sits the burst out.
func (b *burst) inCharge() bool { return !b.lasting && (b.trial || b.ebbing()) }

// latency weighs each request by its time in flight, so that fast ones which
// pass by do not hide those of the burst.
func (b *burst) latency() float64 { return b.seen.sumOfSquares / b.seen.sum }

func (b *burst) failing() bool { return b.seen.served < 0.8*b.seen.samples }

// burstPassed ends a burst if demand has fallen back, and reports whether it was
// a short one. Nobody may be waiting.
func (t *tuner) burstPassed(now time.Duration, inFlight int) bool {
	b, r := &t.burst, &t.reserve
	if now-r.usedAt > reserveKept {
		r.limit = 0
	}
	quiet := 8 * t.span()
	if inFlight == 0 {
		quiet = t.span() / 2
	}
	if !b.open || inFlight >= min(t.limit, b.from) || now-b.blockedAt < max(minBurst, seconds(quiet)) {
		return false
	}
	if !b.lasting && (b.trial || b.refused > 0) && b.seen.samples >= minSamples && !b.failing() {
		if !b.trial {
			r.latency = b.latency()
		}
		if r.usedAt = now; now >= r.nextTrial {
			r.limit = max(r.limit, min(reserveGrowth*max(r.limit, b.from), b.demand+b.demand/4, t.max))
		}
	}
	short := b.blockedAt-b.began <= maxBurst && b.from >= t.floor
	if short {
		t.limit = max(t.limit, b.from)
	}
	t.endTrial(now)
	*b = burst{}
	return short
}
