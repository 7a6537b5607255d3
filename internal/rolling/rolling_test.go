package rolling

import (
	"testing"
	"time"
)

func TestCountsLeaveAfterAWindow(t *testing.T) {
	var c Counter
	for _, step := range []struct{ second, add, want int64 }{
		{0, 1, 1}, {5, 2, 3}, {9, 0, 3}, {10, 0, 2}, {3, 4, 6}, {15, 0, 4}, {20, 0, 0}, {1e9, 1, 1},
	} {
		tick := Tick(time.Duration(step.second)*time.Second, 10*time.Second)
		c.Add(tick, step.add)
		if got := c.Sum(tick); got != step.want {
			t.Errorf("at %d s: sum %d, want %d", step.second, got, step.want)
		}
	}
}
