package ratelimit

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/circuit"
	"github.com/weir/weir/internal/expiring"
	"github.com/weir/weir/store"
)

// An Outage is what to do while the store fails or is too slow. As text it is
// "local", "allow" or "refuse".
type Outage uint8

const (
	// OutageLocal enforces this replica's share of the limit, in memory.
	OutageLocal Outage = iota
	// OutageAllow admits everything.
	OutageAllow
	// OutageRefuse refuses everything.
	OutageRefuse
)

func (o Outage) String() string {
	if o > OutageRefuse {
		return fmt.Sprintf("Outage(%d)", uint8(o))
	}
	return [...]string{"local", "allow", "refuse"}[o]
}

// MarshalText implements encoding.TextMarshaler.
func (o Outage) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler, in any letter case.
func (o *Outage) UnmarshalText(text []byte) error {
	for known := range OutageRefuse + 1 {
		if strings.EqualFold(strings.TrimSpace(string(text)), known.String()) {
			*o = known
			return nil
		}
	}
	return fmt.Errorf("ratelimit: outage policy %q is unknown; use local, allow or refuse", text)
}

const (
	outageFailures   = 3                      // in a row, before calls skip the store
	outageProbeEvery = 250 * time.Millisecond // from a failed probe to the next
	outageCalm       = time.Second            // without a failure, before stray ones count as over
	outageRetryAfter = time.Second            // what OutageRefuse tells a caller

	maxFailingShards = 1024
	shardMemory      = time.Minute // a failing shard that no key has reached for this long is forgotten
)

// A guard keeps calls away from the parts of a store that are failing.
//
//	healthy → failing   a call fails; logged
//	failing → skipped   outageFailures in a row; only probes go through
//	skipped → healthy   a probe succeeds; logged
//	failing → healthy   a call succeeds, outageCalm after the last failure; logged
type guard struct {
	name    string
	sharded store.Sharded // nil: the store is one shard
	log     *slog.Logger

	troubled atomic.Bool // failing is not empty; written under mu
	mu       sync.Mutex
	failing  expiring.Map[string, *failingShard]
}

type failingShard struct {
	name        string
	circuit     *circuit.Circuit
	lastFailure time.Time // guarded by guard.mu
}

// A pass is a guard's answer to one call.
type pass struct {
	skip   bool          // do not call the store
	shard  *failingShard // nil if the shard was healthy
	ticket circuit.Ticket
}

func newGuard(name string, sharded store.Sharded, log *slog.Logger) *guard {
	g := &guard{name: name, sharded: sharded, log: log}
	g.failing.Max, g.failing.TTL = maxFailingShards, shardMemory
	return g
}

// enter says whether to call the store for key. Unless the pass says skip, the
// call's result must go to leave.
func (g *guard) enter(key string) pass {
	if !g.troubled.Load() {
		return pass{}
	}
	return g.admit(key)
}

func (g *guard) admit(key string) pass {
	name := g.shardOf(key)
	g.mu.Lock()
	shard, ok := g.failing.Get(name, time.Now())
	g.troubled.Store(g.failing.Len() > 0)
	g.mu.Unlock()
	if !ok {
		return pass{}
	}
	a := shard.circuit.Admit()
	return pass{skip: !a.Allowed, shard: shard, ticket: a.Ticket}
}

func (g *guard) shardOf(key string) string {
	if g.sharded == nil {
		return ""
	}
	return g.sharded.Shard(g.name, key)
}

// leave records a call's result, and reports whether the store failed. An error
// after ctx has ended is the caller's own doing, and no failure.
func (g *guard) leave(ctx context.Context, p pass, key string, err error) (failed bool) {
	return (err != nil || p.shard != nil) && g.record(ctx, p, key, err)
}

func (g *guard) record(ctx context.Context, p pass, key string, err error) (failed bool) {
	switch {
	case err == nil:
		g.succeed(ctx, p)
	case ctx.Err() == nil:
		g.fail(ctx, p, key, err)
		return true
	case p.shard != nil:
		p.shard.circuit.Report(p.ticket, circuit.Neutral)
	}
	return false
}

func (g *guard) fail(ctx context.Context, p pass, key string, err error) {
	now := time.Now()
	if p.shard == nil {
		var first bool
		if p, first = g.trouble(g.shardOf(key), now); first {
			g.log.WarnContext(ctx, "ratelimit: the store is failing, and the outage policy decides", "name", g.name, "error", err)
		}
	}
	g.mu.Lock()
	p.shard.lastFailure = now
	g.mu.Unlock()
	p.shard.circuit.Report(p.ticket, circuit.Failure)
}

// trouble marks a shard as failing. Its pass has the zero ticket, which counts
// only until the circuit first opens.
func (g *guard) trouble(name string, now time.Time) (p pass, first bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	shard, known := g.failing.Get(name, now)
	if !known {
		shard = &failingShard{name: name, lastFailure: now, circuit: circuit.New(circuit.Config{
			Failures: outageFailures, CoolDown: outageProbeEvery, ProbeTimeout: outageCalm,
		})}
		g.failing.Set(name, shard, now)
		g.troubled.Store(true)
	}
	return pass{shard: shard}, !known
}

func (g *guard) succeed(ctx context.Context, p pass) {
	closed, now := p.shard.circuit.Report(p.ticket, circuit.Success).Happened(), time.Now()
	g.mu.Lock()
	current, _ := g.failing.Get(p.shard.name, now)
	calm := now.Sub(p.shard.lastFailure) >= outageCalm && p.shard.circuit.State() == circuit.Closed
	recovered := current == p.shard && (closed || calm)
	if recovered {
		g.failing.Delete(p.shard.name)
		g.troubled.Store(g.failing.Len() > 0)
	}
	g.mu.Unlock()
	if recovered {
		g.log.InfoContext(ctx, "ratelimit: the store has recovered", "name", g.name)
	}
}
