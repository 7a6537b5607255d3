package ratelimit

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/circuit"
	"github.com/weir/weir/internal/expiring"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

const (
	outageFailures   = 3                      // in a row, before calls skip the store
	outageProbeEvery = 250 * time.Millisecond // from a failed probe to the next
	outageCalm       = time.Second            // without a failure, before stray ones count as over
	outageRetryAfter = time.Second            // what OutageRefuse tells a caller

	maxFailingShards = 1024
	shardMemory      = time.Minute // a failing shard that no key has reached for this long is forgotten
)

var errSkipped = fmt.Errorf("it is failing, and was not called: %w", store.ErrNotApplied)

// A guard makes every store call of a Limiter or a Cap. It bounds each, and keeps
// them away from the shards that are failing.
//
//	healthy → failing   a call fails; logged
//	failing → skipped   outageFailures in a row; only probes go through
//	skipped → healthy   a probe succeeds; logged
//	failing → healthy   a call succeeds, outageCalm after the last failure; logged
type guard struct {
	settings
	fleet        store.Fleet   // nil: one replica
	sharded      store.Sharded // nil: the store is one shard
	keepsTimeout bool          // the store bounds its own calls
	inProcess    bool          // a call is over sooner than the clock can be read

	troubled atomic.Bool // failing is not empty; written under mu
	mu       sync.Mutex
	failing  expiring.Map[string, *failingShard]
}

type failingShard struct {
	circuit     *circuit.Circuit
	lastFailure time.Time
}

// A storeCall is what the hooks are told of a call to the store.
type storeCall struct {
	made bool
	took time.Duration
	err  error // nil if the caller left: that is no failure of the store
}

func (g *guard) open(s settings) {
	s.name, s.timeout, s.log = cmp.Or(s.name, defaultName), cmp.Or(s.timeout, defaultTimeout), cmp.Or(s.log, slog.Default())
	g.settings, g.failing.Max, g.failing.TTL = s, maxFailingShards, shardMemory
	g.sharded, _ = s.store.(store.Sharded)
	_, g.inProcess = s.store.(*memstore.Store)
	if g.fleet, _ = s.store.(store.Fleet); g.fleet != nil {
		g.fleet.Join(s.name)
	}
}

// replicas returns how many share the store's counts, at least 1.
func (g *guard) replicas() int {
	if g.fleet == nil {
		return 1
	}
	return max(g.fleet.Replicas(g.name), 1)
}

// call runs do within timeout, unless key's shard is being skipped, and describes that in c.
func (g *guard) call(ctx context.Context, key string, timeout time.Duration, c *storeCall, do func(context.Context) error) error {
	var shard *failingShard
	var admission circuit.Admission
	if g.troubled.Load() {
		if shard = g.find(key); shard != nil {
			if admission = shard.circuit.Admit(); !admission.Allowed {
				return errSkipped
			}
		}
	}
	bounded, start := ctx, time.Time{}
	if !g.keepsTimeout {
		var cancel context.CancelFunc
		bounded, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	if !g.inProcess {
		start = time.Now()
	}
	err := do(bounded)
	if c.made = true; !g.inProcess {
		c.took = time.Since(start)
	}
	switch {
	case err != nil && ctx.Err() == nil:
		c.err = err
		g.fail(ctx, key, admission.Ticket, err)
	case shard == nil:
	case err == nil:
		g.succeed(ctx, key, shard, admission.Ticket)
	default:
		shard.circuit.Report(admission.Ticket, circuit.Neutral)
	}
	return err
}

func (g *guard) shardOf(key string) string {
	if g.sharded == nil {
		return ""
	}
	return g.sharded.Shard(g.name, key)
}

// find returns key's shard, if that is failing.
func (g *guard) find(key string) *failingShard {
	name := g.shardOf(key)
	g.mu.Lock()
	defer g.mu.Unlock()
	shard, _ := g.failing.Get(name, time.Now())
	g.troubled.Store(g.failing.Len() > 0)
	return shard
}

// fail counts a failure. A call that began while its shard was healthy has the
// zero ticket, which counts only until the circuit first opens.
func (g *guard) fail(ctx context.Context, key string, ticket circuit.Ticket, err error) {
	name, now := g.shardOf(key), time.Now()
	g.mu.Lock()
	shard, known := g.failing.Get(name, now)
	if !known {
		shard = &failingShard{circuit: circuit.New(circuit.Config{Failures: outageFailures, CoolDown: outageProbeEvery, ProbeTimeout: outageCalm})}
		g.failing.Set(name, shard, now)
		g.troubled.Store(true)
	}
	shard.lastFailure = now
	g.mu.Unlock()
	if shard.circuit.Report(ticket, circuit.Failure); !known {
		g.log.WarnContext(ctx, "ratelimit: the store is failing, and the outage policy decides", "name", g.name, "error", err)
	}
}

func (g *guard) succeed(ctx context.Context, key string, shard *failingShard, ticket circuit.Ticket) {
	closed, name, now := shard.circuit.Report(ticket, circuit.Success).Happened(), g.shardOf(key), time.Now()
	g.mu.Lock()
	current, _ := g.failing.Get(name, now)
	calm := now.Sub(shard.lastFailure) >= outageCalm && shard.circuit.State() == circuit.Closed
	recovered := current == shard && (closed || calm)
	if recovered {
		g.failing.Delete(name)
	}
	g.mu.Unlock()
	if recovered {
		g.log.InfoContext(ctx, "ratelimit: the store has recovered", "name", g.name)
	}
}
