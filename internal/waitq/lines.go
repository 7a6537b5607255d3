package waitq

import (
	"context"
	"sync"
	"time"
)

// Lines gives callers with the same key one turn at a time, in order of arrival.
// Each line has a state S that its callers share, and exists only while it has
// callers. The zero value admits nobody: set both bounds before use.
type Lines[S any] struct {
	// MaxPerKey and MaxTotal bound the callers, those whose turn it is included.
	MaxPerKey, MaxTotal int

	mu    sync.Mutex
	lines map[string]*line[S]
	total int
}

type line[S any] struct {
	behind  Queue[struct{}]
	callers int
	taken   bool // someone has the turn
	state   S
	nudged  chan struct{} // holds a token if Nudge was called since the last Sleep
}

// A Place is one caller's position in a line. The caller must Leave it.
type Place[S any] struct {
	lines  *Lines[S]
	key    string
	line   *line[S]
	waiter *Waiter[struct{}] // nil if the turn was free
}

// Join takes the last place in key's line, or fails with ErrFull. If joined is
// not nil, it runs on the line's state in the same step.
func (l *Lines[S]) Join(key string, joined func(*S)) (*Place[S], error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ln := l.lines[key]
	if ln == nil {
		ln = &line[S]{behind: Queue[struct{}]{Max: l.MaxPerKey}, nudged: make(chan struct{}, 1)}
	}
	if l.total >= l.MaxTotal || ln.callers >= l.MaxPerKey {
		return nil, ErrFull
	}
	p := &Place[S]{lines: l, key: key, line: ln}
	if ln.taken {
		p.waiter, _ = ln.behind.Push(0, struct{}{}) // callers is the tighter bound
	}
	if l.lines == nil {
		l.lines = map[string]*line[S]{}
	}
	l.lines[key] = ln
	ln.taken = true
	ln.callers++
	l.total++
	if joined != nil {
		joined(&ln.state)
	}
	return p, nil
}

// Visit runs f on the state of key's line, if it has one. No f may call Lines.
func (l *Lines[S]) Visit(key string, f func(*S)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ln := l.lines[key]; ln != nil {
		f(&ln.state)
	}
}

// Nudge ends the Sleep of whoever has the turn in key's line, or else its next one.
func (l *Lines[S]) Nudge(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ln := l.lines[key]; ln != nil && len(ln.nudged) == 0 {
		ln.nudged <- struct{}{}
	}
}

// Sleep is for the caller who has the turn. It blocks until d has passed, the
// line is nudged or ctx ends, and returns ctx's error.
func (p *Place[S]) Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-p.line.nudged:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Turn blocks until everyone ahead has left, or ctx ends.
func (p *Place[S]) Turn(ctx context.Context) error {
	if p.waiter == nil {
		return nil
	}
	return p.waiter.Wait(ctx, &p.lines.mu)
}

// Leave gives up the place, and passes the turn on if it had it. If left is not
// nil, it runs on the line's state in the same step. Call Leave once.
func (p *Place[S]) Leave(left func(*S)) {
	l, ln := p.lines, p.line
	l.mu.Lock()
	defer l.mu.Unlock()
	if left != nil {
		left(&ln.state)
	}
	if p.waiter != nil {
		p.waiter.Wake(context.Canceled)
	}
	if p.waiter == nil || p.waiter.err == nil {
		next := ln.behind.Front()
		if ln.taken = next != nil; ln.taken {
			next.Wake(nil)
		}
	}
	l.total--
	if ln.callers--; ln.callers == 0 {
		delete(l.lines, p.key)
	}
}
