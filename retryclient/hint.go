package retryclient

import (
	"bytes"
	"net/http"
	"time"

	"github.com/weir/weir/headers"
)

// readHint notes the wait that the response asks for.
func (a *attempt) readHint() {
	o, h, now := &a.outcome, a.resp.Header, time.Now()
	switch o.Hint, o.Hinted = headers.ParseWait(h, now); {
	case o.Hinted:
	case a.secondary: // GitHub asks for a minute, and exponentially more each time
		o.Hint, o.Hinted, o.HintDoubles = time.Minute, true, true
	case o.OverQuota && !o.ShortBackoff:
		o.Hint, o.Hinted = headers.ParseReset(h, now)
	}
}

// meetsSecondaryLimit reports whether resp is a refusal by GitHub's secondary rate limit
// that names no wait. Only its body tells that from any other 403, and its quota
// fields are those of the primary limit.
func meetsSecondaryLimit(resp *http.Response) bool {
	const longestMessage = 1024
	status, h := resp.StatusCode, resp.Header
	if status != http.StatusForbidden && status != http.StatusTooManyRequests || carriesWait(h) {
		return false
	}
	fromGitHub := h["X-Github-Request-Id"] != nil
	switch {
	case fromGitHub && status == http.StatusTooManyRequests:
		return true
	case fromGitHub || h["X-Ratelimit-Remaining"] != nil || h["X-Ratelimit-Resource"] != nil || status == http.StatusForbidden && resp.ContentLength > 0:
		start, _ := peek(resp, longestMessage) // whoever reads on meets the error again
		return bytes.Contains(bytes.ToLower(start), []byte("secondary rate limit"))
	}
	return false
}
