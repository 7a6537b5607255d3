package shed

import (
	"math"
	"time"
)

// A tuner finds the limit. A service has a knee: below it, more requests in
// flight bring more throughput, and above it only more latency. By Little's
// law the knee is the best throughput times the base latency, which is the
// mean when nothing queues. The tuner aims a little above the knee. It judges
// one window of requests at a time, which is one of:
//
//	calm     Demand is under the limit. Latency is no reason to act, whatever
//	         the mix of routes. Learn the base, and leave room for bursts.
//	pressed  Demand is over the limit. Move to headroom × base × throughput.
//	probing  The limit is low for a moment, to measure the base again. Go
//	         lower still for as long as that takes away only latency.
//
// A base that is too high feeds itself, since it allows a longer queue. So a
// probe may lower the base freely, but under pressure it rises only for
// latency that no queue explains, as when fewer in flight were no faster.
type tuner struct {
	min, max int
	floor    int // the limit returns to this when calm
	maxWait  time.Duration

	limit    int
	changed  time.Duration // requests admitted before this met another limit
	progress time.Duration // when a request last finished, or none was in flight
	window   window
	last     window // the one before
	opening  opening
	burst    burst
	reserve  reserve

	base       float64 // seconds; zero until the first window closes
	clientCost float64 // the part of base that is up to the clients, as they are now
	spread     float64 // window.spread when nothing queues
	usualWait  float64 // for its client, of a request that succeeds
	throughput float64 // under pressure, smoothed
	saturated  bool    // demand is over the limit, and a higher one would not help
	cutFrom    int     // the limit before, if the last window was too slow for the base

	probeFrom int     // the limit before this probe; zero when not probing
	probeLoss float64 // seconds of full throughput that it has cost so far
	nextProbe time.Duration
}

const (
	headroom = 1.5

	// A window is long enough when its mean is known to about this fraction.
	precision  = 0.07
	minSamples = 12
	minWindow  = 20 * time.Millisecond
	maxWindow  = 2 * time.Second // stretched for slow requests

	probeDepth  = 0.45  // of the limit
	probeBudget = 0.025 // probes are spaced so as to cost this much of the throughput

	// With no request finished in this time, waiting for a measurement is no use.
	slowStart = 5 * time.Second

	// No queue younger than this is taken for overload: a pause can cause one.
	minBurst = 100 * time.Millisecond
	// No wait shorter than this is worth a refusal, which has its own cost.
	minWait = 5 * time.Millisecond
)

// arrived notes an arrival.
func (t *tuner) arrived(now time.Duration, inFlight, queued int) {
	if t.burstArrival(now, inFlight, queued); t.burst.inCharge() {
		return
	}
	w := &t.window
	if inFlight == 0 {
		t.progress = now
	}
	if inFlight >= t.limit && w.blocked == 0 && !t.saturated {
		*w = window{onset: true} // what came before the pressure would dilute it
	}
	w.track(now, inFlight)
	if w.arrivals++; inFlight < t.limit {
		return
	}
	w.blocked++
	// While nothing finishes there is nothing to measure. Requests may be slow
	// by nature, or a few that never end may hold every slot.
	switch stalled := now - t.progress; {
	case t.opening.finished == 0 && stalled > slowStart:
		t.limit, t.progress = min(2*t.limit, t.max), now
	case t.opening.finished > 0 && inFlight == t.limit && stalled > max(t.maxWait/2, seconds(4*t.span())):
		t.limit, t.progress = min(t.limit+1, t.max), now
	case t.opening.finished > 0 && stalled > max(slowStart, seconds(4*t.span())): // they outlast a cut
		t.limit, t.progress = min(inFlight+1, t.max), now
	}
}

// setAside notes that a request, which inFlight still counts, has given up a slot
// in which it waited for its client. The rest of its latency comes when it ends.
func (t *tuner) setAside(now, clientWait time.Duration, inFlight int) {
	w := &t.window
	w.track(now, inFlight)
	if t.progress = now; w.samples > 0 {
		w.sum += clientWait.Seconds()
		w.clientWait += clientWait.Seconds()
	}
}

// finished notes the end of a request, which inFlight still counts.
func (t *tuner) finished(now time.Duration, r run, inFlight int) {
	t.progress = now
	latency := max(now-r.admitted, time.Microsecond).Seconds()
	if r.succeeded {
		t.learnWait(r.wholeWait.Seconds())
	}
	if t.burstSample(now, latency, r); t.burst.inCharge() {
		return
	}
	if t.base == 0 {
		t.opening.add(latency)
	}
	w := &t.window
	w.track(now, inFlight)
	if w.departures++; w.samples == 0 && r.admitted < t.changed {
		return
	}
	if w.sample(latency, r); !t.ripe(w) {
		return
	}
	limit := int(min(max(math.Ceil(t.judge(now, w)-0.25), float64(t.min)), float64(t.max)))
	if 4*limit < 3*t.limit || 3*limit > 4*t.limit {
		t.changed = now
	}
	t.limit, t.last, t.window = limit, *w, window{}
}

