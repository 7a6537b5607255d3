package retryclient

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

var errUploadClosed = errors.New("retryclient: the attempt has ended")

// A bodyError is a fault in the request's own body, which no retry can mend.
type bodyError struct{ error }

func (e *bodyError) Unwrap() error { return e.error }

// An upload is the body that one attempt reads. The inner transport may go on
// reading after RoundTrip has returned, so it reads nothing once it is closed.
type upload struct {
	*progress
	body     io.ReadCloser
	length   int64   // zero or less if unknown
	replaces *upload // the body that Rewrite made this one from, or nil
	read     int64
	closed   atomic.Bool
}

// progress is what an attempt has done with its body, and the copies from GetBody.
type progress struct {
	touched atomic.Bool

	mu      sync.Mutex
	reading int
	last    time.Time
	fault   error
}

// watchUpload wraps out's body.
func watchUpload(out *http.Request, replaces *upload) *upload {
	u := &upload{progress: new(progress), body: out.Body, length: out.ContentLength, replaces: replaces}
	if getBody := out.GetBody; getBody != nil {
		out.GetBody = func() (io.ReadCloser, error) {
			body, err := getBody()
			if err != nil {
				return nil, err
			}
			return &upload{progress: u.progress, body: body, length: u.length}, nil
		}
	}
	out.Body = u
	return u
}

func (u *upload) Read(b []byte) (int, error) {
	if u.closed.Load() {
		return 0, errUploadClosed
	}
	u.touched.Store(true)
	u.mu.Lock()
	u.reading++
	u.mu.Unlock()

	n, err := u.body.Read(b)

	u.mu.Lock()
	defer u.mu.Unlock()
	u.reading--
	u.read, u.last = u.read+int64(n), time.Now()
	switch {
	case u.closed.Load():
	case err != nil && err != io.EOF:
		u.fault = err
	case u.length > 0 && (u.read > u.length || err == io.EOF && u.read < u.length):
		u.fault = fmt.Errorf("its length is not the ContentLength of %d", u.length)
	}
	return n, err
}

func (u *upload) Close() error {
	if u == nil || u.closed.Swap(true) {
		return nil
	}
	return errors.Join(u.body.Close(), u.replaces.Close())
}

// stalled returns how long the upload has waited on the server, if it has begun.
// Time inside the body's own Read is the caller's, and does not count.
func (u *upload) stalled() (time.Duration, bool) {
	if u == nil {
		return 0, false
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.reading > 0 {
		return 0, true
	}
	return time.Since(u.last), !u.last.IsZero()
}

// blame marks an attempt's error as the body's fault, if it was.
func (u *upload) blame(err error) error {
	if u == nil {
		return err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case u.fault == nil:
		return err
	case errors.Is(err, u.fault):
		return &bodyError{err}
	}
	return &bodyError{fmt.Errorf("the request's body failed (%w): %w", u.fault, err)}
}
