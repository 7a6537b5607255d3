package retryclient

import (
	"fmt"
	"net/url"
	"strings"
)

// A route is the targets that a request may go to.
type route struct {
	chain []*target // the first, then its fallbacks
	owner *target   // the target that the request's URL points at already, or nil
	home  *url.URL  // the origin that the caller's credentials are meant for
}

// route finds the targets for u, given the name in the request's Options and the
// redirect that led to it, if any.
func (s *targetSet) route(u *url.URL, name string, from *hop) (route, error) {
	r := route{chain: s.none.chain, owner: s.owner(u), home: u}
	named := s.byName[name]
	switch {
	case name != "" && named == nil:
		return r, fmt.Errorf("the request's Options name the target %q, which the Transport does not have", name)
	case from != nil:
		// A redirect that leads away takes no target, and so no credential, with it.
		if r.home = from.home; sameOrigin(u, from.at) && from.target.keeps(u, r.owner) {
			if r.chain = from.target.chain; from.target.base == nil {
				return r, nil
			}
			r.owner = from.target
		}
	case named == nil:
	case named.holds(u):
		r.owner = named
	default:
		if r.chain = named.chain; u.Host == "" && named.base != nil {
			r.home = named.base
		}
		return r, nil
	}
	if r.owner != nil {
		if r.chain = r.owner.chain; !r.owner.holds(u) {
			r.chain = r.chain[:1] // the URL has no counterpart at a fallback
		}
	}
	return r, nil
}

// keeps reports whether a redirect to u, within the origin that t answered from, stays
// with t and does not go to the target that u lies under.
func (t *target) keeps(u *url.URL, owner *target) bool {
	if owner == nil || t.base == nil {
		return owner == nil || t.Name != ""
	}
	return t.holds(u) && len(t.base.Path) >= len(owner.base.Path)
}

// owner returns the target that u lies under, or nil.
func (s *targetSet) owner(u *url.URL) *target {
	for _, candidate := range s.byHost[hostOf(u)] {
		if candidate.holds(u) {
			return candidate
		}
	}
	return nil
}

func (t *target) holds(u *url.URL) bool {
	if t.base == nil || !sameOrigin(t.base, u) {
		return false
	}
	rest, ok := strings.CutPrefix(u.EscapedPath(), t.base.EscapedPath())
	return ok && (rest == "" || rest[0] == '/')
}

// move points u, which lies under from if that is not nil, at t.
func (t *target) move(u *url.URL, from *target) {
	path, escaped := u.Path, u.EscapedPath()
	if from != nil {
		path, escaped = strings.TrimPrefix(path, from.base.Path), strings.TrimPrefix(escaped, from.base.EscapedPath())
	}
	if path != "" && path[0] != '/' {
		path, escaped = "/"+path, "/"+escaped
	}
	u.Scheme, u.Host = t.base.Scheme, t.base.Host
	u.Path, u.RawPath = t.base.Path+path, t.base.EscapedPath()+escaped
}

// hostOf gives one spelling to each host and port.
func hostOf(u *url.URL) string {
	if u.Scheme == "https" {
		return strings.ToLower(strings.TrimSuffix(u.Host, ":443"))
	}
	return strings.ToLower(strings.TrimSuffix(u.Host, ":80"))
}

func sameOrigin(a, b *url.URL) bool { return a.Scheme == b.Scheme && hostOf(a) == hostOf(b) }