// ripe reports whether w says enough to act on.
func (t *tuner) ripe(w *window) bool {
	switch {
	case w.age > max(maxWindow, min(seconds(5*t.span()), 3*maxWindow), seconds(3*t.base)):
		return w.samples >= 4
	case w.age < minWindow || w.samples < minSamples:
		return false
	case t.base == 0 && t.opening.slowing() && t.startsOverloaded(w):
		return true
	case t.base > 0 && t.probeFrom == 0 && t.cutFrom == 0 && w.pressed() && (w.mean()-w.clientCost()+t.clientCost)*(1-3*t.doubt(w)) > 1.4*headroom*t.base:
		return true // plainly too slow
	}
	return w.representative() && t.doubt(w) <= precision && w.age > seconds(0.9*w.mean()*(1+w.spread()))
}

// startsOverloaded reports whether requests pile up in the first window, and
// take longer than the very first. Under the limit that may only be a start
// with widely spread latencies, of which the short ones finish first, unless
// the first few were alike.
func (t *tuner) startsOverloaded(w *window) bool {
	return w.arrivals > 2*w.departures && w.mean() > 1.3*t.opening.longest &&
		(w.pressed() || t.opening.alike() && t.opening.slowing())
}

// doubt is the standard error of w's mean, as a fraction of it.
func (t *tuner) doubt(w *window) float64 { return math.Sqrt(max(w.spread(), t.spread) / w.samples) }

// trust is how far w may pull the base down, from 0 to 1. A few samples of a
// wide mix may hold none of its slow requests.
func (t *tuner) trust(w *window) float64 { return min(math.Pow(2*precision/t.doubt(w), 2), 1) }

// judge returns the next limit.
func (t *tuner) judge(now time.Duration, w *window) float64 {
	if t.base > 0 { // slower clients need more slots, and are no slowdown
		t.base = max(t.base-t.clientCost, 1e-6) + w.clientCost()
	}
	if t.clientCost = w.clientCost(); t.base == 0 {
		t.base, t.spread = w.cost(), w.spread()
		if w.served == 0 { // then the cost has no bound
			t.base = w.mean()
		}
		if t.startsOverloaded(w) { // that base holds a queue
			t.saturated, t.probeFrom = true, w.peakInFlight
			return float64(w.peakInFlight) / 4
		}
	}
	switch {
	case !w.pressed():
		t.probeFrom, t.probeLoss, t.saturated, t.cutFrom = 0, 0, false, 0
		return t.calm(w)
	case w.served == 0:
		t.probeFrom, t.probeLoss, t.saturated = 0, 0, true
		return float64(t.limit / 2)
	case t.probeFrom > 0:
		return t.probed(now, w)
	}
	if t.workChanged(w) {
		limit := max(t.limit, t.cutFrom, t.floor)
		t.base, t.saturated, t.cutFrom, t.nextProbe = w.cost(), false, 0, now
		return float64(limit)
	}
	return t.pressed(now, w)
}

// workChanged reports whether requests have become slower in a way that no
// queue explains: by far more than there are in flight, or just as slow after
// the cut that met them.
func (t *tuner) workChanged(w *window) bool {
	if w.cpuWait > w.sum/2 {
		return false
	}
	if w.cost() > 5*w.inFlight()*t.base {
		return true
	}
	if t.cutFrom == 0 || !t.last.onset {
		return false
	}
	fewer := w.inFlight() / t.last.inFlight()
	return fewer < 0.85 && w.cost() > max(0.85, (2+fewer)/3)*t.last.cost()
}

// rested reports whether a burst has passed, or an overload has been followed by
// a spell with nothing in flight, and if so forgets it.
func (t *tuner) rested(now time.Duration, inFlight int) bool {
	pressed := t.saturated || t.limit < t.floor
	idle := pressed && inFlight == 0 && now-t.progress >= max(minBurst, seconds(8*t.span()))
	if !t.burstPassed(now, inFlight) && !idle {
		return false
	}
	t.restore(t.floor)
	return true
}

// restore forgets the pressure, and puts the limit back to at least limit.
func (t *tuner) restore(limit int) {
	t.limit, t.window = max(t.limit, t.probeFrom, limit), window{}
	t.saturated, t.cutFrom, t.probeFrom, t.probeLoss = false, 0, 0, 0
}

func (t *tuner) calm(w *window) float64 {
	limit := float64(t.limit)
	if w.swelling() {
		return limit
	}
	// The last calm window before an overload holds its beginning, so learn one window late.
	if last := &t.last; last.served > 0 && !last.pressed() && !last.swelling() {
		t.base += (last.cost() - last.clientCost() + t.clientCost - t.base) / 4
		t.spread += (last.spread() - t.spread) / 4
	}
	want := float64(max(t.floor, 2*w.peakInFlight))
	if want < limit {
		return max(want, 0.9*limit-1)
	}
	if w.cost() > 1.25*t.base && t.limit >= t.floor {
		return limit
	}
	return min(want, 1.25*limit+1)
}

