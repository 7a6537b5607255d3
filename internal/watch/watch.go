// Package watch wakes those who wait for a change to a key.
package watch

import (
	"slices"
	"sync"
)

// A Set holds the channels that watch each key. The zero value is empty. It
// holds nothing for a key that nobody watches.
type Set[K comparable] struct {
	mu   sync.Mutex
	keys map[K][]*watcher
}

type watcher struct{ wake chan<- struct{} }

// Add makes wake watch key until stop is called, which is safe to repeat.
func (s *Set[K]) Add(key K, wake chan<- struct{}) (stop func()) {
	w := &watcher{wake}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.keys == nil {
		s.keys = map[K][]*watcher{}
	}
	s.keys[key] = append(s.keys[key], w)
	return func() { s.remove(key, w) }
}

func (s *Set[K]) remove(key K, w *watcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if rest := slices.DeleteFunc(s.keys[key], func(x *watcher) bool { return x == w }); len(rest) > 0 {
		s.keys[key] = rest
		return
	}
	if delete(s.keys, key); len(s.keys) == 0 {
		s.keys = nil // a map never shrinks
	}
}

// Len returns the number of keys that are watched.
func (s *Set[K]) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.keys)
}

// Wake sends, without blocking, to the watchers of key.
func (s *Set[K]) Wake(key K) {
	s.mu.Lock()
	defer s.mu.Unlock()
	send(s.keys[key])
}

// WakeAll sends, without blocking, to every watcher.
func (s *Set[K]) WakeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, watchers := range s.keys {
		send(watchers)
	}
}

func send(watchers []*watcher) {
	for _, w := range watchers {
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
}
