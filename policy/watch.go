package policy

import (
	"bytes"
	"context"
	"os"
	"regexp"
	"slices"
	"time"
)

const (
	pollEvery = 250 * time.Millisecond
	// settlePolls is how many further reads must agree with a new version, so that a
	// writer at work is not reported.
	settlePolls = 3
)

// Watch reloads the file whenever it changes, and returns when ctx ends. Run it in
// a goroutine of its own. Problems go to the log and the hooks, once for each
// version of the file.
//
// It compares the file's bytes four times a second, so it sees an edit, a rename and
// a changed symlink alike. A version is loaded once it has stood for 750 ms.
//
// A file that was written in place and lacks its former end may be half written, so
// it removes nothing, and a warning says so. To remove what it lacks, replace the
// file by rename, or call [Policy.Reload].
func (p *Policy) Watch(ctx context.Context) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	p.mu.Lock()
	seen := p.source
	p.mu.Unlock()
	for agreed := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		// The read is under the lock, so that it cannot undo a later Reload.
		p.mu.Lock()
		if src := readSource(p.path); !src.equal(seen) {
			src.inPlace = seen.err != nil || os.SameFile(src.info, seen.info) // a rename leaves no gap
			seen, agreed = src, 0
		} else if agreed = min(agreed+1, settlePolls); agreed == settlePolls && !src.equal(p.source) {
			_ = p.reload(ctx, seen) // it has logged the problems
		}
		p.mu.Unlock()
	}
}

var lineWithContent = regexp.MustCompile(`(?m)^\s*[^\s#]`)

// cutShort reports whether text is that of s, less an end that says something.
func (s *snapshot) cutShort(text []byte) bool {
	rest, ok := bytes.CutPrefix(s.text, text)
	return ok && lineWithContent.Match(rest)
}

// stopsEarly reports whether d, edited or not, ends at one of s's blocks and lacks the last.
func (s *snapshot) stopsEarly(d *document) bool {
	return !d.closed && len(s.outline) > 0 && !slices.Contains(d.outline, s.outline[len(s.outline)-1]) &&
		(len(d.outline) == 0 || slices.Contains(s.outline, d.outline[len(d.outline)-1]))
}
