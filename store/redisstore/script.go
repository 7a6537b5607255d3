package redisstore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/store"
)

const (
	// maxCalls bounds the goroutines that wait on Redis for callers of run.
	maxCalls = 4096

	// callTimeout bounds a call that outlives its caller. It is long, so that a
	// slow connection is finished and pooled instead of being dialled again.
	callTimeout = 30 * time.Second
)

var (
	errClosed = fmt.Errorf("redisstore: the store is closed: %w", store.ErrNotApplied)
	errBusy   = fmt.Errorf("redisstore: too many calls are waiting on Redis: %w", store.ErrNotApplied)
)

// A script is Lua source and its SHA-1.
type script struct{ source, sha string }

func newScript(source string) script {
	return script{source: source, sha: redis.NewScript(source).Hash()}
}

// onceCmd is a command that go-redis never sends again after a lost reply,
// which would run its script twice.
type onceCmd struct{ *redis.Cmd }

func (onceCmd) NoRetry() bool { return true }

// newScriptCmd takes the arguments of EVAL or EVALSHA, the command's name first.
func newScriptCmd(ctx context.Context, args []any) *redis.Cmd {
	cmd := redis.NewCmd(ctx, args...)
	cmd.SetFirstKeyPos(3)
	return cmd
}

// A caller runs scripts, each at most once.
type caller struct {
	client  redis.UniversalClient
	pending atomic.Int64
	closed  atomic.Bool
	onUse   func() // told of each call of run
}

func (c *caller) close() { c.closed.Store(true) }

// run runs sc on key and returns when it has answered or ctx has ended. A
// default client ignores contexts, so another goroutine makes the call. The
// command is never nil, and holds the error too.
func (c *caller) run(ctx context.Context, sc script, key string, args ...any) *redis.Cmd {
	fail := func(err error) *redis.Cmd { return redis.NewCmdResult(nil, err) }
	if c.closed.Load() {
		return fail(errClosed)
	}
	if err := ctx.Err(); err != nil {
		return fail(fmt.Errorf("redisstore: %w: %w", err, store.ErrNotApplied))
	}
	if c.pending.Add(1) > maxCalls {
		c.pending.Add(-1)
		return fail(errBusy)
	}
	c.onUse()
	done := make(chan *redis.Cmd, 1)
	go func() {
		defer c.pending.Add(-1)
		growStack()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
		defer cancel()
		done <- c.send(ctx, sc, append([]any{nil, nil, 1, key}, args...))
	}()
	select {
	case cmd := <-done:
		return cmd
	case <-ctx.Done():
		return fail(fmt.Errorf("redisstore: waiting for Redis: %w", ctx.Err()))
	}
}

// send runs sc and blocks for as long as the client does. It fills in the
// first two of args; the rest are the number of keys, the keys and ARGV.
func (c *caller) send(ctx context.Context, sc script, args []any) *redis.Cmd {
	return c.sendAll(ctx, sc, [][]any{args})[0]
}

// sendAll is send for several calls, in one round trip to each shard.
func (c *caller) sendAll(ctx context.Context, sc script, calls [][]any) []*redis.Cmd {
	cmds := make([]*redis.Cmd, len(calls))
	for i, args := range calls {
		args[0], args[1] = "evalsha", sc.sha
		cmds[i] = newScriptCmd(ctx, args)
	}
	c.process(ctx, cmds)

	// Their neighbours have run, so only those that found no script go again.
	var again []*redis.Cmd
	for i, cmd := range cmds {
		if isNoScript(cmd.Err()) {
			cmds[i] = newScriptCmd(ctx, append([]any{"eval", sc.source}, calls[i][2:]...))
			again = append(again, cmds[i])
		}
	}
	c.process(ctx, again)
	for _, cmd := range cmds {
		cmd.SetErr(explain(cmd.Err()))
	}
	return cmds
}

// process leaves each result in its command, which is the only place where an
// auto-pipelining client reports it.
func (c *caller) process(ctx context.Context, cmds []*redis.Cmd) {
	switch len(cmds) {
	case 0:
	case 1:
		_ = c.client.Process(ctx, onceCmd{cmds[0]})
	default:
		pipe := c.client.Pipeline()
		for _, cmd := range cmds {
			_ = pipe.Process(ctx, onceCmd{cmd})
		}
		_, _ = pipe.Exec(ctx)
	}
}

// growStack gives a new goroutine the stack that go-redis needs while there is
// nothing on it to move. Growing it deep in a call takes a tenth of a round trip.
//
//go:noinline
func growStack() {
	var frame [12 << 10]byte
	runtime.KeepAlive(&frame)
}

func isNoScript(err error) bool { return err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") }

// explain marks the failures after which the script certainly has not run.
func explain(err error) error {
	if err == nil || errors.Is(err, redis.Nil) {
		return err
	}
	op, isNet := errors.AsType[*net.OpError](err)
	if isNet && op.Op == "dial" || errors.Is(err, redis.ErrPoolTimeout) || errors.Is(err, redis.ErrPoolExhausted) ||
		redis.IsLoadingError(err) || redis.IsClusterDownError(err) || redis.IsMasterDownError(err) || redis.IsReadOnlyError(err) ||
		redis.IsOOMError(err) {
		return fmt.Errorf("redisstore: %w: %w", err, store.ErrNotApplied)
	}
	return fmt.Errorf("redisstore: %w", err)
}
