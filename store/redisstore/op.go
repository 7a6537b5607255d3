package redisstore

import (
	"errors"

	"github.com/weir/weir/internal/batch"
)

var errShortReply = errors.New("a script's reply does not match its call")

// An op is one operation on one key, for a script that takes any number of them
// and replies with one value for each.
type op struct {
	batch.Call
	key   string
	args  []any
	reply any
}

// opCalls returns one call for all of ops, or one for each. ARGV is head, and then
// the arguments of each op.
func opCalls(sc *script, ops []*op, together bool, head ...any) []scriptCall {
	size := 1
	if together {
		size = len(ops)
	}
	calls := make([]scriptCall, 0, len(ops)/size+1)
	for ; len(ops) > 0; ops = ops[size:] {
		args := append(make([]any, 0, 3+len(head)+size*(1+len(ops[0].args))), nil, nil, size)
		for _, o := range ops[:size] {
			args = append(args, o.key)
		}
		args = append(args, head...)
		for _, o := range ops[:size] {
			args = append(args, o.args...)
		}
		calls = append(calls, scriptCall{script: sc, args: args})
	}
	return calls
}

// answerOps hands out the replies to opCalls.
func answerOps(ops []*op, calls []scriptCall) {
	size := len(ops) / len(calls)
	for i, call := range calls {
		replies, err := call.cmd.Slice()
		if err == nil && len(replies) != size {
			err = errShortReply
		}
		for j, o := range ops[i*size:][:size] {
			if o.Err = err; err == nil {
				o.reply = replies[j]
			}
		}
	}
}
