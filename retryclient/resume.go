package retryclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/schedule"
)

// A download is a response's body that asks for its rest when it breaks (RFC 9110,
// sections 13.1.5 and 14).
type download struct {
	first   *attempt
	version version
	ctx     context.Context // of the later parts
	cancel  context.CancelFunc

	// These belong to Read.
	span      span // what is still to come
	fruitless int  // parts since the latest byte
	err       error

	mu   sync.Mutex
	part io.ReadCloser
}

// A version is what two parts must share to be joined.
type version struct{ etag, modified, encoding string }

func versionOf(h http.Header) version {
	return version{h.Get("Etag"), h.Get("Last-Modified"), strings.TrimSuffix(strings.ToLower(strings.Join(h["Content-Encoding"], ",")), "identity")}
}

// A span is the bytes from next up to end, of total. Those two are negative if unknown.
type span struct{ next, end, total int64 }

func spanOf(resp *http.Response) (s span, ok bool) {
	if resp.Uncompressed { // its bytes are not those that the server counts
		return s, false
	}
	if resp.StatusCode == http.StatusOK {
		length := cmp.Or(resp.ContentLength, -1)
		return span{0, length, length}, true
	}
	s.total = -1
	n, _ := fmt.Sscanf(resp.Header.Get("Content-Range"), "bytes %d-%d/%d", &s.next, &s.end, &s.total) // the total may be "*"
	s.end++
	return s, resp.StatusCode == http.StatusPartialContent && n >= 2
}

// strong reports whether the response's validator changes with every byte (RFC 9110, section 8.8.2.2).
func (v version) strong(h http.Header) bool {
	if v.etag != "" {
		return !strings.HasPrefix(v.etag, "W/")
	}
	modified, err := http.ParseTime(v.modified)
	sent, dateErr := http.ParseTime(h.Get("Date"))
	if dateErr != nil {
		sent = time.Now()
	}
	return err == nil && sent.Sub(modified) >= time.Second
}

func (a *attempt) makeResumable() {
	if !a.target.resume || cmp.Or(a.out.Method, http.MethodGet) != http.MethodGet || a.plan.Effect != schedule.Read || a.body != nil || !a.streams() {
		return
	}
	v := versionOf(a.resp.Header)
	if s, ok := spanOf(a.resp); ok && v.strong(a.resp.Header) {
		d := &download{first: a, version: v, span: s, part: a.resp.Body}
		d.ctx, d.cancel = context.WithCancel(a.ctx)
		a.resp.Body = d
	}
}

func (d *download) Read(p []byte) (n int, err error) {
	for n == 0 && d.err == nil && len(p) > 0 {
		if n, err = d.part.Read(p); n > 0 {
			d.span.next, d.fruitless = d.span.next+int64(n), 0
		}
		switch {
		case err == nil:
		case d.span.next == d.span.end || err == io.EOF && d.span.end < 0:
			d.err = io.EOF
		case err == io.EOF:
			d.err = d.resume(io.ErrUnexpectedEOF)
		default:
			d.err = d.resume(err)
		}
	}
	if d.err != nil {
		d.cancel()
	}
	return n, d.err
}

// resume replaces the part that ended in broken, or returns why it cannot.
func (d *download) resume(broken error) error {
	d.part.Close()
	rules := d.first.rules
	if d.fruitless++; d.fruitless > rules.MaxAttempts || d.ctx.Err() != nil || d.first.ended() != nil ||
		d.fruitless > 1 && schedule.Sleep(d.ctx, rules.Backoff(d.fruitless-2)) != nil {
		return broken
	}
	d.first.tell(d.first.describe(d.first.t.scrub(broken, d.first.out)), KindResume, 0, "")
	part, err := d.fetchRest()
	if err != nil {
		return fmt.Errorf("retryclient: cannot resume after %w: %w", broken, err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx.Err() != nil { // Close has been called, and will not see this part
		part.Close()
		return broken
	}
	d.part = part
	return nil
}

// fetchRest is a call of its own, kept to the target of the first part.
func (d *download) fetchRest() (io.ReadCloser, error) {
	c, index := &call{request: *d.first.request}, d.first.step.Target
	defer c.cleanUp()
	c.ctx, c.start, c.resumes = d.ctx, time.Now(), true
	c.chain, c.plan.Targets = c.chain[index:index+1], c.plan.Targets[index:index+1]
	c.in = c.in.Clone(d.ctx)
	last := ""
	if d.span.end != d.span.total {
		last = fmt.Sprint(d.span.end - 1)
	}
	c.in.Header.Set("Range", fmt.Sprintf("bytes=%d-%s", d.span.next, last))
	c.in.Header.Set("If-Range", cmp.Or(d.version.etag, d.version.modified))
	if c.run(); c.kept == nil {
		return nil, c.err
	}
	resp := c.kept.resp
	got, ok := spanOf(resp)
	v := versionOf(resp.Header)
	v.modified = cmp.Or(v.modified, d.version.modified) // a 206 need not repeat it
	switch {
	case resp.StatusCode != http.StatusPartialContent:
		return nil, fmt.Errorf("asked for the rest, the server answered %d", resp.StatusCode)
	case v.etag != d.version.etag || v.etag == "" && v.modified != d.version.modified || v.encoding != d.version.encoding ||
		d.span.total >= 0 && got.total >= 0 && got.total != d.span.total:
		return nil, errors.New("the rest is of another version or encoding")
	case !ok || got.next != d.span.next || got.end > cmp.Or(max(d.span.end, 0), got.total):
		return nil, errors.New("the server sent another range")
	case v.encoding != "" && resp.ContentLength != got.end-got.next:
		return nil, errors.New("the server encodes as it sends, so its range counts decoded bytes")
	}
	if d.span.end < 0 {
		d.span.end, d.span.total = got.total, got.total
	}
	c.kept, c.latest = nil, nil
	return resp.Body, nil
}

func (d *download) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cancel()
	return d.part.Close()
}
