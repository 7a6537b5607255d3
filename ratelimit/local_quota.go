package ratelimit

import (
	"log/slog"
	"math/bits"
	"sync"

	"github.com/weir/weir/internal/limittable"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

const (
	maxSeenQuotas = 1_000_000
	// A key's use is noted about 1 << seenPrecision times while what it has left halves.
	seenPrecision = 8
)

// seenQuotas remembers what the store last said that keys had used of their quotas, so
// that an outage shares out only the rest. A fresh share of a bucket is soon made good,
// but that of a month is not. Keys that have used under a quarter take no memory.
type seenQuotas func() *limittable.Table

func newSeenQuotas() seenQuotas {
	return sync.OnceValue(func() *limittable.Table { return limittable.New(maxSeenQuotas, nil, slog.New(slog.DiscardHandler)) })
}

// note learns from the store's answer in d, whose plan has a quota. It leaves d.quotaUsed
// above zero only if it keeps that.
func (table seenQuotas) note(d *Decision) {
	r, used := &d.plan.quotaSet().Rules()[0], d.quotaUsed
	if int(d.index) == d.plan.quota {
		used = r.Capacity - d.Remaining
	}
	left := max(r.Capacity-used, 0)
	step := bits.Len64(uint64(left) >> seenPrecision)
	if d.quotaUsed = 0; used == 0 || step > 0 && left>>step == (left+r.Of(quota.Request(d.cost)))>>step {
		return
	}
	if 4*used >= r.Capacity {
		d.quotaUsed = used
	}
	table().Note(d.plan.quotaSet(), d.key, d.at, func(int64) int64 { return d.quotaUsed })
}

// refund follows a correction that the store has made to d. A further charge is negative.
func (table seenQuotas) refund(d *Decision, change quota.Amount) {
	if d.quotaUsed > 0 {
		n := d.plan.quotaSet().Rules()[0].Of(change)
		table().Note(d.plan.quotaSet(), d.key, d.at, func(used int64) int64 { return max(used-n, 0) })
	}
}

// left returns the most that key can have left of p's quota.
func (table seenQuotas) left(p *plan, key string) int64 {
	var res store.TakeResult
	_ = table().Take(&res, p.quotaSet(), key, 0, true) // a look needs no room
	return res.Remaining
}

func (p *plan) quotaSet() *quota.Set { return (*quota.Set)(p.singles[p.quota]) }
