package retryclient

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/internal/schedule"
)

// A hop is what a redirect tells the request that follows it. http.Client makes that
// one a RoundTrip of its own, so the hop rides on the response's Request.
type hop struct {
	first  *http.Request // the caller's
	home   *url.URL
	effect schedule.Effect
	fate   schedule.Fate
	key    string
	due    time.Time // from its Retry-After
	sent   int       // the attempts so far

	target  *target  // that sent the redirect
	at      *url.URL // from here
	strayed bool     // it, or one before it, came from an origin that the caller did not ask
}

type hopKey struct{}

func hopBefore(req *http.Request) *hop {
	if req.Response == nil || req.Response.Request == nil {
		return nil
	}
	h, _ := req.Response.Request.Context().Value(hopKey{}).(*hop)
	return h
}

// handOver readies a's response for http.Client, which takes it for an answer from the
// URL that it asked. doubt is that of the other attempts.
func (a *attempt) handOver(doubt schedule.Fate) {
	resp := a.resp
	elsewhere := !sameOrigin(a.out.URL, a.origin())
	if elsewhere {
		delete(resp.Header, "Set-Cookie") // the jar would file it under the wrong host
	}
	if resp.StatusCode/100 != 3 || resp.Header.Get("Location") == "" {
		return
	}
	at := &url.URL{Scheme: a.out.URL.Scheme, Host: a.out.URL.Host, Path: a.out.URL.Path, RawPath: a.out.URL.RawPath}
	if to, err := at.Parse(resp.Header.Get("Location")); err == nil && (!sameOrigin(at, a.in.URL) || at.Path != a.in.URL.Path) {
		resp.Header.Set("Location", to.String())
	}
	h := hop{first: a.in, home: a.origin(), effect: a.plan.Effect}
	if a.from != nil {
		h = *a.from
	}
	h.key, h.target, h.at, h.strayed = a.keyAt(a.step.Target), a.target, at, h.strayed || elsewhere
	h.sent = a.sentBefore() + 1
	wait, _ := headers.ParseRetryAfter(resp.Header, time.Now())
	h.due = time.Now().Add(wait)
	h.fate = schedule.Lost // what follows is a GET, which says nothing of this request
	if resp.StatusCode == http.StatusTemporaryRedirect || resp.StatusCode == http.StatusPermanentRedirect {
		h.fate = max(doubt, schedule.Forwarded)
	}
	resp.Request = resp.Request.WithContext(context.WithValue(resp.Request.Context(), hopKey{}, &h))
}

// sentBefore counts the attempts before this one, those that were redirected included.
func (a *attempt) sentBefore() int {
	if a.from != nil {
		return a.from.sent + a.earlier
	}
	return a.earlier
}

// awaitRedirect waits for as long as the redirect asked, or returns why it cannot.
func (c *call) awaitRedirect() Reason {
	if c.from == nil || time.Until(c.from.due) <= 0 {
		return ""
	}
	asked := time.Until(c.from.due)
	wait, stop := c.plan.Targets[0].Rules.Wait(0, asked, c.left())
	if stop != "" {
		c.retryAfter, c.err = asked, fmt.Errorf("the redirect asks for a wait of %v, which is too long", asked.Round(time.Millisecond))
		c.emit(KindStop, 0, Reason(stop))
		return Reason(stop)
	}
	c.emit(KindHold, wait, "")
	_ = schedule.Sleep(c.ctx, wait) // the next step sees that the context has ended
	return ""
}

// leavesItsRecords reports whether a redirect would take a write that may have run to a
// place where it could run again.
func (r *request) leavesItsRecords() bool {
	from, records := r.from, r.chain[0].Records
	return from.fate > schedule.Forwarded && from.effect == schedule.Once && !onlyReads(r.in.Method) &&
		!sameOrigin(r.in.URL, from.at) && (records == "" || records != from.target.Records)
}

// origin returns the URL whose scheme, host and port the request names. A relative URL
// names those of the target in its Options, be they from its URL or from its Rewrite.
func (a *attempt) origin() *url.URL {
	switch {
	case a.in.URL.Host != "":
		return a.in.URL
	case a.target.Name == a.options.Target:
		return a.out.URL
	}
	return a.home
}

// mendRedirect returns the request with the credentials corrected that http.Client has
// copied to it. That goes by the caller's URL, which is not where a request went if it
// was relative or failed over.
func (r *request) mendRedirect() *http.Request {
	out := r.in.Clone(r.ctx)
	switch first := r.from.first; {
	case !sameOrigin(out.URL, r.home):
		if r.from.strayed {
			r.t.dropCredentials(out, r.in, first.URL)
		}
	case first.URL.Host == "":
		for name, lines := range first.Header {
			if out.Header[name] == nil && r.t.isCredentialHeader(name) {
				out.Header[name] = lines
			}
		}
	}
	return out
}
