package health

import (
	"net"
	"sync/atomic"
	"time"
)

// A closingListener empties the kernel's queue before it closes. Those
// connections are established, and may have sent a request, so closing over
// them would reset requests that a client cannot know to be unprocessed.
type closingListener struct {
	net.Listener
	stopping atomic.Bool

	// Only the goroutine that calls Accept uses these.
	closed bool
	last   []net.Conn
}

type deadliner interface{ SetDeadline(time.Time) error }

// The queue counts as empty after acceptLull without a connection. Emptying it
// takes at most maxEmptying, and maxLast connections.
const (
	acceptLull  = 20 * time.Millisecond
	maxEmptying = 250 * time.Millisecond
	maxLast     = 8192
)

// stop makes Accept return the connections that are queued, and then net.ErrClosed.
func (l *closingListener) stop() {
	l.stopping.Store(true)
	if d, ok := l.Listener.(deadliner); !ok || d.SetDeadline(time.Now()) != nil {
		_ = l.Close()
	}
}

func (l *closingListener) Accept() (net.Conn, error) {
	if !l.closed {
		conn, err := l.Listener.Accept()
		if err == nil || !l.stopping.Load() {
			return conn, err
		}
		l.empty()
		l.closed = true
		_ = l.Close()
	}
	if len(l.last) == 0 {
		return nil, net.ErrClosed
	}
	conn := l.last[0]
	l.last = l.last[1:]
	return conn, nil
}

// empty holds the connections unserved, so that their clients open no more.
func (l *closingListener) empty() {
	d, ok := l.Listener.(deadliner)
	for start := time.Now(); ok && time.Since(start) < maxEmptying && len(l.last) < maxLast; {
		if d.SetDeadline(time.Now().Add(acceptLull)) != nil {
			return
		}
		conn, err := l.Listener.Accept()
		if err != nil {
			return
		}
		l.last = append(l.last, conn)
	}
}
