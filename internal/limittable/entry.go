package limittable

import "github.com/weir/weir/internal/quota"

// An entry is one key, known only by its hash. A key with a single limit, the
// usual case, lives in the entry itself; any other has a book.
type entry struct {
	hash  uint64
	rule  *quota.Rule // nil if book is set
	state quota.State
	book  *quota.Book
	next  uint32 // 1 + the index of the next entry in its chain, or 0
	seen  uint32 // its shard's count of added keys when it was last used
}

// widen moves e's state, if it has any, into a book, and returns it.
func (e *entry) widen() *quota.Book {
	if e.book == nil {
		// Most books have one or two meters. Beside the book, they cost no further miss of the cache.
		both := new(struct {
			quota.Book
			room [2]quota.Meter
		})
		e.book, both.Meters = &both.Book, both.room[:0]
	}
	if e.rule != nil {
		e.book.Meters, e.rule = append(e.book.Meters, quota.Meter{Rule: e.rule, State: e.state}), nil
	}
	return e.book
}

// narrow undoes widen if the state fits in e.
func (e *entry) narrow() {
	if m := e.book.Only(); m != nil {
		e.rule, e.state, e.book = m.Rule, m.State, nil
	}
}

func (e *entry) keepUntil() int64 {
	if e.book != nil {
		return e.book.KeepUntil()
	}
	return e.rule.WholeAt(e.state)
}