func (t *tuner) pressed(now time.Duration, w *window) float64 {
	limit, slowdown, noise := float64(t.limit), w.cost()/t.base, math.Exp(2*t.doubt(w))
	wasSaturated := t.saturated
	t.saturated = slowdown > 1.15 || t.limit == t.max
	if change := w.throughput() / t.throughput; wasSaturated && change < noise && change > 1/noise {
		t.throughput += (w.throughput() - t.throughput) / 3
	} else {
		t.throughput = w.throughput()
	}
	want := headroom * t.base * t.throughput
	if want*noise < 0.85*limit {
		if t.cutFrom > 0 { // the last cut did not help: the service may have become slower
			return t.probe(w)
		}
		t.cutFrom = t.limit
		return want
	}
	t.cutFrom = 0
	switch {
	case wasSaturated && slowdown*noise < 0.85: // it has become faster
		t.base, t.saturated = t.base+t.trust(w)*(w.cost()-t.base), true
		return t.probe(w)
	case !t.saturated && !wasSaturated:
		t.base += t.trust(w) * min(w.cost()*noise-t.base, 0)
		t.nextProbe = now
		return 2 * limit
	case t.saturated && now >= t.nextProbe:
		return t.probe(w)
	}
	return min(want, headroom*limit)
}

// probe starts a probe, or takes it lower.
func (t *tuner) probe(w *window) float64 {
	t.probeFrom = max(t.probeFrom, t.limit)
	return probeDepth * min(float64(t.limit), w.inFlight())
}

func (t *tuner) probed(now time.Duration, w *window) float64 {
	kept, fewer := w.throughput()/t.last.throughput(), w.inFlight()/t.last.inFlight()
	if t.throughput == 0 { // the first window was a ramp, and nothing to compare with
		kept, t.throughput = 1, w.throughput()
	}
	t.probeLoss += max(1-w.throughput()/t.throughput, 0.1) * (now - t.changed).Seconds()
	trust := t.trust(w)
	t.spread = max(w.spread(), t.spread+trust*(w.spread()-t.spread)/2)
	atLimit := w.inFlight() < 1.1*float64(t.limit) // higher priorities may go past it
	// A probe also ends where it can get no lower, so that every probe ends.
	belowKnee := fewer < 0.7 && kept < math.Sqrt(fewer) || atLimit && (t.limit == t.min || fewer >= 0.7)
	// A base that is too low looks like saturation, and holds the limit down. So err high.
	cost := w.cost() * (1 + min(t.doubt(w), 0.3))
	change, pause := cost/t.base, t.probeLoss/probeBudget

	switch {
	case change > 1.25 && belowKnee:
		t.base, pause = cost, pause/10 // check a surprise soon
	case change < 0.8:
		t.base, pause = t.base+trust*(cost-t.base), pause/3
	case change < 1, change <= 1.25 && atLimit:
		t.base += trust * (cost - t.base) / 2
	}
	if atLimit && !belowKnee && (change > 1.25 || kept > 0.88) {
		t.throughput = (t.throughput + w.throughput()) / 2
		return t.probe(w)
	}
	want := headroom * t.base * max(t.throughput, w.throughput())
	if change > 1.25 && belowKnee { // the cuts that led here were for nothing
		want = max(want, min(want*change, float64(max(t.probeFrom, t.cutFrom))))
	}
	t.probeFrom, t.cutFrom, t.probeLoss, t.nextProbe = 0, 0, 0, now+seconds(pause)
	return want
}

// span is the base latency of a request picked from those in flight, in
// seconds. In a mix of routes it is close to that of the slow ones.
func (t *tuner) span() float64 { return t.base * (1 + t.spread) }

// shortWait is how long a request may wait in a hurried lane.
func (t *tuner) shortWait() time.Duration { return max(seconds(t.span()/2), minWait) }

// learnWait moves usualWait toward the median. It rises only under overload,
// when most requests must keep their slots for the limit to have a hold on them.
func (t *tuner) learnWait(wait float64) {
	const step, least, most = 1.02, 0.001, 5
	if wait < t.usualWait {
		t.usualWait /= step
	} else if t.saturated {
		t.usualWait = min(max(t.usualWait*step, least), most)
	}
}

// clientPatience is how long a request may keep its slot while it waits for its client.
func (t *tuner) clientPatience() time.Duration {
	return min(max(seconds(t.base-t.clientCost), 2*minWait), t.maxWait/10) + seconds(2*t.usualWait)
}

// outlastsBurst reports whether such a wait shows that a priority does not fit.
// One with traffic below it may only be behind requests admitted before a cut,
// so it has nearly all of maxWait.
func (t *tuner) outlastsBurst(waited time.Duration, lowest, queueFull bool) bool {
	patience := t.maxWait / 10 * 9
	if lowest && queueFull {
		patience = min(patience, t.shortWait())
	} else if lowest {
		patience = min(patience, max(minBurst, seconds(8*t.span())))
	}
	unproven := t.cutFrom > 0 && t.last.onset // the requests may only be slower ones
	return t.saturated && !unproven && waited > patience
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
