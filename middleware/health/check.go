package health

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

const (
	resultOK       = "ok"
	resultFailed   = "failed"
	resultTimedOut = "timed_out"
)

// A check has at most one call in progress, however many probes ask, so one
// that ignores its context costs one goroutine and fails until it returns.
type check struct {
	name              string
	call              Check
	timeout, cacheFor time.Duration
	log               *slog.Logger

	mu      sync.Mutex
	latest  *run
	expires time.Time // of latest; zero while its call is in progress
	failing bool
}

// A run is one call of a check.
type run struct {
	once    sync.Once
	decided chan struct{}
	result  string // written before decided is closed
}

// wait returns the result, within the check's timeout.
func (r *run) wait() string {
	<-r.decided
	return r.result
}

// current returns the run that is in progress or cached, or starts one.
func (c *check) current() *run {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest == nil || !c.expires.IsZero() && !time.Now().Before(c.expires) {
		c.latest, c.expires = &run{decided: make(chan struct{})}, time.Time{}
		go c.execute(c.latest)
	}
	return c.latest
}

func (c *check) execute(r *run) {
	// The run is shared, so no one prober's context may end it.
	ctx, cancel := context.WithTimeout(context.Background(), c.timeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { c.decide(r, resultTimedOut, ctx.Err()) })
	err := errors.New("the check ended its goroutine")
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("the check panicked: %v", v)
		}
		stop()
		switch {
		case ctx.Err() != nil:
			c.decide(r, resultTimedOut, ctx.Err())
		case err != nil:
			c.decide(r, resultFailed, err)
		default:
			c.decide(r, resultOK, nil)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.expires = time.Now().Add(c.cacheFor)
	}()
	err = c.call(ctx)
}

// decide gives r its result, unless it has one, and logs a change of state.
func (c *check) decide(r *run, result string, err error) {
	r.once.Do(func() {
		defer close(r.decided)
		r.result = result
		c.mu.Lock()
		was := c.failing
		c.failing = err != nil
		c.mu.Unlock()
		if err != nil && !was {
			c.log.Warn("health: a readiness check is failing", "check", c.name, "error", err)
		} else if err == nil && was {
			c.log.Info("health: a readiness check passes again", "check", c.name)
		}
	})
}
