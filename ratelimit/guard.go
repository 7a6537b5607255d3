package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/circuit"
	"github.com/weir/weir/internal/expiring"
	"github.com/weir/weir/internal/throttle"
	"github.com/weir/weir/store"
)

const (
	outageFailures   = 3                      // in a row, before calls skip the store
	outageProbeEvery = 250 * time.Millisecond // from a failed probe to the next
	outageFullProbe  = 8                      // one in so many probes has its whole timeout
	outageSilence    = 20 * time.Millisecond  // of callers leaving unanswered, before the guard probes
	outageCalm       = time.Second            // without a failure, before stray ones count as over
	outageRetryAfter = time.Second            // what OutageRefuse tells a caller

	maxTroubledShards = 1024
	shardMemory       = time.Minute // a troubled shard that no key has reached for this long is forgotten
)

var errSkipped = fmt.Errorf("it is failing, and was not called: %w", store.ErrNotApplied)

// A guard makes every store call of a Limiter or a Cap. It bounds each, and keeps
// them away from the shards that are failing.
//
//	healthy → silent    a caller leaves before its answer
//	silent  → healthy   a call succeeds
//	silent  → skipped   a probe fails; logged
//	healthy → failing   a call fails; logged
//	failing → skipped   outageFailures in a row; only probes go through
//	skipped → failing   a probe succeeds
//	failing → healthy   that probe, or a call outageCalm after the last failure, writes; logged
//
// A caller waits for the probe that it makes, so most probes have a quarter of the
// timeout. Otherwise a worker that passes a few limiters in turn would always be in one.
// A shard that is busy, or cannot read one key, is answering: that counts as success.
// A caller's deadline may be a client's choice, so running out of it proves
// nothing. For such callers the guard sends the probe itself, in the background.
type guard struct {
	settings
	fleet        store.Fleet   // nil: one replica
	sharded      store.Sharded // nil: the store is one shard
	keepsTimeout bool          // the store bounds its own calls
	inProcess    bool          // a call is over sooner than the clock can be read

	// probe makes a call for key that changes nothing. It is nil where no caller can leave.
	probe func(ctx context.Context, key string)

	warning     throttle.Line // about a single call
	anyTroubled atomic.Bool   // written under mu
	mu          sync.Mutex    // also guards the fields of each shard
	troubled    expiring.Map[string, *shard]
	recoveredAt time.Time
}

// A shard is a part of the store that is not healthy.
type shard struct {
	name        string
	circuit     *circuit.Circuit
	silentSince time.Time // zero unless callers have left since the last answer
	lastFailure time.Time // zero while it is only silent
	probes      int
	probing     bool // in the background
}

// A storeCall is what the hooks are told of a call to the store.
type storeCall struct {
	made    bool
	wrote   bool          // set by the call itself; a store that refuses writes still answers the rest
	timeout time.Duration // for the call to pass on to the store
	took    time.Duration
	err     error // nil if the caller left: that is no failure of the store
}

