package console

import (
	"cmp"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/ratelimit"
)

const (
	stepsInMinute = int64(time.Minute / step)
	minutes       = steps / stepsInMinute
	maxKeptKey    = 1024
)

// refusedKeys finds the most-refused keys in a table of 1,024. A key belongs to
// one set. While that is full, one stranger in 16 takes one from the weight of the
// lightest there, and takes its place if none is left. So a flood of keys that are
// each refused once costs little, wears out its own, and leaves the heavy ones.
type refusedKeys struct {
	seed maphash.Seed
	sets [128]refusedSet
}

type refusedSet struct {
	mu     sync.Mutex
	fullAt int64     // the latest step in which it was found full
	tags   [8]uint32 // of each key's hash, so that a stranger reads nothing else
	keys   [8]refusedKey
}

type refusedKey struct {
	hash     uint64
	weight   int64
	last     int64 // the step of the latest refusal
	byMinute [minutes]int64
	latest   ratelimit.Refusal
	cut      bool // the key was too long to keep, and latest has its ShownKey
}

func (t *refusedKeys) add(r *ratelimit.Refusal, now int64) {
	hash := maphash.String(t.seed, r.Key)
	set := &t.sets[hash%uint64(len(t.sets))]
	set.mu.Lock()
	defer set.mu.Unlock()
	for i := range set.tags {
		if k := &set.keys[i]; set.tags[i] == uint32(hash>>32) && k.hash == hash &&
			k.latest.Name == r.Name && k.latest.Rule == r.Rule && k.latest.KeyName == r.KeyName && k.latest.Shadow == r.Shadow {
			k.add(r, k.latest.Key, now)
			return
		}
	}
	if set.fullAt != now || rand.Uint32()%16 == 0 {
		set.admit(r, hash, now)
	}
}

func (set *refusedSet) admit(r *ratelimit.Refusal, hash uint64, now int64) {
	at := 0
	for i := range set.keys {
		if now-set.keys[i].last >= steps {
			set.keys[i].weight = 0
		}
		if set.keys[i].weight < set.keys[at].weight {
			at = i
		}
	}
	lightest := &set.keys[at]
	if lightest.weight > 0 {
		if set.fullAt, lightest.weight = now, lightest.weight-1; lightest.weight > 0 {
			return
		}
	}
	key, cut := r.Key, len(r.Key) > maxKeptKey
	if cut {
		key = r.ShownKey()
	}
	set.tags[at], *lightest = uint32(hash>>32), refusedKey{hash: hash, last: now, cut: cut}
	lightest.add(r, strings.Clone(key), now) // the key may be a piece of a large header
}

func (k *refusedKey) add(r *ratelimit.Refusal, key string, now int64) {
	if now > k.last {
		k.weight, k.last = min(k.weight, k.age(now)), now
	}
	k.weight++
	k.byMinute[k.last/stepsInMinute%minutes]++
	k.latest = *r
	k.latest.Key = key
}

// age forgets the minutes that are too old at the step now, and returns the sum of the rest.
func (k *refusedKey) age(now int64) (sum int64) {
	from, to := k.last/stepsInMinute, now/stepsInMinute
	for m := from + 1; m <= min(to, from+minutes); m++ {
		k.byMinute[m%minutes] = 0
	}
	for _, n := range k.byMinute {
		sum += n
	}
	return sum
}

// A refusedRow is one key under one rule, as people may see it.
type refusedRow struct {
	Key      string `json:"key"`
	Masked   bool   `json:"masked"`
	Link     string `json:"link,omitempty"`
	Name     string `json:"name"`
	Rule     string `json:"rule,omitempty"`
	Plan     string `json:"plan,omitempty"`
	KeyName  string `json:"key_name,omitempty"`
	Limit    string `json:"limit"`
	Refusals int64  `json:"refusals"`
	Wait     span   `json:"wait_seconds"`
	Ago      span   `json:"seconds_ago"`
	Locked   bool   `json:"locked_out"`
	Degraded bool   `json:"degraded"`
	Shadow   bool   `json:"shadow"`
}

// mostRefused returns up to n rows, the most refused first. It is never nil.
func (c *Console) mostRefused(n int) []refusedRow {
	now := stepAt(time.Now())
	var keys []refusedKey
	for i := range c.refused.sets {
		set := &c.refused.sets[i]
		set.mu.Lock()
		for _, k := range &set.keys {
			if k.weight = k.age(now); k.weight > 0 {
				keys = append(keys, k)
			}
		}
		set.mu.Unlock()
	}
	slices.SortFunc(keys, func(a, b refusedKey) int {
		return cmp.Or(cmp.Compare(b.weight, a.weight), cmp.Compare(b.last, a.last), cmp.Compare(a.hash, b.hash))
	})

	rows := []refusedRow{}
	for _, k := range keys[:min(n, len(keys))] {
		r := &k.latest
		row := refusedRow{
			Key: r.Key, Masked: r.Secret(), Name: r.Name, Rule: r.Rule, Plan: r.Plan, KeyName: r.KeyName, Limit: r.Reason(),
			Refusals: k.weight, Wait: span(r.Wait), Ago: span(time.Duration(max(now-k.last, 0)) * step),
			Locked: r.Locked && !r.Blocked, Degraded: r.Degraded, Shadow: r.Shadow,
		}
		if !k.cut {
			row.Key, row.Link = r.ShownKey(), c.linkTo(r)
		}
		rows = append(rows, row)
	}
	return rows
}
