package redisstore

import (
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/internal/batch"
	"github.com/weir/weir/internal/fleet"
	"github.com/weir/weir/store"
)

const maxGuesses = 3 // at Redis's time, for one batch

// A job is one caller's step on a key's limits. One with no step only has the key's debt paid.
type job struct {
	batch.Call
	key string
	step
	*answer       // shared by its group
	rank    int64 // among the equal requests that shared one step

	// all stands in for the rest in a job for several keys. Each gets its answer.
	all []group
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
		} else if copy(j.all, groups[groupOf[i]:]) > 0 {
			j.Err = j.all[0].err // they fail together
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
		groups = appendDebt(groups, j.key, debts)
		for k := range j.all {
			groups = appendDebt(groups, j.all[k].key, debts)
		}
		groupOf[i] = len(groups)
		groups = append(groups, j.all...)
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

func appendDebt(groups []group, key string, debts *fleet.Fleet) []group {
	if p := debts.Collect(key); p != nil {
		for _, c := range p.Charges {
			groups = append(groups, group{key: key, step: settleStep(c.Set, 0, c.Amount)})
		}
		groups[len(groups)-len(p.Charges)].pays = p
	}
	return groups
}

// sendGroups answers groups. A calendar goes with a guess at Redis's time, and goes
// again if that was more than a window out. It has then changed nothing.
func (sh *shard) sendGroups(groups []group) (answered bool) {
	unsent, guess := make([]*group, len(groups)), time.Now().UnixMicro()+sh.skew.Load()
	for i := range groups {
		unsent[i], groups[i].now = &groups[i], guess
	}
	for range maxGuesses {
		answered = sh.sendOnce(unsent) || answered
		if unsent = slices.DeleteFunc(unsent, func(g *group) bool { return !errors.Is(g.err, errOtherTime) }); len(unsent) == 0 {
			break
		}
		sh.skew.Store(unsent[0].now - time.Now().UnixMicro())
		sh.watch.Heard()
	}
	return answered
}

func (sh *shard) sendOnce(groups []*group) (answered bool) {
	var parts [][]*group
	several := slices.ContainsFunc(groups, func(g *group) bool { return g.key != groups[0].key })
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

// splitCalls returns the groups of each script call. Those that only work together are left out if they must part.
func splitCalls(groups []*group, together bool) (calls [][]*group) {
	if together {
		return [][]*group{groups}
	}
	callOf := make(map[string]int, len(groups))
	for _, g := range groups {
		if g.kind == kindAll {
			g.err = store.ErrApart
			continue
		}
		at, ok := callOf[g.key]
		if !ok {
			at, calls = len(calls), append(calls, nil)
			callOf[g.key] = at
		}
		calls[at] = append(calls[at], g)
	}
	return calls
}

func scriptArgs(call []*group) []any {
	args := make([]any, 3+2*len(call))
	args[2] = len(call)
	keys, steps := args[3:3+len(call)], args[3+len(call):]
	for i, g := range call {
		keys[i] = g.key
		if i > 0 && g.step == call[i-1].step && g.now == call[i-1].now {
			steps[i] = steps[i-1]
		} else {
			steps[i] = g.text(g.now)
		}
	}
	return args
}
