package redisstore

import (
	_ "embed"
	"errors"
	"fmt"
	"strconv"

	"github.com/weir/weir/internal/credit"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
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
	//go:embed limits/carry.lua
	carryLua string
	//go:embed limits/book.lua
	bookLua string
	//go:embed limits/take.lua
	takeLua string
	//go:embed limits/lease.lua
	leaseLua string
	//go:embed limits/run.lua
	runLua string
)

func newLimitScript(clock string) *script {
	return newScript(clock + plainLua + counterLua + meterLua + carryLua + bookLua + takeLua + leaseLua + runLua)
}

var (
	errUnreadable = fmt.Errorf("%w; delete it with Reset, or change Config.Prefix", store.ErrUnreadable)
	errOtherTime  = fmt.Errorf("the server's clock keeps jumping from one calendar window to another: %w", store.ErrNotApplied)
	errBadReply   = errors.New("the reply to a rate-limit script is cut short")
)

// A step is one operation on one key, as limits/run.lua takes it.
type step struct {
	kind    byte
	x, y, z int64
	set     *quota.Set   // nil for a reset or a block
	lease   *credit.Call // only for a lease
}

const (
	kindTake   = 't'
	kindAll    = 'a'
	kindUsage  = 'u'
	kindSettle = 's'
	kindLease  = 'l'
	kindBlock  = 'b'
	kindReset  = 'x'
)

// takeStep admits as many as fit of n requests, or with n zero only looks.
func takeStep(set *quota.Set, cost, n int64) step {
	return step{kind: kindTake, x: cost, y: n, set: set}
}

// allStep admits one request, if the steps of its kind before it and the more after it do too.
func allStep(set *quota.Set, cost int64, more int) step {
	return step{kind: kindAll, x: cost, y: 1, z: int64(more), set: set}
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

// text spells s for a key whose time is thought to be near.
func (s step) text(near int64) string {
	b := appendInts(append(make([]byte, 0, 128), s.kind), ' ', s.x, s.y, s.z)
	b = append(b, ' ')
	for i := range s.rules() {
		r, perRequest := &s.rules()[i], byte('0')
		if r.PerRequest {
			perRequest = '1'
		}
		b = append(append(b, r.ID...), ',', '0'+byte(r.Algorithm), perRequest)
		b = append(s.appendExtras(appendInts(b, ',', r.Capacity, r.Period, r.Tokens, r.Ticks), r, near), ';')
	}
	if s.lease != nil {
		b = append(append(append(b, ' '), s.lease.ID...), ' ')
		for _, r := range s.lease.Reports {
			b = append(appendInts(append(b, r.ID...), ':', r.Used.Cost, r.Used.Requests), ',')
		}
	}
	return string(b)
}

// appendExtras appends what only some rules have. Lua knows no time zones, so it
// is given the edges of three windows, and chooses among them by its own clock.
func (s step) appendExtras(b []byte, r *quota.Rule, near int64) []byte {
	if r.OnCalendar() {
		start, end := r.Edges(near)
		before, _ := r.Edges(start - 1)
		_, after := r.Edges(end)
		if b = appendInts(b, 'e', before, start, end, after); s.kind == kindSettle {
			b = appendInts(b, 'c', r.Window(s.x))
		}
	}
	if r.Algorithm == quota.FixedWindow {
		for _, percent := range s.set.Shares() {
			b = appendInts(b, 's', r.Share(percent))
		}
	}
	if r.Lockout > 0 {
		b = appendInts(appendInts(b, 'l', r.Lockout), 'm', r.MaxLockout)
	}
	if !s.set.Adopts() {
		b = append(b, "a1"...)
	}
	return b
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
	now       int64    // the key's time, which comes with errOtherTime too
	head      [3]int64 // what limits/run.lua lists for the kind of step
	standings []quota.Standing
}

func (a *answer) admitted() int64 { return a.head[0] }

func (a *answer) grant() quota.Grant {
	return quota.Grant{Length: a.head[0], Amount: quota.Amount{Cost: a.head[1], Requests: a.head[2]}}
}

// read takes s's answer from the front of reply, and returns the rest.
func (s step) read(reply []int64) (answer, []int64) {
	const unreadable, otherTime = -1, -2
	head, limits := 0, len(s.rules())
	switch s.kind {
	case kindSettle:
		limits = 0
	case kindTake, kindAll, kindBlock:
		head = 1
	case kindUsage:
		head = 2
	case kindLease:
		head = 3
	}
	switch {
	case len(reply) > 0 && reply[0] == unreadable:
		return answer{err: errUnreadable}, reply[1:]
	case len(reply) > 1 && reply[0] == otherTime:
		return answer{err: errOtherTime, now: reply[1]}, reply[2:]
	case len(reply) < 1+head+4*limits:
		return answer{err: errBadReply}, nil
	}

	a := answer{now: reply[0], standings: make([]quota.Standing, limits)}
	reply = reply[1+copy(a.head[:head], reply[1:]):]
	for i := range a.standings {
		a.standings[i], reply = quota.Standing{Room: reply[0], Reset: reply[1], Wait: reply[2], Notes: quota.Notes(reply[3])}, reply[4:]
	}
	return a, reply
}