func (g *guard) open(s settings) {
	var features store.LimitFeatures
	if limiter, ok := s.store.(store.Limiter); ok {
		features = limiter.LimitFeatures()
	}
	s.name, s.log = cmp.Or(s.name, defaultName), cmp.Or(s.log, slog.Default())
	s.timeout = cmp.Or(s.timeout, features.DefaultTimeout, defaultTimeout)
	g.settings, g.troubled.Max, g.troubled.TTL = s, maxTroubledShards, shardMemory
	g.sharded, _ = s.store.(store.Sharded)
	g.keepsTimeout, g.inProcess = features.KeepsTimeout, features.KeepsTimeout && features.InProcess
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
func (g *guard) call(ctx context.Context, key string, timeout time.Duration, c *storeCall, do func(context.Context) error) (err error) {
	var s *shard
	var ticket circuit.Ticket
	if c.timeout = timeout; g.anyTroubled.Load() {
		if s, ticket, err = g.admit(ctx, key, c); err != nil {
			return err
		}
	}
	if c.made = true; g.inProcess {
		err = do(ctx)
	} else {
		c.took, err = g.timed(ctx, c.timeout, do)
	}
	if err != nil || s != nil {
		g.record(ctx, key, s, ticket, c, err)
	}
	return err
}

func (g *guard) timed(ctx context.Context, timeout time.Duration, do func(context.Context) error) (time.Duration, error) {
	if !g.keepsTimeout {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	start := time.Now()
	err := do(ctx)
	return time.Since(start), err
}

// admit returns key's shard if that is troubled, or errSkipped. It shortens c if that is a probe.
func (g *guard) admit(ctx context.Context, key string, c *storeCall) (*shard, circuit.Ticket, error) {
	s := g.lock(key, false)
	defer g.mu.Unlock()
	if s == nil {
		return nil, circuit.Ticket{}, nil
	}
	if deadline, ok := ctx.Deadline(); ok && g.probe != nil && time.Until(deadline) < g.timeout && s.circuit.State() != circuit.Closed {
		if s.circuit.Wait() == 0 {
			g.startProbe(ctx, key, s)
		}
	} else if a := s.circuit.Admit(); a.Allowed {
		if a.Ticket.Probe() {
			if s.probes++; s.probes%outageFullProbe != 0 {
				c.timeout = min(c.timeout, max(c.timeout/4, defaultTimeout))
			}
		}
		return s, a.Ticket, nil
	}
	return nil, circuit.Ticket{}, errSkipped
}

// lock locks mu, and returns key's shard if that is troubled or is to become so.
func (g *guard) lock(key string, trouble bool) *shard {
	name := ""
	if g.sharded != nil {
		name = g.sharded.Shard(g.name, key)
	}
	g.mu.Lock()
	now := time.Now()
	s, known := g.troubled.Get(name, now)
	if !known && trouble {
		s = &shard{name: name, circuit: circuit.New(circuit.Config{
			Failures: outageFailures, CoolDown: outageProbeEvery, ProbeTimeout: max(outageCalm, g.timeout),
		})}
		g.troubled.Set(name, s, now)
	}
	g.anyTroubled.Store(g.troubled.Len() > 0)
	return s
}

// startProbe needs mu held. Its goroutine ends with that one call.
func (g *guard) startProbe(ctx context.Context, key string, s *shard) {
	if s.probing || g.probe == nil {
		return
	}
	s.probing = true
	go func() {
		g.probe(context.WithoutCancel(ctx), key)
		g.mu.Lock()
		defer g.mu.Unlock()
		s.probing = false
	}()
}

// record learns from a call's result. One that began while its shard was healthy
// has no s and the zero ticket, which counts only until the circuit first opens.
func (g *guard) record(ctx context.Context, key string, s *shard, ticket circuit.Ticket, c *storeCall, err error) {
	answered := true
	switch {
	case err == nil:
	case errors.Is(err, store.ErrApart):
		answered = false
	case ctx.Err() != nil:
		answered = false
		g.leave(ctx, key, c.took)
	case errors.Is(err, store.ErrBusy):
		g.warn(ctx, c, "ratelimit: the store is too busy for some calls, and their requests are refused", err)
	case errors.Is(err, store.ErrUnreadable):
		g.warn(ctx, c, "ratelimit: a key cannot be read, and the outage policy decides for it until it is reset or expires", err)
	default:
		c.err = err
		g.fail(ctx, key, ticket, err)
		return
	}
	if s != nil && answered {
		g.succeed(ctx, key, s, ticket, c.wrote && err == nil)
	} else if s != nil {
		s.circuit.Report(ticket, circuit.Neutral)
	}
}

// warn reports the failure of one call that says nothing of its shard, in the log at most once a minute.
func (g *guard) warn(ctx context.Context, c *storeCall, message string, err error) {
	c.err = err
	if g.warning.Due(time.Minute) {
		g.log.WarnContext(ctx, message, "name", g.name, "error", err)
	}
}

// leave notes a caller who left after waiting for took.
func (g *guard) leave(ctx context.Context, key string, took time.Duration) {
	s := g.lock(key, true)
	defer g.mu.Unlock()
	if s.silentSince.IsZero() {
		s.silentSince = time.Now().Add(-took)
	}
	if took > 0 && time.Since(s.silentSince) >= outageSilence {
		g.startProbe(ctx, key, s)
	}
}

func (g *guard) fail(ctx context.Context, key string, ticket circuit.Ticket, err error) {
	s := g.lock(key, true)
	first := s.lastFailure.IsZero()
	s.lastFailure = time.Now()
	if s.circuit.Report(ticket, circuit.Failure); !s.silentSince.IsZero() && time.Since(s.silentSince) >= g.timeout {
		s.circuit.Trip() // those who left had met the same failure
	}
	g.mu.Unlock()
	if first {
		g.log.WarnContext(ctx, "ratelimit: the store is failing, and the outage policy decides", "name", g.name, "error", err)
	}
}

func (g *guard) succeed(ctx context.Context, key string, s *shard, ticket circuit.Ticket, wrote bool) {
	current := g.lock(key, false)
	closed := s.circuit.Report(ticket, circuit.Success).Happened()
	s.silentSince = time.Time{}
	// A store that has failed again soon after a recovery is not believed on one probe.
	trusted := closed && time.Since(g.recoveredAt) >= shardMemory
	calm := time.Since(s.lastFailure) >= outageCalm && s.circuit.State() == circuit.Closed
	recovered := current == s && !s.lastFailure.IsZero() && wrote && (trusted || calm)
	if recovered {
		g.recoveredAt = time.Now()
	}
	if recovered || current == s && s.lastFailure.IsZero() {
		g.troubled.Delete(s.name)
	}
	g.mu.Unlock()
	if recovered {
		g.log.InfoContext(ctx, "ratelimit: the store has recovered", "name", g.name)
	}
}
