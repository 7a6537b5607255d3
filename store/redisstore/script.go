package redisstore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/store"
)

var errClosed = fmt.Errorf("redisstore: the store is closed: %w", store.ErrNotApplied)

// A script is Lua source and its SHA-1. One with no SHA-1 is always sent whole.
type script struct{ source, sha string }

func newScript(source string) *script {
	return &script{source: source, sha: redis.NewScript(source).Hash()}
}

// A scriptCall is one EVAL, and afterwards its reply.
type scriptCall struct {
	script *script
	args   []any // two that process fills in, the number of keys, the keys and ARGV
	cmd    *redis.Cmd
}

// on returns a call with one key.
func (sc *script) on(key string, argv ...any) scriptCall {
	return scriptCall{script: sc, args: append([]any{nil, nil, 1, key}, argv...)}
}

// onceCmd is a command that go-redis never sends again after a lost reply,
// which would run its script twice.
type onceCmd struct{ *redis.Cmd }

func (onceCmd) NoRetry() bool { return true }

// trip sends a batch as the calls that build makes of it. Only if together is true
// may a call have several keys. several says that the batch has any use for that.
func (sh *shard) trip(several bool, build func(together bool) []scriptCall) (calls []scriptCall, answered bool) {
	s := sh.store
	s.fleet.Wake()
	together := several && s.survey.learn(sh)
	calls = build(together)
	answered = sh.exchange(calls)
	if together && hasCode(calls[0].cmd.Err(), "CROSSSLOT") { // it has become a cluster since the survey
		s.survey.verdict.Store(isSharded)
		calls = build(false)
		answered = sh.exchange(calls)
	}
	if answered {
		s.shards.learnRoutes()
		sh.checkUp()
	}
	return calls, answered
}

// exchange runs each call at most once, and reports whether Redis answered. It
// blocks for as long as the client does.
func (sh *shard) exchange(calls []scriptCall) (answered bool) {
	if err := sh.conns.barred(); err != nil {
		for i := range calls {
			calls[i].cmd = redis.NewCmdResult(nil, sh.explain(err))
		}
		return false
	}
	began, unsent := time.Now(), make([]*scriptCall, len(calls))
	for i := range calls {
		unsent[i] = &calls[i]
	}
	sh.process(unsent)
	if again := slices.DeleteFunc(unsent, func(c *scriptCall) bool { return !isReadOnly(c.cmd.Err()) }); len(again) > 0 {
		sh.watch.Heard()
		sh.conns.sweep(began, sh.watch.Heard) // the address may lead to a new master by now
		sh.process(again)
	}

	broke := false
	for _, call := range calls {
		err := call.cmd.Err()
		if err == nil || isReply(err) {
			answered = true
		} else {
			broke = true
		}
		if err != nil {
			sh.conns.barAfter(err)
			call.cmd.SetErr(sh.explain(err))
		}
	}
	if broke {
		sh.conns.sweep(began, sh.watch.Heard)
	}
	return answered
}

// process sends calls in one round trip, and again those that found no script. It
// always uses a pipeline, for which go-redis keeps connections that the rest of
// the program's commands cannot take.
func (sh *shard) process(calls []*scriptCall) {
	ctx := context.Background()
	for round := 0; ; round++ {
		pipe := sh.store.client.Pipeline()
		for i, c := range calls {
			// One copy of the source serves the calls behind it, unless a proxy parts them.
			args, first := c.args, i == 0 || calls[i-1].script != c.script
			if round > 0 {
				args = slices.Clone(args)
			}
			if args[0], args[1] = "evalsha", c.script.sha; c.script.sha == "" || round > 1 || round == 1 && first {
				args[0], args[1] = "eval", c.script.source
			}
			c.cmd = redis.NewCmd(ctx, args...)
			c.cmd.SetFirstKeyPos(3)
			_ = pipe.Process(ctx, onceCmd{c.cmd})
		}
		_, _ = pipe.Exec(ctx) // each command holds its own error
		if round == 2 || !slices.ContainsFunc(calls, foundNoScript) {
			return
		}
		calls = slices.DeleteFunc(slices.Clone(calls), func(c *scriptCall) bool { return !foundNoScript(c) })
		sh.watch.Heard()
	}
}

func foundNoScript(c *scriptCall) bool { return hasCode(c.cmd.Err(), "NOSCRIPT") }

func isReadOnly(err error) bool { return hasCode(err, "READONLY") }

func isReply(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// hasCode reports whether Redis answered with one of these error codes. Redis 6
// puts words of its own before the code of an error from inside a script.
func hasCode(err error, codes ...string) bool {
	if err == nil {
		return false
	}
	reply, ok := errors.AsType[redis.Error](err)
	return ok && slices.ContainsFunc(codes, func(code string) bool {
		return strings.HasPrefix(reply.Error(), code+" ") || strings.Contains(reply.Error(), "-"+code+" ")
	})
}

// explain marks the failures after which the script certainly has changed nothing.
// Redis refuses a script's first write or none.
func (sh *shard) explain(err error) error {
	if _, cluster := sh.store.client.(*redis.ClusterClient); !cluster && hasCode(err, "MOVED", "ASK") {
		return fmt.Errorf("this Redis is a Cluster, so make the client with redis.NewClusterClient: %w: %w", err, store.ErrNotApplied)
	}
	op, isNet := errors.AsType[*net.OpError](err)
	if isNet && op.Op == "dial" || errors.Is(err, redis.ErrPoolTimeout) || errors.Is(err, redis.ErrPoolExhausted) || turnsAway(err) ||
		hasCode(err, "LOADING", "BUSY", "OOM", "MISCONF", "NOREPLICAS", "CLUSTERDOWN", "MASTERDOWN", "TRYAGAIN", "MOVED", "ASK", "CROSSSLOT") ||
		hasCode(err, "NOPERM") && !strings.Contains(err.Error(), "script:") {
		return fmt.Errorf("%w: %w", err, store.ErrNotApplied)
	}
	return err
}
