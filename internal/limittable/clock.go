package limittable

import (
	"sync/atomic"
	"time"
)

// A clock tells the time in microseconds since the Unix epoch. On the
// system's clock it makes one monotonic reading, half the cost of time.Now, and
// adds the wall clock's offset from it.
type clock struct {
	now    func() time.Time // nil: the system's clock
	start  time.Time
	offset atomic.Int64
}

func (c *clock) init(now func() time.Time) {
	c.now, c.start = now, time.Now()
	c.offset.Store(c.start.UnixMicro())
}

// tick reads the monotonic clock. Callers do so before they take a lock.
func (c *clock) tick() int64 { return int64(time.Since(c.start) / time.Microsecond) }

// at turns a tick into the time. last is the latest tick seen under the caller's
// lock: one that was overtaken on its way there would look like a step back, and
// be refused what is its due.
func (c *clock) at(tick int64, last *int64) int64 {
	if c.now != nil {
		return c.now().UnixMicro()
	}
	*last = max(*last, tick)
	return *last + c.offset.Load()
}

// follow takes up a step of the wall clock, such as after a suspend, so that
// windows stay aligned to the epoch.
func (c *clock) follow() {
	now := time.Now()
	offset := now.UnixMicro() - now.Sub(c.start).Microseconds()
	// A smaller difference may be only a pause between the two readings in time.Now.
	if step := offset - c.offset.Load(); max(step, -step) > time.Second.Microseconds() {
		c.offset.Store(offset)
	}
}
