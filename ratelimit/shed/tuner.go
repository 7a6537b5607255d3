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
// probe may lower the base freely, and raise it only if fewer requests in
// flight were no faster.
type tuner struct {
	min, max int
	floor    int // the limit returns to this when calm
	maxWait  time.Duration

	limit    int
	changed  time.Duration // requests admitted before this met another limit
	progress time.Duration // when a request last finished, or none was in flight
	window   window
	last     window // the one before

	base       float64 // seconds; zero until the first window closes
	spread     float64 // window.spread when nothing queues
	first      float64 // the latency of the first request to finish
	throughput float64 // under pressure, smoothed
	saturated  bool    // demand is over the limit, and a higher one would not help
	cut        bool    // the last window was too slow for the base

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

	// No queue younger than this is taken for overload: a pause can cause one.
	minBurst = 100 * time.Millisecond
)

// arrived notes an arrival, and returns the limit.
func (t *tuner) arrived(now time.Duration, inFlight int) int {
	w := &t.window
	if inFlight == 0 {
		t.progress = now
	}
	if inFlight >= t.limit && w.blocked == 0 && !t.saturated {
		*w = window{} // what came before the pressure would dilute it
	}
	w.track(now, inFlight)
	if w.arrivals++; inFlight < t.limit {
		return t.limit
	}
	w.blocked++
	// While nothing finishes there is nothing to measure. Requests may be slow
	// by nature, or a few that never end may hold every slot.
	if inFlight == t.limit && now-t.progress > max(t.maxWait/2, seconds(4*t.span())) {
		t.progress = now
		if t.first == 0 {
			t.limit *= 2
		}
		t.limit = min(t.limit+1, t.max)
	}
	return t.limit
}

// finished notes the end of a request, which inFlight still counts, and returns the limit.
func (t *tuner) finished(now, admitted time.Duration, succeeded bool, inFlight int) int {
	t.progress = now
	latency := max(now-admitted, time.Microsecond).Seconds()
	if t.first == 0 {
		t.first = latency
	}
	w := &t.window
	w.track(now, inFlight)
	if w.departures++; w.samples == 0 && admitted < t.changed {
		return t.limit
	}
	if w.sample(latency, succeeded); !t.ripe(w) {
		return t.limit
	}
	limit := int(min(max(math.Ceil(t.judge(now, w)-0.25), float64(t.min)), float64(t.max)))
	if 4*limit < 3*t.limit || 3*limit > 4*t.limit {
		t.changed = now
	}
	t.limit, t.last, t.window = limit, *w, window{}
	return limit
}

// ripe reports whether w says enough to act on.
func (t *tuner) ripe(w *window) bool {
	switch {
	case w.age() > max(maxWindow, min(seconds(5*t.span()), 3*maxWindow), seconds(3*t.base)):
		return w.samples >= 4
	case w.age() < minWindow || w.samples < minSamples:
		return false
	case t.base == 0 && t.startsOverloaded(w):
		return true
	case t.base > 0 && t.probeFrom == 0 && !t.cut && w.pressed() && w.mean()*(1-3*t.doubt(w)) > 1.4*headroom*t.base:
		return true // plainly too slow
	}
	return w.representative() && t.doubt(w) <= precision && w.age() > seconds(0.9*w.mean()*(1+w.spread()))
}

// startsOverloaded reports whether the first window shows requests that are
// alike, pile up, and take far longer than the first, which met no queue.
func (t *tuner) startsOverloaded(w *window) bool {
	return w.spread() < 0.5 && w.mean() > 2.5*t.first && w.arrivals > 2*w.departures
}

// doubt is the standard error of w's mean, as a fraction of it.
func (t *tuner) doubt(w *window) float64 { return math.Sqrt(max(w.spread(), t.spread) / w.samples) }

