// Package throttle spaces out a line of the log whose pace clients would otherwise set.
package throttle

import (
	"sync/atomic"
	"time"
)

// A Line is one kind of log line. The zero value is due.
type Line struct{ last atomic.Pointer[time.Time] }

// Due reports whether to write the line now: at most once in each interval.
func (l *Line) Due(interval time.Duration) bool {
	last := l.last.Load()
	return (last == nil || time.Since(*last) >= interval) && l.last.CompareAndSwap(last, new(time.Now()))
}
