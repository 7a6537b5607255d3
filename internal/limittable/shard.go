package limittable

import (
	"math/bits"
	"sync"

	"github.com/weir/weir/internal/quota"
)

// An entry is one key, known only by its hash. A key with a single limit, the
// usual case, lives in the entry itself; any other has a book.
type entry struct {
	hash  uint64
	rule  *quota.Rule // nil if book is set
	state quota.State
	book  *quota.Book
	next  uint32 // 1 + the index of the next entry in its chain, or 0
}

// holds reports whether e's own state is that of r.
func (e *entry) holds(r *quota.Rule) bool {
	return e.rule == r || e.rule != nil && e.rule.Values == r.Values
}

// widen moves e's state into a book, and returns it.
func (e *entry) widen() *quota.Book {
	if e.book == nil {
		e.book = &quota.Book{Meters: []quota.Meter{{Rule: e.rule, State: e.state}}}
		e.rule = nil
	}
	return e.book
}

// narrow undoes widen if the state fits in e.
func (e *entry) narrow() {
	if m := e.book.Meters; len(m) == 1 && m[0].Rule.Algorithm != quota.SlidingLog {
		e.rule, e.state, e.book = m[0].Rule, m[0].State, nil
	}
}

func (e *entry) keepUntil() int64 {
	if e.book != nil {
		return e.book.KeepUntil()
	}
	return e.rule.WholeAt(e.state)
}

// A level is how much of an allowance is gone: 0 only if none, and spentOut only if all.
type level uint8

const spentOut level = 64

func levelOf(used, capacity int64) level {
	if used == 0 {
		return 0
	}
	return level(1 + min(used, capacity)*int64(spentOut-1)/capacity)
}

// spent returns the highest level among e's limits.
func (e *entry) spent(now int64) (l level) {
	if e.book == nil {
		return levelOf(e.rule.Used(e.state, now), e.rule.Capacity)
	}
	for _, m := range e.book.Meters {
		l = max(l, levelOf(m.Used(now), m.Rule.Capacity))
	}
	return l
}

// A shard is a chained hash table over one dense slice, which keeps a key
// small and makes sweeping and shrinking plain loops. mu guards all of it.
type shard struct {
	mu       sync.Mutex
	lastTick int64
	heads    []uint32 // 1 + the index of each chain's first entry; a power of two long
	entries  []entry

	hand int   // where the search for a key to drop goes on
	bar  level // keys that have spent no more than this may be dropped
	low  level // the least spent by a key that the hand has passed in this lap

	_ [48]byte // keeps two shards' locks out of one cache line
}

func (s *shard) find(hash uint64) *entry {
	if len(s.heads) == 0 {
		return nil
	}
	for i := *s.head(hash); i != 0; {
		e := &s.entries[i-1]
		if e.hash == hash {
			return e
		}
		i = e.next
	}
	return nil
}

func (s *shard) head(hash uint64) *uint32 { return &s.heads[hash&uint64(len(s.heads)-1)] }

// link returns the pointer that leads to the entry at index i.
func (s *shard) link(i int) *uint32 {
	p := s.head(s.entries[i].hash)
	for int(*p) != i+1 {
		p = &s.entries[*p-1].next
	}
	return p
}

func (s *shard) insert(e entry) {
	if len(s.entries) == cap(s.entries) {
		s.resize()
	}
	head := s.head(e.hash)
	e.next = *head
	s.entries = append(s.entries, e)
	*head = uint32(len(s.entries))
}

// remove takes out the entry at index i, and moves the last one into its place.
func (s *shard) remove(i int) {
	*s.link(i) = s.entries[i].next
	last := len(s.entries) - 1
	if i != last {
		*s.link(last) = uint32(i + 1)
		s.entries[i] = s.entries[last]
	}
	s.entries[last] = entry{}
	s.entries = s.entries[:last]
}

// delete takes out the entry with this hash, and reports whether there was one.
func (s *shard) delete(hash uint64) bool {
	if s.find(hash) == nil {
		return false
	}
	i := *s.head(hash)
	for s.entries[i-1].hash != hash {
		i = s.entries[i-1].next
	}
	s.remove(int(i - 1))
	return true
}

// resize leaves room for an eighth more entries.
func (s *shard) resize() {
	n := len(s.entries)
	s.entries = append(make([]entry, 0, n+n/8+4), s.entries...)
	// Chains are kept very short while that takes little memory.
	if size := 1 << bits.Len(uint(cap(s.entries)+min(3*cap(s.entries), 4096)-1)); size != len(s.heads) {
		s.heads = make([]uint32, size)
		for i := range s.entries {
			head := s.head(s.entries[i].hash)
			s.entries[i].next, *head = *head, uint32(i+1)
		}
	}
}

// sweep removes the keys whose allowance is whole, and returns how many.
func (s *shard) sweep(now int64) int {
	before := len(s.entries)
	for i := before - 1; i >= 0; i-- {
		if s.entries[i].keepUntil() <= now {
			s.remove(i)
		}
	}
	if len(s.entries) < cap(s.entries)/4 && cap(s.entries) > 16 {
		s.resize()
	}
	return before - len(s.entries)
}

// evict removes a key that is as near to a whole allowance as any was in the
// hand's last lap, or any added since, and returns its level.
// The shard must not be empty. At worst the hand goes round twice.
func (s *shard) evict(now int64) level {
	for ; ; s.hand++ {
		if s.hand >= len(s.entries) {
			s.hand, s.bar, s.low = 0, s.low, spentOut
		}
		spent := s.entries[s.hand].spent(now)
		s.low = min(s.low, spent)
		if spent <= s.bar {
			s.remove(s.hand)
			s.hand++ // past the newest key, which took this place
			return spent
		}
	}
}

// noteAdded keeps the bar at or below a new key's level, so that no key that has
// spent more goes before it.
func (s *shard) noteAdded(spent level) {
	s.bar, s.low = min(s.bar, spent), min(s.low, spent)
}