// judge returns the next limit.
func (t *tuner) judge(now time.Duration, w *window) float64 {
	if t.base == 0 {
		t.base, t.spread, t.throughput = w.cost(), w.spread(), w.throughput()
		if w.pressed() && w.arrivals > 2*w.departures || t.startsOverloaded(w) { // that base may hold a queue
			t.saturated = true
			return t.probe(w, min(probeDepth, max(t.first/t.base, 0.2)))
		}
	}
	switch {
	case !w.pressed():
		t.probeFrom, t.probeLoss, t.saturated, t.cut = 0, 0, false, false
		return t.calm(w)
	case w.served == 0:
		t.probeFrom, t.probeLoss, t.saturated = 0, 0, true
		return float64(t.limit / 2)
	case t.probeFrom > 0:
		return t.probed(now, w)
	}
	return t.pressed(now, w)
}

func (t *tuner) calm(w *window) float64 {
	limit := float64(t.limit)
	if w.swelling() {
		return limit
	}
	// The last calm window before an overload holds its beginning, so learn one window late.
	if last := &t.last; last.served > 0 && !last.pressed() && !last.swelling() {
		t.base += (last.cost() - t.base) / 4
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
	limit, slowdown, noise := float64(t.limit), w.cost()/t.base, 1+2*t.doubt(w)
	wasSaturated, wasCut := t.saturated, t.cut
	t.saturated = slowdown > 1.15 || t.limit == t.max
	if change := w.throughput() / t.throughput; wasSaturated && change < noise && change > 1/noise {
		t.throughput += (w.throughput() - t.throughput) / 3
	} else {
		t.throughput = w.throughput()
	}
	want := headroom * t.base * t.throughput
	t.cut = want*noise < 0.85*limit
	switch {
	case t.cut && wasCut: // the service may have become slower
		return t.probe(w, probeDepth)
	case t.cut:
		return want
	case wasSaturated && slowdown*noise < 0.85: // it has become faster
		t.base, t.saturated = w.cost(), true
		return t.probe(w, probeDepth)
	case !t.saturated && !wasSaturated:
		t.base = min(t.base, w.cost()*noise)
		return 2 * limit
	case t.saturated && now >= t.nextProbe:
		return t.probe(w, probeDepth)
	}
	return min(want, headroom*limit)
}

// probe starts a probe, or takes it lower.
func (t *tuner) probe(w *window, depth float64) float64 {
	t.probeFrom, t.cut = max(t.probeFrom, t.limit), false
	return depth * min(float64(t.limit), w.inFlight())
}

func (t *tuner) probed(now time.Duration, w *window) float64 {
	kept, fewer := w.throughput()/t.last.throughput(), w.inFlight()/t.last.inFlight()
	t.probeLoss += max(1-w.throughput()/t.throughput, 0.1) * (now - t.changed).Seconds()
	t.spread = max(w.spread(), (w.spread()+t.spread)/2)
	atLimit := w.inFlight() < 1.1*float64(t.limit) // higher priorities may go past it
	canGoLower := atLimit && t.limit > t.min
	pause := t.probeLoss / probeBudget

	switch change := w.cost() / t.base; {
	case change < 0.8:
		if t.base, pause = w.cost(), pause/3; kept > 0.8 && canGoLower {
			t.throughput = w.throughput()
			return t.probe(w, probeDepth)
		}
	case change < 1 || change < 1.25 && atLimit:
		t.base += (w.cost() - t.base) / 2
	case fewer < 0.7 && kept < math.Sqrt(fewer) || atLimit && !canGoLower:
		t.base, pause = w.cost(), pause/3
	case canGoLower:
		return t.probe(w, probeDepth)
	}
	t.probeFrom, t.probeLoss, t.nextProbe = 0, 0, now+seconds(pause)
	return headroom * t.base * max(t.throughput, w.throughput())
}

// span is the base latency of a request picked from those in flight, in
// seconds. In a mix of routes it is close to that of the slow ones.
func (t *tuner) span() float64 { return t.base * (1 + t.spread) }

// shortWait is how long a request may wait in a hurried lane.
func (t *tuner) shortWait() time.Duration { return seconds(t.span() / 2) }

// outlastsBurst reports whether such a wait shows a lasting overload.
func (t *tuner) outlastsBurst(waited time.Duration, queueFull bool) bool {
	return t.saturated &&
		(waited > min(max(minBurst, seconds(8*t.span())), t.maxWait*9/10) || queueFull && waited > t.shortWait())
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
