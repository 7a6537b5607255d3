package limittable

import (
	"math/bits"
	"sync"
)

// A shard is a chained hash table over one dense slice, which keeps a key
// small and makes sweeping and shrinking plain loops. mu guards all of it.
type shard struct {
	mu       sync.Mutex
	lastTick int64
	heads    []uint32 // 1 + the index of each chain's first entry; a power of two long
	entries  []entry

	added  uint32 // keys so far, by which an entry's age is told
	hand   int    // where the search for a key to drop goes on
	cursor int    // which of the newcomers is the oldest

	_ [48]byte // keeps two shards' locks out of one cache line
}

// find returns the entry with this hash, or nil, and notes that it is in use.
func (s *shard) find(hash uint64) *entry {
	if len(s.heads) == 0 {
		return nil
	}
	for i := *s.head(hash); i != 0; {
		e := &s.entries[i-1]
		if e.hash == hash {
			if e.seen != s.added { // a write would take the line from other cores' caches
				e.seen = s.added
			}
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
	s.entries = append(s.entries, entry{})
	s.put(len(s.entries)-1, e)
}

// put links e in at index i, which no chain leads to.
func (s *shard) put(i int, e entry) {
	head := s.head(e.hash)
	e.next, *head = *head, uint32(i+1)
	s.entries[i] = e
}

// unlink takes the entry at index i out of its chain.
func (s *shard) unlink(i int) { *s.link(i) = s.entries[i].next }

// remove takes out the entry at index i, and moves the last one into its place.
func (s *shard) remove(i int) {
	s.unlink(i)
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
			s.put(i, s.entries[i])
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
