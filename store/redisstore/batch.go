package redisstore

import (
	"slices"

	"github.com/weir/weir/internal/batch"
	"github.com/weir/weir/internal/fleet"
)

// A job is one caller's step on a key's limits. One with no step only has the key's debt paid.
type job struct {
	batch.Call
	key string
	step
	*answer       // shared by its group
	rank    int64 // among the equal requests that shared one step
}

// A group is the jobs that one step answers: equal requests for one key, or a job alone.
type group struct {
	key string
	step
	answer
	pays *fleet.Payment // if this is the first of its charges
}

// sendSteps answers jobs in one round trip.
func (sh *shard) sendSteps(jobs []*job) batch.Trip {
	groups, groupOf := groupJobs(jobs, sh.store.fleet)
	if len(groups) == 0 {
		return batch.Trip{}
	}
	answered := sh.sendGroups(groups)
	for i := range groups {
		if g := &groups[i]; g.pays != nil {
			g.pays.Done(g.err)
		}
	}
	for i, j := range jobs {
		if j.kind != 0 {
			j.answer = &groups[groupOf[i]].answer
			j.Err = j.err
		}
	}
	return batch.Trip{Answered: answered, Steps: len(groups)}
}

// groupJobs merges equal requests into one step, and ranks them by arrival. What a
// key owes from an outage goes ahead of its steps.
func groupJobs(jobs []*job, debts *fleet.Fleet) (groups []group, groupOf []int) {
	type request struct {
		key    string
		limits uint64
		cost   int64
	}
	size := len(jobs)
	if jobs[0].key == jobs[size-1].key {
		size = 1 // most likely all of them are for that key
	}
	groups, groupOf = make([]group, 0, size), make([]int, len(jobs))
	open := make(map[request]int, size)
	for i, j := range jobs {
		if p := debts.Collect(j.key); p != nil {
			for _, c := range p.Charges {
				groups = append(groups, group{key: j.key, step: settleStep(c.Set, 0, c.Amount)})
			}
			groups[len(groups)-len(p.Charges)].pays = p
		}
		groupOf[i] = len(groups)
		if j.kind == kindTake && j.y == 1 {
			r := request{j.key, j.set.Hash(), j.x}
			if at, ok := open[r]; ok {
				groupOf[i], j.rank = at, groups[at].y
				groups[at].y++
				continue
			}
			open[r] = len(groups)
		}
		if j.kind != 0 {
			groups = append(groups, group{key: j.key, step: j.step})
		}
	}
	return groups, groupOf
}

func (sh *shard) sendGroups(groups []group) (answered bool) {
	var parts [][]*group
	several := slices.ContainsFunc(groups, func(g group) bool { return g.key != groups[0].key })
	calls, answered := sh.trip(several, func(together bool) []scriptCall {
		parts = splitCalls(groups, together || !several)
		calls := make([]scriptCall, len(parts))
		for i, part := range parts {
			calls[i] = scriptCall{script: sh.store.limits.script, args: scriptArgs(part)}
		}
		return calls
	})
	for i, call := range calls {
		reply, err := call.cmd.Int64Slice()
		for _, g := range parts[i] {
			if g.err = err; err == nil {
				g.answer, reply = g.read(reply)
			}
		}
	}
	return answered
}

// splitCalls returns the groups of each script call.
func splitCalls(groups []group, together bool) [][]*group {
	if together {
		all := make([]*group, len(groups))
		for i := range groups {
			all[i] = &groups[i]
		}
		return [][]*group{all}
	}
	var calls [][]*group
	callOf := make(map[string]int, len(groups))
	for i := range groups {
		at, ok := callOf[groups[i].key]
		if !ok {
			at, calls = len(calls), append(calls, nil)
			callOf[groups[i].key] = at
		}
		calls[at] = append(calls[at], &groups[i])
	}
	return calls
}

func scriptArgs(call []*group) []any {
	args := make([]any, 3+2*len(call))
	args[2] = len(call)
	keys, steps := args[3:3+len(call)], args[3+len(call):]
	for i, g := range call {
		keys[i] = g.key
		if i > 0 && g.step == call[i-1].step {
			steps[i] = steps[i-1]
		} else {
			steps[i] = g.text()
		}
	}
	return args
}
