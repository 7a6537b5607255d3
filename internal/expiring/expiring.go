// Package expiring keeps state per key within a bound, with no goroutine.
package expiring

import (
	"iter"
	"time"
)

// sweep bounds the entries that one call looks at in order to remove them.
const sweep = 8

// A Map forgets an entry that has not been used for TTL, and the least recently
// used one when it is full. Its owner sets the fields before use, guards it with
// a lock, and does not copy it.
type Map[K comparable, V any] struct {
	// Max bounds the entries. It is at least 1.
	Max int
	// TTL is how long an unused entry lives.
	TTL time.Duration
	// Busy, if set, names entries that must not expire. A full map passes over a
	// few of them, and then drops one all the same.
	Busy func(V) bool
	// Dropped, if set, is told of each entry that expires or is pushed out.
	Dropped func(K, V)

	entries map[K]*entry[K, V]
	ring    entry[K, V] // ring.next is the most recently used, ring.prev the least
}

type entry[K comparable, V any] struct {
	key        K
	value      V
	used       time.Time
	prev, next *entry[K, V]
}

// Len returns the number of entries, with expired ones that no call has swept yet.
func (m *Map[K, V]) Len() int { return len(m.entries) }

// Get returns key's value, and counts that as a use.
func (m *Map[K, V]) Get(key K, now time.Time) (value V, ok bool) {
	e := m.entries[key]
	switch {
	case e == nil:
	case m.expired(e, now) && !m.busy(e):
		m.drop(e)
	default:
		m.touch(e, now)
		value, ok = e.value, true
	}
	m.expire(now)
	return value, ok
}

// Set stores key's value, and counts that as a use.
func (m *Map[K, V]) Set(key K, value V, now time.Time) {
	if m.entries == nil {
		m.entries = map[K]*entry[K, V]{}
		m.ring.prev, m.ring.next = &m.ring, &m.ring
	}
	m.expire(now)
	e := m.entries[key]
	if e == nil {
		m.makeRoom(now)
		e = &entry[K, V]{key: key}
		e.prev, e.next = e, e
		m.entries[key] = e
	}
	e.value = value
	m.touch(e, now)
}

// Delete removes key's entry, without telling Dropped.
func (m *Map[K, V]) Delete(key K) {
	if e := m.entries[key]; e != nil {
		e.unlink()
		delete(m.entries, key)
	}
}

// All yields the live entries in no order, and uses none. The loop may Delete.
func (m *Map[K, V]) All(now time.Time) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for key, e := range m.entries {
			if (!m.expired(e, now) || m.busy(e)) && !yield(key, e.value) {
				return
			}
		}
	}
}

func (m *Map[K, V]) expired(e *entry[K, V], now time.Time) bool { return now.Sub(e.used) >= m.TTL }
func (m *Map[K, V]) busy(e *entry[K, V]) bool                   { return m.Busy != nil && m.Busy(e.value) }

func (m *Map[K, V]) expire(now time.Time) {
	for i := 0; i < sweep && len(m.entries) > 0 && m.expired(m.ring.prev, now); i++ {
		if e := m.ring.prev; m.busy(e) {
			m.touch(e, now)
		} else {
			m.drop(e)
		}
	}
}

func (m *Map[K, V]) makeRoom(now time.Time) {
	for i := 0; len(m.entries) >= max(m.Max, 1); i++ {
		if e := m.ring.prev; i < sweep && m.busy(e) {
			m.touch(e, now)
		} else {
			m.drop(e)
		}
	}
}

func (m *Map[K, V]) drop(e *entry[K, V]) {
	m.Delete(e.key)
	if m.Dropped != nil {
		m.Dropped(e.key, e.value)
	}
}

func (m *Map[K, V]) touch(e *entry[K, V], now time.Time) {
	e.used = now
	e.unlink()
	e.prev, e.next = &m.ring, m.ring.next
	e.prev.next, e.next.prev = e, e
}

func (e *entry[K, V]) unlink() { e.prev.next, e.next.prev = e.next, e.prev }
