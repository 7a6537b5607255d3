package ratelimit

import (
	"context"
	"fmt"
	"hash/maphash"
	"sync"
	"time"

	"github.com/weir/weir/store"
)

// Block refuses key for d, on every replica and under any limits, until Unblock or
// Reset lifts it. It never shortens an earlier block. An Unlimited key, which
// asks the store only four times a second, may pass for another 250 ms.
//
// After an error the other replicas may not know of the block. It is safe to repeat.
func (l *Limiter) Block(ctx context.Context, key string, d time.Duration) error {
	if d <= 0 {
		return fmt.Errorf("ratelimit: Block was given %v; give how long to refuse the key, or lift a block with Unblock", d)
	}
	return l.block(ctx, key, d, OutcomeBlocked)
}

// Unblock lifts key's block and its lockout. Unlike Reset, it keeps what the key has used.
func (l *Limiter) Unblock(ctx context.Context, key string) error {
	return l.block(ctx, key, 0, OutcomeUnblocked)
}

func (l *Limiter) block(ctx context.Context, key string, d time.Duration, outcome Outcome) error {
	blocker, ok := l.store.(store.Blocker)
	if !ok {
		return unsupported("block")
	}
	if l.local != nil && !l.guard.inProcess {
		l.local.block(key, d)
	}
	req := store.BlockRequest{Name: l.guard.name, Key: key, For: d, Timeout: l.guard.timeout}
	return l.operate(ctx, key, outcome, func(ctx context.Context) error { return blocker.Block(ctx, req) })
}

// Reset gives key its whole allowance back, at every limit under the Limiter's
// name, and lifts its block and its lockout.
func (l *Limiter) Reset(ctx context.Context, key string) error {
	if !l.features.Reset {
		return unsupported("reset")
	}
	req := store.ResetRequest{Name: l.guard.name, Key: key, Timeout: l.guard.timeout}
	if l.local != nil {
		_ = l.local.memory().Reset(ctx, req) // cannot fail
		l.local.seen().Reset(req.Name, key)
	}
	return l.operate(ctx, key, OutcomeReset, func(ctx context.Context) error { return l.store.Reset(ctx, req) })
}

// operate makes an operator's change to key, and has this replica take notice at once.
func (l *Limiter) operate(ctx context.Context, key string, outcome Outcome, do func(context.Context) error) error {
	var call storeCall
	err := l.mustCall(ctx, key, &call, do)
	l.cleared.forget()
	l.lines.Nudge(key)
	l.emit(ctx, outcome, &Decision{}, 0, &call, err)
	return err
}

// glance asks the store about key under a limit that has no state, which leaves
// only a lock to refuse it. It is also the guard's probe.
func (l *Limiter) glance(ctx context.Context, key string) (d Decision, err error) {
	d.key = key
	if d.plan, err = l.stateless(); err != nil {
		return d, err
	}
	var call storeCall
	err = l.guard.call(ctx, key, l.guard.timeout, &call, func(ctx context.Context) error {
		return d.fill(l.store.Take(ctx, store.TakeRequest{Limits: d.plan.set, Key: key, Peek: l.features.Peek, Timeout: call.timeout}))
	})
	if call.err != nil {
		l.emit(ctx, OutcomePeeked, &Decision{}, 0, &call, nil)
	}
	return d, err
}

// heedBlock takes back the admission of an unlimited key that is blocked.
func (d *Decision) heedBlock(ctx context.Context) {
	if !d.Allowed {
		return
	}
	if d.RetryAfter = d.plan.owner.blockedFor(ctx, d.key); d.RetryAfter > 0 {
		d.Allowed, d.Remaining, d.Locked, d.Blocked = false, 0, true, true
	}
}

// blockedFor returns how long an unlimited key is still blocked. No outage refuses
// such a key, unless this replica knows of its block.
func (l *Limiter) blockedFor(ctx context.Context, key string) time.Duration {
	if _, ok := l.store.(store.Blocker); !ok || !l.guard.inProcess && l.cleared.has(key) {
		return 0
	}
	d, err := l.glance(ctx, key)
	remote := !l.guard.inProcess
	switch {
	case !remote || l.local == nil || d.plan == nil:
	case err == nil:
		l.local.mirrorLock(&d)
	default:
		res := l.local.look(d.plan.set, key)
		d.Blocked, d.RetryAfter = res.Lock == store.Blocked, res.RetryAfter
	}
	if d.Blocked {
		return d.RetryAfter
	}
	if remote && err == nil {
		l.cleared.add(key)
	}
	return 0
}

const (
	clearedFor  = 250 * time.Millisecond
	mostCleared = 10_000
)

// clearedKeys are the unlimited keys that the store has lately said are not
// blocked, so that a busy one costs it four calls a second.
type clearedKeys struct {
	mu    sync.Mutex
	seed  maphash.Seed
	keys  map[uint64]bool
	until time.Time // when all are forgotten
}

func (c *clearedKeys) has(key string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Until(c.until) > 0 && c.keys[maphash.String(c.seed, key)]
}

func (c *clearedKeys) add(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Until(c.until) <= 0 {
		c.seed, c.keys, c.until = maphash.MakeSeed(), map[uint64]bool{}, time.Now().Add(clearedFor)
	}
	if len(c.keys) < mostCleared {
		c.keys[maphash.String(c.seed, key)] = true
	}
}

func (c *clearedKeys) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.until = time.Time{}
}
