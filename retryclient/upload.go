package retryclient

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

// How long to wait for a Read that an abandoned attempt has under way. A body of
// unknown length may be a stream, whose Read can block for ever.
const (
	readGrace       = time.Second
	streamReadGrace = 100 * time.Millisecond
)

var errUploadStopped = errors.New("retryclient: the attempt has ended")

// A bodyError is a fault in the request's own body, which no retry can mend.
type bodyError struct{ error }

func (e *bodyError) Unwrap() error { return e.error }

// progress is what one attempt's uploads have done.
type progress struct {
	mu      sync.Mutex
	reading int
	last    time.Time
	fault   error
}

// stalled returns how long the upload has waited on the server, if it has begun.
// Time inside the body's own Read is the caller's, and does not count.
func (p *progress) stalled() (time.Duration, bool) {
	if p == nil {
		return 0, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reading > 0 {
		return 0, true
	}
	return time.Since(p.last), !p.last.IsZero()
}

// An upload is the body that one attempt reads. The inner transport may go on
// reading after RoundTrip has returned, so it is stopped before the next is opened.
type upload struct {
	body     io.ReadCloser
	length   int64 // zero or less if unknown
	progress *progress
	replaces *upload // the body that Rewrite made this one from, or nil
	closing  sync.Once

	// Guarded by progress.mu.
	read    int64
	reading bool
	stopped bool
	idle    chan struct{} // closed when a Read that stop found under way returns
}

func (u *upload) Read(b []byte) (int, error) {
	p := u.progress
	p.mu.Lock()
	if u.stopped {
		p.mu.Unlock()
		return 0, errUploadStopped
	}
	u.reading = true
	p.reading++
	p.mu.Unlock()

	n, err := u.body.Read(b)

	p.mu.Lock()
	defer p.mu.Unlock()
	u.read += int64(n)
	u.reading, p.last = false, time.Now()
	p.reading--
	switch {
	case u.stopped:
		close(u.idle)
	case err != nil && err != io.EOF:
		p.fault = err
	case u.length > 0 && (u.read > u.length || err == io.EOF && u.read < u.length):
		p.fault = fmt.Errorf("its length is not the ContentLength of %d", u.length)
	}
	return n, err
}

// stop refuses further reads, and reports whether none is still under way.
func (u *upload) stop() bool {
	u.progress.mu.Lock()
	u.stopped = true
	if u.reading && u.idle == nil {
		u.idle = make(chan struct{})
	}
	idle := u.idle
	u.progress.mu.Unlock()
	if idle == nil {
		return true
	}
	limit := readGrace
	if u.length <= 0 {
		limit = streamReadGrace
	}
	grace := time.NewTimer(limit)
	defer grace.Stop()
	select {
	case <-idle:
		return true
	case <-grace.C:
		return false
	}
}

func (u *upload) Close() (err error) {
	u.closing.Do(func() {
		// The transport closes a body to end a Read that blocks, so then the source must close.
		if r, ok := u.body.(*recordingReader); ok && r.whole() && !u.stop() {
			r.lose()
		}
		if err = u.body.Close(); u.replaces != nil {
			u.replaces.Close()
		}
	})
	return err
}
