package console

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/ratelimit"
)

// WatchLimiter lets the console look up, reset and block the keys of l.
func (c *Console) WatchLimiter(l *ratelimit.Limiter) { watch(c, &c.watched.limiters, l) }

// WatchCap lets the console show the slots that a key holds in cp.
func (c *Console) WatchCap(cp *ratelimit.Cap) { watch(c, &c.watched.caps, cp) }

// WatchPolicy lets the console show the state of p's file, explain a request, and
// look up, reset and block its keys.
func (c *Console) WatchPolicy(p *policy.Policy) { watch(c, &c.watched.policies, p) }

// WatchRunner lets the console look up and forget the records of r.
func (c *Console) WatchRunner(r *idempotency.Runner) { watch(c, &c.watched.runners, r) }

type watchList struct {
	mu sync.Mutex
	parts
}

// The slices of parts are only appended to, so a copy needs no lock.
type parts struct {
	limiters []*ratelimit.Limiter
	caps     []*ratelimit.Cap
	policies []*policy.Policy
	runners  []*idempotency.Runner
}

func watch[T any](c *Console, list *[]*T, part *T) {
	if part == nil {
		panic("console: a Watch method was given nil; make the part first, and check its error")
	}
	c.watched.mu.Lock()
	defer c.watched.mu.Unlock()
	if !slices.Contains(*list, part) {
		*list = append(*list, part)
	}
}

func (c *Console) parts() parts {
	c.watched.mu.Lock()
	defer c.watched.mu.Unlock()
	return c.watched.parts
}

// A place is where a key can stand: a Limiter, a Cap, or one of a Policy's keys.
type place struct {
	name string
	read func(ctx context.Context, key string) ([]allowance, error)
	keys operator // nil for a Cap
}

// An operator changes keys.
type operator interface {
	Reset(ctx context.Context, key string) error
	Block(ctx context.Context, key string, d time.Duration) error
	Unblock(ctx context.Context, key string) error
}

func placeName(name, keyName string) string {
	if keyName == "" {
		return name
	}
	return name + ": " + keyName
}

func (c *Console) places() (places []place) {
	parts := c.parts()
	for _, l := range parts.limiters {
		places = append(places, place{name: l.Name(), keys: l, read: func(ctx context.Context, key string) ([]allowance, error) {
			usage, err := l.Usage(ctx, key)
			return []allowance{allowanceOf(usage)}, err
		}})
	}
	for _, cp := range parts.caps {
		places = append(places, place{name: cp.Name(), read: func(ctx context.Context, key string) ([]allowance, error) {
			held, most, err := cp.Usage(ctx, key)
			return []allowance{{Slots: &slots{held, most}}}, err
		}})
	}
	for _, p := range parts.policies {
		places = append(places, placesOf(p)...)
	}
	return places
}
