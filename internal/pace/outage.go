package pace

import "time"

// downAfter is how many failures in a row make an outage.
const downAfter = 5

// An outage lets only single probes through to a server that keeps failing, until it serves one.
type outage struct {
	streak         int
	since, probeAt time.Time // zero while the server is up
}

func (o *outage) down() bool { return o.streak >= downAfter }

// take notes that a request goes. The pause between probes soon grows to a second, and
// then stays a fifth of the outage, so that little time is lost once that is over.
func (o *outage) take(now time.Time) {
	if o.down() {
		lasted := now.Sub(o.since)
		o.probeAt = now.Add(min(max(lasted/2, 40*time.Millisecond), max(lasted/5, time.Second), 30*time.Second))
	}
}

func (o *outage) failed(now time.Time, wait time.Duration) {
	if o.streak++; o.streak == downAfter {
		o.since = now
		o.take(now)
	}
	if o.down() {
		o.probeAt = later(o.probeAt, now.Add(min(wait, leastTrust)))
	}
}
