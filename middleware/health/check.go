package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// The causes with which a run ends, apart from the check's own error.
var (
	errPassed   = errors.New("the check passed")
	errTimedOut = fmt.Errorf("the check ran out of time: %w", context.DeadlineExceeded)
)

// A check has at most one call in progress, however many probes ask, so one
// that ignores its context costs one goroutine and fails until it returns.
type check struct {
	name string
	call Check
	cfg  *Config

	mu      sync.Mutex
	latest  context.Context // ends with the first of the call's result and its timeout
	expires time.Time       // of latest; zero while its call is in progress
	failing bool
}

// current returns the run that is in progress or cached, or starts one.
func (c *check) current() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest == nil || !c.expires.IsZero() && !time.Now().Before(c.expires) {
		// The run is shared, so no one prober's context may end it.
		timed, stop := context.WithTimeoutCause(context.Background(), c.cfg.Timeout, errTimedOut)
		run, end := context.WithCancelCause(timed)
		c.latest, c.expires = run, time.Time{}
		go c.execute(run, func(result error) { end(result); stop() })
	}
	return c.latest
}

func (c *check) execute(run context.Context, end func(error)) {
	err := errors.New("the check ended its goroutine")
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("the check panicked: %v", v)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.expires = time.Now().Add(c.cfg.CacheFor)
		end(cmp.Or(err, errPassed))
	}()
	err = c.call(run)
}

// result waits for run, within the check's timeout, and logs a change of state.
func (c *check) result(run context.Context) string {
	<-run.Done()
	err := context.Cause(run)
	c.mu.Lock()
	defer c.mu.Unlock()
	was := c.failing
	if c.failing = !errors.Is(err, errPassed); c.failing && !was {
		c.cfg.Logger.Warn("health: a readiness check is failing", "check", c.name, "error", err)
	} else if was && !c.failing {
		c.cfg.Logger.Info("health: a readiness check passes again", "check", c.name)
	}
	switch {
	case !c.failing:
		return "ok"
	case errors.Is(err, errTimedOut):
		return "timed_out"
	}
	return "failed"
}
