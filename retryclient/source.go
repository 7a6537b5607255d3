package retryclient

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"sync/atomic"
	"time"
)

// How long to wait for a Read that an abandoned attempt has under way. A body of
// unknown length may be a stream, whose Read can block for ever.
const (
	readGrace       = time.Second
	streamReadGrace = 100 * time.Millisecond
)

var errBodySpent = errors.New("the request's body cannot be sent again; set GetBody")

// A source gives each attempt the request's body from its start: through GetBody, by
// seeking, or from a recording of what has gone by. Nothing is read early, and nothing
// is sent short.
type source struct {
	body    io.ReadCloser // the caller's
	getBody func() (io.ReadCloser, error)
	seeker  io.Seeker
	start   int64 // where seeker stood
	limit   int64 // on the recording
	grace   time.Duration

	users  atomic.Int32 // the call and its readers; the last one closes body
	closed atomic.Bool  // or, with getBody, given to an attempt
	lost   atomic.Bool  // bytes have gone by that cannot be had again
	whole  atomic.Bool  // the recording has reached the end

	turn     chan struct{} // held for each Read, and guards the rest
	position int64
	recorded []byte
}

func newSource(req *http.Request, limit int64) *source {
	s := &source{body: req.Body, getBody: req.GetBody, limit: limit, grace: readGrace}
	if s.users.Store(1); s.getBody != nil {
		return s
	}
	s.turn = make(chan struct{}, 1)
	if req.ContentLength > limit {
		s.limit = 0
	} else if req.ContentLength <= 0 {
		s.grace = streamReadGrace
	}
	if seeker, ok := insideNopCloser(req.Body).(io.Seeker); ok {
		if at, err := seeker.Seek(0, io.SeekCurrent); err == nil { // a pipe is an *os.File too
			s.seeker, s.start = seeker, at
		}
	}
	return s
}

// insideNopCloser undoes the io.NopCloser in which http.NewRequest wraps a reader.
func insideNopCloser(body io.Reader) io.Reader {
	if v := reflect.ValueOf(body); v.Kind() == reflect.Struct && v.Type().PkgPath() == "io" && v.NumField() == 1 && v.Field(0).CanInterface() {
		if inner, ok := v.Field(0).Interface().(io.Reader); ok {
			return inner
		}
	}
	return body
}

// spent reports whether no further attempt can have the body.
func (s *source) spent() bool { return s != nil && s.lost.Load() }

// shareable reports whether two attempts can read the body at once, each to its end.
func (s *source) shareable() bool {
	return s == nil || s.getBody != nil || s.seeker != nil || s.whole.Load()
}

func (s *source) open() (io.ReadCloser, error) {
	if s.getBody == nil {
		if s.settle(); s.spent() {
			return nil, errBodySpent
		}
		s.users.Add(1)
		return &sourceReader{source: s}, nil
	}
	if !s.closed.Swap(true) {
		return s.body, nil
	}
	body, err := s.getBody()
	if err != nil {
		return nil, fmt.Errorf("the request's GetBody failed: %w", err)
	}
	return body, nil
}

// settle waits for a Read of a stream that is under way, and otherwise ends it by closing the body.
func (s *source) settle() {
	if s.seeker == nil && len(s.turn) > 0 && !s.spent() {
		grace := time.NewTimer(s.grace)
		defer grace.Stop()
		select {
		case s.turn <- struct{}{}:
			<-s.turn
		case <-grace.C:
			s.lost.Store(true)
		}
	}
	if s.spent() {
		s.close()
	}
}

func (s *source) release() {
	if s != nil && s.users.Add(-1) == 0 {
		s.close()
	}
}

func (s *source) close() {
	if !s.closed.Swap(true) {
		s.body.Close()
	}
}

func (s *source) readAt(b []byte, offset int64) (n int, err error) {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	switch {
	case offset < int64(len(s.recorded)):
		return copy(b, s.recorded[offset:]), nil
	case s.whole.Load():
		return 0, io.EOF
	case offset == s.position:
	case s.seeker == nil:
		return 0, errBodySpent
	default:
		if _, err := s.seeker.Seek(s.start+offset, io.SeekStart); err != nil {
			return 0, err
		}
	}
	n, err = s.body.Read(b)
	switch s.position = offset + int64(n); {
	case s.seeker != nil:
	case s.spent() || s.position > s.limit || err != nil && err != io.EOF:
		s.recorded = nil
		s.lost.Store(true)
	default:
		s.recorded = append(s.recorded, b[:n]...)
		s.whole.Store(err == io.EOF)
	}
	return n, err
}

// A sourceReader is one attempt's place in a source. Its upload closes it once.
type sourceReader struct {
	source *source
	offset int64
}

func (r *sourceReader) Read(b []byte) (int, error) {
	n, err := r.source.readAt(b, r.offset)
	r.offset += int64(n)
	return n, err
}

func (r *sourceReader) Close() error {
	r.source.settle() // a transport closes a body to end a Read that blocks
	r.source.release()
	return nil
}
