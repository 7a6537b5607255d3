package shed

import (
	"math"
	"time"
)

// A window gathers what happens under one limit. Latencies are in seconds.
type window struct {
	onset bool // it began when demand first met the limit

	// These count from the end of the window before.
	arrivals, departures int
	blocked              int // arrivals that found no free slot

	// The rest counts from the first request to finish that met only this limit.
	age, end          time.Duration
	samples, served   float64 // served succeeded
	sum, sumOfSquares float64 // of latency
	cpuWait           float64 // the part of sum before the work started
	clientWait        float64 // the part of sum spent waiting for clients
	area              float64 // requests in flight × seconds
	peakInFlight      int
}

// track brings the window up to now, with inFlight in flight since the last call.
func (w *window) track(now time.Duration, inFlight int) {
	if w.samples > 0 && inFlight > 0 { // a pause in demand says nothing of the service
		w.age += now - w.end
		w.area += float64(inFlight) * (now - w.end).Seconds()
	}
	w.end, w.peakInFlight = now, max(w.peakInFlight, inFlight)
}

func (w *window) sample(latency float64, r run) {
	w.samples++
	if r.succeeded || r.excused {
		w.served++
	}
	w.sum += latency
	w.cpuWait += (r.started - r.admitted).Seconds()
	w.clientWait += r.clientWait.Seconds()
	w.sumOfSquares += latency * latency
}

func (w *window) mean() float64     { return w.sum / w.samples }
func (w *window) inFlight() float64 { return w.area / w.age.Seconds() }

// cost is the time in flight that one success takes. Unlike the mean latency,
// it rises when requests hang, and when timeouts cap their latency.
func (w *window) cost() float64 { return max(w.area, w.sum) / max(w.served, 0.5) }

// clientCost is the part of cost that is up to the clients.
func (w *window) clientCost() float64 { return w.clientWait / max(w.served, 0.5) }

// throughput is successes a second.
func (w *window) throughput() float64 { return w.inFlight() / w.cost() }

// spread is the variance of latency over its squared mean.
func (w *window) spread() float64 { return max(w.sumOfSquares*w.samples/(w.sum*w.sum)-1, 0) }

// representative reports whether the samples account for the time spent in
// flight, as Little's law says they do in the long run. They do not while only
// the fast requests of a mix have finished, or the first of a batch.
func (w *window) representative() bool { return w.sum > 0.8*w.area && w.sum < 1.15*w.area }

// pressed reports whether the service, rather than demand, set the pace. When
// the CPU is full, requests queue for it before they can reach the limit.
func (w *window) pressed() bool {
	return 2*w.blocked > w.arrivals || w.arrivals == 0 ||
		w.cpuWait > 0.75*w.sum && w.cpuWait > minWait.Seconds()*w.samples
}

// swelling reports whether requests came in clearly faster than they left.
func (w *window) swelling() bool {
	return float64(w.arrivals-w.departures) > 2*math.Sqrt(float64(w.arrivals))
}

// An opening watches a process's first requests, when no base is known. The
// very first to finish met little or no queue.
type opening struct {
	finished          int
	shortest, longest float64 // of the first few latencies
	slowRun           int     // how many in a row have taken far longer
}

func (o *opening) add(latency float64) {
	switch o.finished++; {
	case o.finished == 1:
		o.shortest, o.longest = latency, latency
	case o.finished <= 4:
		o.shortest, o.longest = min(o.shortest, latency), max(o.longest, latency)
	case latency > 2*o.longest:
		o.slowRun++
	default:
		o.slowRun = 0
	}
}

// slowing reports whether even the fastest requests have become slow.
func (o *opening) slowing() bool { return o.slowRun >= 16 }

func (o *opening) alike() bool { return o.shortest > 0.8*o.longest }
