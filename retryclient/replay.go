package retryclient

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
)

var errBodySpent = errors.New("the request's body cannot be sent again; set GetBody")

// A replay gives each attempt the request's body from its start: through
// GetBody, or else from a recording. Its methods accept nil, for no body.
type replay struct {
	first     io.ReadCloser // the caller's body, until an attempt takes it
	getBody   func() (io.ReadCloser, error)
	recording *recording

	unsent   io.Closer // the open body, until the inner transport takes it
	current  *upload   // the open body, unless it is bare
	progress *progress
}

func newReplay(req *http.Request, limit int64) *replay {
	if req.GetBody != nil {
		return &replay{first: req.Body, getBody: req.GetBody}
	}
	if req.ContentLength < 0 || req.ContentLength > limit {
		limit = 0
	}
	return &replay{recording: &recording{source: req.Body, limit: limit, users: 1}}
}

func (r *replay) canRepeat() bool { return r == nil || r.recording == nil || r.recording.whole() }

// open gives out a fresh body, and ends that of the attempt before.
func (r *replay) open(out *http.Request, bare bool) error {
	idle := r.endAttempt()
	body := r.first
	switch r.first = nil; {
	case r.recording != nil:
		if !idle || !r.recording.whole() {
			return errBodySpent
		}
		body = r.recording.reader()
	case r.getBody == nil:
		return nil // only Rewrite gives this request a body
	case body == nil:
		var err error
		if body, err = r.getBody(); err != nil {
			return fmt.Errorf("the request's GetBody failed: %w", err)
		}
	}
	if out.Body, r.unsent = body, body; !bare {
		r.watch(out, nil)
	}
	return nil
}

// replace takes over the body that Rewrite put in out.
func (r *replay) replace(out *http.Request) { r.watch(out, r.current) }

func (r *replay) watch(out *http.Request, replaces *upload) {
	p, length, getBody := new(progress), out.ContentLength, out.GetBody
	r.current, r.progress = &upload{body: out.Body, length: length, progress: p, replaces: replaces}, p
	out.Body, r.unsent = r.current, r.current
	if getBody != nil {
		out.GetBody = func() (io.ReadCloser, error) {
			body, err := getBody()
			if err != nil {
				return nil, err
			}
			return &upload{body: body, length: length, progress: p}, nil
		}
	}
}

// endAttempt closes the open body, and reports whether nothing is reading it.
func (r *replay) endAttempt() (idle bool) {
	idle = true
	for u := r.current; u != nil; u = u.replaces {
		idle = u.stop() && idle
	}
	if r.current != nil {
		r.current.Close()
	} else if r.unsent != nil {
		r.unsent.Close()
	}
	r.current, r.unsent, r.progress = nil, nil, nil
	return idle
}

// sending notes that the inner transport now has the body, and must close it.
func (r *replay) sending() *progress {
	if r == nil {
		return nil
	}
	r.unsent = nil
	return r.progress
}

// blame marks an attempt's error as the body's fault, if it was.
func (r *replay) blame(err error) error {
	if r == nil || r.progress == nil {
		return err
	}
	r.progress.mu.Lock()
	fault := r.progress.fault
	r.progress.mu.Unlock()
	switch {
	case fault == nil:
		return err
	case errors.Is(err, fault):
		return &bodyError{err}
	}
	return &bodyError{fmt.Errorf("the request's body failed (%w): %w", fault, err)}
}

// finish closes what no attempt has taken. The last attempt's upload may still be running.
func (r *replay) finish() {
	for _, unused := range [...]io.Closer{r.first, r.unsent} {
		if unused != nil {
			unused.Close()
		}
	}
	if r.recording != nil {
		r.recording.release()
	}
}

// A recording keeps what has been read from a body, as it goes by and up to a
// limit. A later reader gets that and then the rest, so nothing is read early and
// nothing is sent short. It has one reader at a time.
type recording struct {
	source  io.ReadCloser
	limit   int64
	closing sync.Once

	mu    sync.Mutex
	data  []byte
	eof   bool
	lost  bool // bytes have gone by that are not in data
	users int  // the call and its readers; the last one closes source
}

func (r *recording) whole() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.lost
}

func (r *recording) reader() *recordingReader {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.users++
	return &recordingReader{recording: r, ahead: r.data, eof: r.eof}
}

func (r *recording) record(b []byte, eof, failed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lost || int64(len(r.data)+len(b)) > r.limit || failed {
		r.data, r.lost = nil, true
		return
	}
	r.data, r.eof = append(r.data, b...), eof
}

func (r *recording) lose() {
	r.record(nil, false, true)
	r.closeSource()
}

func (r *recording) release() {
	r.mu.Lock()
	r.users--
	last := r.users == 0
	r.mu.Unlock()
	if last {
		r.closeSource()
	}
}

func (r *recording) closeSource() { r.closing.Do(func() { r.source.Close() }) }

type recordingReader struct {
	*recording
	ahead []byte // recorded, and not yet read here
	eof   bool
}

func (r *recordingReader) Read(b []byte) (n int, err error) {
	switch {
	case len(r.ahead) > 0:
		n = copy(b, r.ahead)
		r.ahead = r.ahead[n:]
		return n, nil
	case r.eof:
		return 0, io.EOF
	}
	n, err = r.source.Read(b)
	r.eof = err == io.EOF
	r.record(b[:n], r.eof, err != nil && !r.eof)
	return n, err
}

// Close is called once, by the upload that holds r.
func (r *recordingReader) Close() error {
	if !r.whole() {
		r.closeSource()
	}
	r.release()
	return nil
}
