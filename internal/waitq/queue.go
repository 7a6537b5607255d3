// Package waitq holds callers that must wait, in order and within a bound.
package waitq

import (
	"container/list"
	"context"
	"errors"
	"sync"
)

// ErrFull reports that a queue had no room for a waiter, or gave its place to
// one of higher priority.
var ErrFull = errors.New("the wait queue is full")

// A Queue orders waiters by priority, highest first, then by arrival. Its owner
// guards it with a lock, which every method but Waiter.Wait needs held.
type Queue[T any] struct {
	// Max bounds the waiters. Zero means that nobody may wait.
	Max int

	waiters list.List
}

// A Waiter is one place in a Queue.
type Waiter[T any] struct {
	// Value is what the owner keeps about the waiter.
	Value T

	queue    *Queue[T]
	priority int
	element  *list.Element // nil once it has left the queue
	done     chan struct{}
	err      error // written before done is closed
}

// Len returns the number of waiters.
func (q *Queue[T]) Len() int { return q.waiters.Len() }

// Push adds a waiter. In a full queue it displaces the last waiter if that has
// a lower priority, and otherwise fails with ErrFull.
func (q *Queue[T]) Push(priority int, value T) (*Waiter[T], error) {
	if q.Len() >= q.Max {
		last := waiterAt[T](q.waiters.Back())
		if last == nil || last.priority >= priority {
			return nil, ErrFull
		}
		last.Wake(ErrFull)
	}
	w := &Waiter[T]{Value: value, queue: q, priority: priority, done: make(chan struct{})}
	for e := q.waiters.Back(); e != nil; e = e.Prev() {
		if waiterAt[T](e).priority >= priority {
			w.element = q.waiters.InsertAfter(w, e)
			return w, nil
		}
	}
	w.element = q.waiters.PushFront(w)
	return w, nil
}

// Front returns the waiter whose turn is next, or nil.
func (q *Queue[T]) Front() *Waiter[T] { return waiterAt[T](q.waiters.Front()) }

func waiterAt[T any](e *list.Element) *Waiter[T] {
	if e == nil {
		return nil
	}
	return e.Value.(*Waiter[T])
}

// Wake takes w out of its queue and makes its Wait return err, where nil means
// that its turn has come. It does nothing to a waiter that has already left.
func (w *Waiter[T]) Wake(err error) {
	if w.element == nil {
		return
	}
	w.queue.waiters.Remove(w.element)
	w.element, w.err = nil, err
	close(w.done)
}

// Wait blocks, without the owner's lock mu, until w is woken or ctx ends. A turn
// that comes just as ctx ends is still reported as nil, so that none is lost.
func (w *Waiter[T]) Wait(ctx context.Context, mu sync.Locker) error {
	select {
	case <-w.done:
	case <-ctx.Done():
		mu.Lock()
		w.Wake(ctx.Err())
		mu.Unlock()
	}
	return w.err
}
