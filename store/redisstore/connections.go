package redisstore

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/batch"
)

const (
	// A probe is patient, so that a short stall costs no good connection. One in
	// each pool is not, so that a pool full of dead ones soon has room for a new one.
	probeTimeout      = time.Second
	hastyProbeTimeout = 80 * time.Millisecond

	barredFor = 100 * time.Millisecond
)

// connections looks after the client's pooled connections to one server. go-redis
// finds a dead one only by using it, and counts on retries that Weir turns off.
type connections struct {
	store *Store
	node  redis.UniversalClient // nil if the client has several servers and this is none of them
	watch *batch.Shard

	detoured sync.Once

	sweeping turn
	swept    time.Time // when the last sweep began

	bar atomic.Pointer[bar]
}

// A turn is a lock that is held across I/O. Waiting for a mutex would stop the
// clock of a user's synctest bubble, and so the I/O too.
type turn chan struct{}

func (t turn) take() (giveBack func()) {
	t <- struct{}{}
	return func() { <-t }
}

// A bar fails calls without a try, for a moment.
type bar struct {
	err   error
	until time.Time
}

// turnsAway reports whether err is a refusal after which go-redis drops the connection.
func turnsAway(err error) bool {
	return redis.IsAuthError(err) || redis.IsMaxClientsError(err) || isReadOnly(err)
}

// barAfter keeps every call from dialling a server that turns each one away.
func (c *connections) barAfter(err error) {
	if turnsAway(err) {
		c.bar.Store(&bar{err, time.Now().Add(barredFor)})
	}
}

func (c *connections) barred() error {
	b := c.bar.Load()
	if b == nil {
		return nil
	}
	if time.Now().Before(b.until) {
		return b.err
	}
	c.bar.CompareAndSwap(b, nil)
	return nil
}

// sweep follows a trip that broke or hangs, and began at since. It has a Cluster
// client look for a new master, and probes all idle connections at once, so that
// go-redis drops those that died with that trip's.
func (c *connections) sweep(since time.Time, answered func()) {
	if cluster, ok := c.store.client.(*redis.ClusterClient); ok {
		if c.node != nil {
			c.detoured.Do(func() { c.node.AddHook(detour{c.watch}) })
		}
		cluster.ReloadState(context.Background())
	}
	defer c.sweeping.take()()
	if c.node == nil || c.swept.After(since) || c.store.closed.Load() {
		return
	}
	c.swept = time.Now()
	stats := c.node.PoolStats()
	var probes sync.WaitGroup
	for i := range stats.IdleConns {
		probes.Go(func() { c.probe(i == 0, false, answered) })
	}
	if stats.PipelineStats != nil {
		for i := range stats.PipelineStats.IdleConns {
			probes.Go(func() { c.probe(i == 0, true, answered) })
		}
	}
	probes.Wait()
}

// A detour keeps a Cluster client from asking a silent server who has taken its
// place. The client asks one server at a time, and would wait out its own timeouts.
type detour struct{ watch *batch.Shard }

func (detour) DialHook(next redis.DialHook) redis.DialHook { return next }

func (detour) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (d detour) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.FullName() == "cluster shards" && d.watch.Silent() {
			return os.ErrDeadlineExceeded
		}
		return next(ctx, cmd)
	}
}

// probe deletes a key that never exists. It is a write, so that a master that has
// become a replica refuses it.
func (c *connections) probe(hasty, pipelined bool, answered func()) {
	timeout, node := probeTimeout, c.node
	if hasty {
		timeout = hastyProbeTimeout
	}
	if client, ok := node.(*redis.Client); ok {
		node = client.WithTimeout(timeout)
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	cmd := onceCmd{redis.NewCmd(ctx, "del", c.store.prefix+"probe")}
	if pipelined {
		pipe := node.Pipeline()
		_ = pipe.Process(ctx, cmd)
		_, _ = pipe.Exec(ctx)
	} else {
		_ = node.Process(ctx, cmd)
	}
	if err := cmd.Err(); err == nil || isReply(err) {
		answered()
	}
}
