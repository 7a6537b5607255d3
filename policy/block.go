package policy

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/ratelimit"
)

// maxRemembered bounds the blocks that a Policy carries over a reload.
const maxRemembered = 10_000

// Block refuses a key, given as for [Policy.Usage], for d: on every replica, under
// every plan, and at each rule that asks for the key.
//
// The store keeps a block with each of the key's allowances. When a reload adds a rule
// or a plan, the Policy that made the block extends it, for up to 10,000 keys. If that
// process has ended by then, call Block again.
//
// Like Unblock and Reset, it makes a store call for each of the key's allowances. After
// an error it may have reached only some, and is safe to repeat.
func (p *Policy) Block(ctx context.Context, name, value string, d time.Duration) error {
	if d <= 0 {
		return fmt.Errorf("%w: a block of %v; give how long to refuse the key, or lift a block with Unblock", ErrBadQuery, d)
	}
	for k := (namedKey{name, value}); ; {
		s := p.current.Load()
		if err := p.operate(ctx, s, k, blockFor(d)); err != nil {
			return err
		}
		if p.blocks.remember(k, d); p.current.Load() == s { // or else a reload has passed it by
			return nil
		}
	}
}

// Unblock lifts a key's block and its lockouts, and keeps what it has used.
func (p *Policy) Unblock(ctx context.Context, name, value string) error {
	return p.operate(ctx, p.current.Load(), namedKey{name, value}, (*ratelimit.Limiter).Unblock)
}

// Reset gives a key all its allowances back, and lifts its block and its lockouts.
func (p *Policy) Reset(ctx context.Context, name, value string) error {
	return p.operate(ctx, p.current.Load(), namedKey{name, value}, (*ratelimit.Limiter).Reset)
}

type namedKey struct{ name, value string }

// An operation is what an operator does at each of a key's places.
type operation func(l *ratelimit.Limiter, ctx context.Context, key string) error

func blockFor(d time.Duration) operation {
	return func(l *ratelimit.Limiter, ctx context.Context, key string) error { return l.Block(ctx, key, d) }
}

// A place is a key in the store, and a Limiter that uses it. Each remembers a block for its own outages.
type place struct {
	limiter *ratelimit.Limiter
	key     string
}

func (p *Policy) placesOf(s *snapshot, k namedKey) (map[place]bool, error) {
	claims, err := p.claimsOf(s, k.name, k.value, nil)
	places := map[place]bool{}
	for _, cl := range claims {
		for _, key := range []string{cl.own, cl.counted, cl.twin} {
			if key != "" {
				places[place{p.limiters[cl.d.onOutage], key}] = true
			}
		}
	}
	return places, err
}

func (p *Policy) operate(ctx context.Context, s *snapshot, k namedKey, do operation) error {
	places, err := p.placesOf(s, k)
	if err != nil {
		return err
	}
	return atEach(ctx, places, do)
}

func atEach(ctx context.Context, places map[place]bool, do operation) error {
	var calls errgroup.Group
	calls.SetLimit(maxCalls)
	for at := range places {
		calls.Go(func() error { return do(at.limiter, ctx, at.key) })
	}
	return calls.Wait()
}

// blocks are those that a Policy has made, each with its end.
type blocks struct {
	mu    sync.Mutex
	until map[namedKey]time.Time
}

func (b *blocks) remember(k namedKey, d time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.until) >= maxRemembered {
		b.dropEnded()
	}
	if until, known := b.until[k]; time.Until(until) < d && (known || len(b.until) < maxRemembered) {
		b.until[k] = time.Now().Add(d)
	}
}

func (b *blocks) dropEnded() {
	now := time.Now()
	maps.DeleteFunc(b.until, func(_ namedKey, until time.Time) bool { return until.Before(now) })
}

// extendBlocks blocks the remembered keys at the places that next has and last lacked.
// What last's places hold says for how long, since any replica may have lifted a block.
func (p *Policy) extendBlocks(ctx context.Context, last, next *snapshot) {
	p.blocks.mu.Lock()
	p.blocks.dropEnded()
	keys := slices.Collect(maps.Keys(p.blocks.until))
	p.blocks.mu.Unlock()

	var calls errgroup.Group
	calls.SetLimit(maxCalls)
	for _, k := range keys {
		calls.Go(func() error { return p.extendBlock(ctx, last, next, k) })
	}
	if err := calls.Wait(); err != nil {
		p.env.Logger.ErrorContext(ctx, "policy: a block could not be extended to the new rules and plans; call Block again", "file", p.path, "error", err)
	}
}

func (p *Policy) extendBlock(ctx context.Context, last, next *snapshot, k namedKey) error {
	old, _ := p.placesOf(last, k) // none, if no rule has that key
	added, _ := p.placesOf(next, k)
	if maps.DeleteFunc(added, func(at place, _ bool) bool { return old[at] }); len(added) == 0 {
		return nil
	}
	for at := range old {
		usage, err := (&ratelimit.Charge{Limiter: at.limiter, Key: at.key}).Usage(ctx)
		if err != nil {
			return err
		}
		if left := usage[0].BlockedFor; left > 0 {
			return atEach(ctx, added, blockFor(left))
		}
	}
	return nil
}
