// Package rolling counts what happened in a recent window, in ten steps.
package rolling

import "time"

const steps = 10

// Tick numbers the step that holds the moment elapsed, for a window of that length.
func Tick(elapsed, window time.Duration) int64 {
	return int64(max(elapsed, 0) / max(window/steps, 1))
}

// End returns the first moment after a tick.
func End(tick int64, window time.Duration) time.Duration {
	return time.Duration(tick+1) * max(window/steps, 1)
}

// A Counter sums the last ten ticks. Its owner guards it with a lock. A tick
// earlier than the latest counts as the latest.
type Counter struct {
	latest int64
	counts [steps]int64
	sum    int64
}

// Add counts n at tick.
func (c *Counter) Add(tick, n int64) {
	c.advance(tick)
	c.counts[c.latest%steps] += n
	c.sum += n
}

// Sum returns the count of the window that ends at tick.
func (c *Counter) Sum(tick int64) int64 {
	c.advance(tick)
	return c.sum
}

func (c *Counter) advance(tick int64) {
	if tick-c.latest >= steps {
		*c = Counter{latest: tick}
	}
	for c.latest < tick {
		c.latest++
		c.sum -= c.counts[c.latest%steps]
		c.counts[c.latest%steps] = 0
	}
}
