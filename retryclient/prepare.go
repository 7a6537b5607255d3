package retryclient

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

const deadlineField = "X-Request-Timeout-Ms"

// prepare returns the request for one attempt: the caller's own if nothing in it
// must change, and otherwise a copy.
func (c *call) prepare() (out *http.Request, _ Reason) {
	in, to := c.req, c.target
	moves := to.base != nil && to != c.owner
	strayed := in.Response != nil && ledAwayByFallback(in)
	switch {
	case moves || strayed || to.Rewrite != nil || c.addedKey != "" || c.t.cfg.SendDeadline:
		if out = in.Clone(c.ctx); out.Header == nil {
			out.Header = http.Header{}
		}
		out.Trailer = in.Trailer // the caller fills it in while the body is read
	case c.body != nil:
		out = in.WithContext(c.ctx)
	default:
		return in, ""
	}
	if c.addedKey != "" {
		out.Header.Set(keyField, c.addedKey)
	}
	if c.body != nil {
		if err := c.body.open(out, c.sendsBodyBare()); err != nil {
			return nil, c.skip(ReasonBodySpent, c.t.scrub(err, in), 0)
		}
	}
	if strayed {
		c.t.dropCredentials(out, in)
		out.Header.Del("Referer") // it holds the first URL's query
	}
	if moves {
		to.move(out.URL, c.owner)
	}
	if err := c.rewrite(out); err != nil {
		return nil, c.skip(ReasonNotRetryable, fmt.Errorf("the Rewrite of target %q failed: %w", to.Name, c.t.scrub(err, in)), 0)
	}
	return out, ""
}

type movedFromKey struct{}

// markMoved keeps http.Client from taking a response of another host for one of
// the caller's own.
func markMoved(resp *http.Response, from *url.URL) {
	delete(resp.Header, "Set-Cookie") // its jar would file that under from
	resp.Request = resp.Request.WithContext(context.WithValue(resp.Request.Context(), movedFromKey{}, from))
}

// ledAwayByFallback reports whether req follows a redirect that a fallback sent,
// to a host other than the caller's. http.Client copies most credentials to it.
func ledAwayByFallback(req *http.Request) (away bool) {
	for at := req; at.Response != nil && at.Response.Request != nil; {
		at = at.Response.Request
		if from, ok := at.Context().Value(movedFromKey{}).(*url.URL); ok {
			away = !sameOrigin(from, req.URL)
		}
	}
	return away
}

// sendsBodyBare reports whether the body can go unwatched. net/http sends a small
// in-memory body in one write with the headers, but not if it is wrapped.
func (c *call) sendsBodyBare() bool {
	_, direct := c.t.cfg.Transport.(*http.Transport)
	return direct && c.target.Rewrite == nil && c.req.GetBody != nil && c.req.ContentLength > 0 && c.req.ContentLength <= 4096
}

// rewrite runs the target's Rewrite. Credentials go before it if the request has
// moved, so that Rewrite can put them back, and after it if Rewrite moved it.
func (c *call) rewrite(out *http.Request) error {
	moved := !sameOrigin(out.URL, c.req.URL)
	if moved {
		c.t.dropCredentials(out, c.req)
	}
	if c.target.Rewrite == nil {
		return nil
	}
	body, getBody := out.Body, out.GetBody
	out.GetBody = nil // it would bring back the old body
	err := c.target.Rewrite(out, c.req)
	if same, _ := out.Body.(*upload); same == nil || io.ReadCloser(same) != body {
		c.replaceBody(out)
	} else if out.GetBody == nil {
		out.GetBody = getBody
	}
	if err == nil && !moved && !sameOrigin(out.URL, c.req.URL) {
		c.t.dropCredentials(out, c.req)
	}
	return err
}

func (c *call) replaceBody(out *http.Request) {
	if out.Body == nil || out.Body == http.NoBody {
		if out.ContentLength = 0; c.body != nil {
			c.body.endAttempt()
		}
		return
	}
	if c.body == nil {
		c.body = &replay{}
	}
	c.body.replace(out)
}

// tellDeadline sets the deadline's field in out, unless the caller's is shorter.
func tellDeadline(ctx context.Context, out *http.Request) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return
	}
	left := max(time.Until(deadline).Milliseconds(), 1)
	if theirs, err := strconv.ParseInt(out.Header.Get(deadlineField), 10, 64); err != nil || theirs <= 0 || theirs > left {
		out.Header.Set(deadlineField, strconv.FormatInt(left, 10))
	}
}
