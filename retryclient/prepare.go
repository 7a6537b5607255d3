package retryclient

import (
	"fmt"
	"net/http"
	"strconv"
	"time"
)

const (
	deadlineField = "X-Request-Timeout-Ms"
	// maxBareBody is the largest body that net/http's write buffer takes whole.
	maxBareBody = 4096
)

// build makes a.out: the caller's own request if nothing in it must change, and
// otherwise a copy.
func (a *attempt) build() *refusal {
	in, to := a.in, a.target
	moves := to.base != nil && to != a.owner
	switch {
	case moves || to.Rewrite != nil || a.addsKey || a.t.cfg.SendDeadline || a.mayBeOvertaken():
		if a.out = in.Clone(a.ctx); a.out.Header == nil {
			a.out.Header = http.Header{}
		}
		a.out.Trailer = in.Trailer // the caller fills it in while the body is read
	case a.body != nil:
		a.out = in.WithContext(a.ctx)
	default:
		a.out = in
		return nil
	}
	if a.addsKey {
		a.out.Header.Set(keyField, a.keyAt(a.step.Target))
	}
	if moves {
		to.move(a.out.URL, a.owner)
	}
	if err := a.openBody(); err != nil {
		return &refusal{reason: ReasonBodySpent, err: a.t.scrub(err, in), final: true}
	}
	if err := a.rewrite(); err != nil {
		err = fmt.Errorf("the Rewrite of target %q failed: %w", to.Name, a.t.scrub(err, in))
		return &refusal{reason: ReasonNotRetryable, err: err, final: true}
	}
	return nil
}

func (a *attempt) openBody() (err error) {
	if a.body == nil {
		return nil
	}
	out := a.out
	if out.Body, err = a.body.open(); err != nil {
		return err
	}
	// net/http sends a small in-memory body in one write with the headers, but not if it is wrapped.
	_, direct := a.target.transport.(*http.Transport)
	if direct && a.target.Rewrite == nil && out.GetBody != nil && out.ContentLength > 0 && out.ContentLength <= maxBareBody {
		a.bare = out.Body
		return nil
	}
	a.upload = watchUpload(out, nil)
	return nil
}

// rewrite runs the target's Rewrite. Credentials go before it if the request has
// moved, so that Rewrite can put them back, and after it if Rewrite moved it.
func (a *attempt) rewrite() error {
	out := a.out
	moved := !sameOrigin(out.URL, a.origin())
	if moved {
		a.t.dropCredentials(out, a.in, a.in.URL)
	}
	if a.target.Rewrite == nil {
		return nil
	}
	getBody := out.GetBody
	out.GetBody = nil // it would bring back the old body
	err := a.target.Rewrite(out, a.in)
	switch same, _ := out.Body.(*upload); {
	case out.Body == nil || out.Body == http.NoBody:
		a.closeUpload()
		out.ContentLength, a.upload = 0, nil
	case same == nil || same != a.upload:
		a.upload = watchUpload(out, a.upload)
	case out.GetBody == nil:
		out.GetBody = getBody
	}
	if err != nil {
		return err
	}
	if a.hostName = hostOf(out.URL); !moved && !sameOrigin(out.URL, a.origin()) {
		a.t.dropCredentials(out, a.in, a.in.URL)
	}
	return nil
}

// tellDeadline sets the deadline's field in out, unless the caller's is shorter.
func tellDeadline(out *http.Request) {
	deadline, ok := out.Context().Deadline()
	if !ok {
		return
	}
	left := max(time.Until(deadline).Milliseconds(), 1)
	if theirs, err := strconv.ParseInt(out.Header.Get(deadlineField), 10, 64); err != nil || theirs <= 0 || theirs > left {
		out.Header.Set(deadlineField, strconv.FormatInt(left, 10))
	}
}
