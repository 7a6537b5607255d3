package policy

import (
	"context"
	"time"
)

const (
	pollEvery = 250 * time.Millisecond
	// settlePolls is how many further reads must agree with a new version. A file
	// that is cut short can be valid, and would then remove rules.
	settlePolls = 3
)

// Watch reloads the file whenever it changes, and returns when ctx ends. Run it in
// a goroutine of its own. Problems go to the log and the hooks, once for each
// version of the file.
//
// It compares the file's bytes four times a second, so it sees an edit, a rename and
// a changed symlink alike. A version is loaded once it has stood for 750 ms.
func (p *Policy) Watch(ctx context.Context) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	var seen source
	for agreed := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		// The read is under the lock, so that it cannot undo a later Reload.
		p.mu.Lock()
		if src := readSource(p.path); !src.equal(seen) {
			seen, agreed = src, 0
		} else if agreed = min(agreed+1, settlePolls); agreed == settlePolls && !src.equal(p.source) {
			_ = p.reload(ctx, src) // it has logged the problems
		}
		p.mu.Unlock()
	}
}
