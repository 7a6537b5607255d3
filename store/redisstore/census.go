package redisstore

import (
	"context"
	_ "embed"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed limits/census.lua
var censusLua string

const (
	beatEvery   = time.Second
	replicaLife = 10 * time.Second // after its last beat, a replica stops counting
	idleBeats   = 30               // with no use of the store, after which beats pause
	maxNames    = 4096             // any more count as having one replica

	leaveTimeout = 250 * time.Millisecond
)

// A census counts the replicas that serve each name, by a heartbeat. Between
// beats it has only a timer, and an idle store has not even that.
type census struct {
	store   *Store
	limits  *limitState
	script  script
	replica string

	used atomic.Bool // since the last beat

	mu      sync.Mutex
	names   map[string]*headcount
	timer   *time.Timer // nil while paused
	idle    int
	stopped bool
}

// A headcount is the last few counts. The largest holds, since a Redis that has
// just come back has not yet heard from everyone.
type headcount [3]int

func newCensus(s *Store, limits *limitState, replica string) *census {
	return &census{store: s, limits: limits, script: newScript(censusLua), replica: replica, names: map[string]*headcount{}}
}

// Join implements [store.Fleet]. A replica counts until it is closed, or until
// about 40 s after it last used the Store.
func (s *Store) Join(name string) {
	c := s.limits.census
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.names[name] == nil && len(c.names) < maxNames {
		c.names[name] = &headcount{1}
		if c.timer != nil && c.timer.Stop() {
			c.timer = nil // beat now, not in a second
		}
	}
	c.resume()
}

// Replicas implements [store.Fleet].
func (s *Store) Replicas(name string) int {
	c := s.limits.census
	c.mu.Lock()
	defer c.mu.Unlock()
	if h := c.names[name]; h != nil {
		return slices.Max(h[:])
	}
	return 1
}

// wake notes that the store is in use.
func (c *census) wake() {
	if c.used.Load() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resume()
}

func (c *census) resume() {
	c.used.Store(true)
	if c.timer == nil && !c.stopped && (len(c.names) > 0 || c.limits.debts.any.Load()) {
		c.timer = time.AfterFunc(0, c.beat)
	}
}

func (c *census) beat() {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	names, cmds := c.report(ctx, replicaLife)

	reached, clientClosed := len(cmds) == 0, false
	c.mu.Lock()
	for i, cmd := range cmds {
		n, err := cmd.Int()
		if h := c.names[names[i]]; err == nil {
			*h, reached = headcount{max(n, 1), h[0], h[1]}, true
		}
		clientClosed = clientClosed || errors.Is(err, redis.ErrClosed)
	}
	c.schedule(clientClosed, len(c.names) > len(names))
	stopped := c.stopped
	c.mu.Unlock()

	if reached && !stopped {
		c.limits.batcher.learnRoutes(c.store.prefix)
		c.limits.debts.repayMany()
	}
}

// schedule sets the timer for the next beat, or pauses.
func (c *census) schedule(clientClosed, newNames bool) {
	c.idle++
	if c.used.Swap(false) || c.limits.debts.any.Load() {
		c.idle = 0
	}
	switch {
	case c.stopped || clientClosed || c.idle > idleBeats:
		c.timer = nil
	case newNames:
		c.timer.Reset(0)
	default:
		c.timer.Reset(beatEvery)
	}
}

// report tells Redis that this replica serves its names for life longer.
func (c *census) report(ctx context.Context, life time.Duration) ([]string, []*redis.Cmd) {
	c.mu.Lock()
	names := slices.Collect(maps.Keys(c.names))
	c.mu.Unlock()
	calls := make([][]any, len(names))
	for i, name := range names {
		calls[i] = []any{nil, nil, 1, c.store.key("n", name), c.replica, life.Milliseconds()}
	}
	return names, c.store.calls.sendAll(ctx, c.script, calls)
}

// close stops the beats and leaves the count. If Redis does not hear of that, the
// replica drops out after replicaLife.
func (c *census) close(ctx context.Context) {
	c.mu.Lock()
	c.stopped = true
	if c.timer != nil {
		c.timer.Stop()
	}
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	go func() { c.report(ctx, 0); cancel() }()
	<-ctx.Done()
}
