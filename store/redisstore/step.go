package redisstore

import (
	_ "embed"
	"errors"
	"strconv"

	"github.com/weir/weir/internal/credit"
	"github.com/weir/weir/internal/quota"
)

var (
	//go:embed limits/clock.lua
	clockLua string
	//go:embed limits/plain.lua
	plainLua string
	//go:embed limits/counter.lua
	counterLua string
	//go:embed limits/meter.lua
	meterLua string
	//go:embed limits/book.lua
	bookLua string
	//go:embed limits/lease.lua
	leaseLua string
	//go:embed limits/run.lua
	runLua string
)

func newLimitScript(clock string) *script {
	return newScript(clock + plainLua + counterLua + meterLua + bookLua + leaseLua + runLua)
}

var (
	errUnreadable = errors.New("redisstore: a rate-limit key holds something that Weir did not write; delete it, or change Config.Prefix")
	errBadReply   = errors.New("redisstore: the reply to a rate-limit script is cut short")
)

// A step is one operation on one key, as limits/run.lua takes it.
type step struct {
	kind    byte
	x, y, z int64
	set     *quota.Set   // nil for a reset
	lease   *credit.Call // only for a lease
}

const (
	kindTake   = 't'
	kindSettle = 's'
	kindLease  = 'l'
	kindReset  = 'x'
)

// takeStep admits as many as fit of n requests, or with n zero only looks.
func takeStep(set *quota.Set, cost, n int64) step {
	return step{kind: kindTake, x: cost, y: n, set: set}
}

func settleStep(set *quota.Set, at int64, change quota.Amount) step {
	return step{kind: kindSettle, x: at, y: change.Cost, z: change.Requests, set: set}
}

func leaseStep(set *quota.Set, call *credit.Call) step {
	return step{kind: kindLease, x: call.Want.Cost, y: call.Want.Requests, z: set.LeaseLength(), set: set, lease: call}
}

func (s step) rules() []quota.Rule {
	if s.set == nil {
		return nil
	}
	return s.set.Rules()
}

func (s step) text() string {
	b := appendInts(append(make([]byte, 0, 128), s.kind), ' ', s.x, s.y, s.z)
	b = append(b, ' ')
	for _, r := range s.rules() {
		perRequest := byte('0')
		if r.PerRequest {
			perRequest = '1'
		}
		b = append(append(b, r.ID...), ',', '0'+byte(r.Algorithm), perRequest)
		b = append(appendInts(b, ',', r.Capacity, r.Period, r.Tokens, r.Ticks), ';')
	}
	if s.lease != nil {
		b = append(append(append(b, ' '), s.lease.ID...), ' ')
		for _, r := range s.lease.Reports {
			b = append(appendInts(append(b, r.ID...), ':', r.Used.Cost, r.Used.Requests), ',')
		}
	}
	return string(b)
}

func appendInts(b []byte, before byte, ns ...int64) []byte {
	for _, n := range ns {
		b = strconv.AppendInt(append(b, before), n, 10)
	}
	return b
}

// An answer is the script's reply to one step.
type answer struct {
	err       error
	now       int64
	admitted  int64
	grant     quota.Grant
	standings []quota.Standing
}

// read takes s's answer from the front of reply, and returns the rest.
func (s step) read(reply []int64) (answer, []int64) {
	head, limits := 1, 0
	switch s.kind {
	case kindTake:
		head, limits = 2, len(s.rules())
	case kindLease:
		head, limits = 4, len(s.rules())
	}
	if len(reply) > 0 && reply[0] < 0 {
		return answer{err: errUnreadable}, reply[1:]
	}
	if len(reply) < head+3*limits {
		return answer{err: errBadReply}, nil
	}

	a := answer{now: reply[0], standings: make([]quota.Standing, limits)}
	switch s.kind {
	case kindTake:
		a.admitted = reply[1]
	case kindLease:
		a.grant = quota.Grant{Length: reply[1], Amount: quota.Amount{Cost: reply[2], Requests: reply[3]}}
	}
	reply = reply[head:]
	for i := range a.standings {
		a.standings[i], reply = quota.Standing{Room: reply[0], Reset: reply[1], Wait: reply[2]}, reply[3:]
	}
	return a, reply
}
