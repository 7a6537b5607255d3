package policy

import (
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/go-chi/chi/v5"
)

// Routers disagree on what an odd path means, and the wrapper runs before them.
// ServeMux decodes each segment, chi decodes none, StripSlashes decodes the whole
// path and CleanPath resolves its dots. So a request is read in each of these
// ways, and the most specific rule of every reading applies. A path in its plain
// form has one reading.

// routes finds the rules of a request.
type routes struct {
	trees    map[scope]*branch
	hasHosts bool
}

type scope struct{ host, method string }

// A branch holds the rules whose patterns start with the same segments.
type branch struct {
	literal      map[string]*branch
	wild         *branch
	end, subtree *ruling
}

func (rs *routes) add(r *ruling) {
	if rs.trees == nil {
		rs.trees = map[scope]*branch{}
	}
	rs.hasHosts = rs.hasHosts || r.pattern.host != ""
	b := branchAt(rs.trees, scope{r.pattern.host, r.pattern.method})
	for _, s := range r.pattern.segments {
		if !s.wild {
			b = branchAt(b.literal, s.text)
			continue
		}
		if b.wild == nil {
			b.wild = &branch{literal: map[string]*branch{}}
		}
		b = b.wild
	}
	if r.pattern.subtree {
		b.subtree = r
	} else {
		b.end = r
	}
}

// around returns the most specific rule that has all of p's requests, given that
// none of rs is narrower than p. To a path, its own subtree counts as broader.
func (rs *routes) around(p pattern) *ruling {
	const anyText = "\x00/" // no route that is meant has it
	var segments []string
	for _, s := range p.segments {
		if segments = append(segments, s.text); s.wild {
			segments[len(segments)-1] = anyText
		}
	}
	if p.subtree {
		segments = append(segments, anyText)
	}
	f := rs.forest(p.host, p.method)
	broader, exact := f.find(segments)
	if slashed, named := f.find(append(segments, "")); !p.subtree && !exact && named && slashed.pattern.subtree {
		return slashed
	}
	return broader
}

func branchAt[K comparable](branches map[K]*branch, k K) *branch {
	if branches[k] == nil {
		branches[k] = &branch{literal: map[string]*branch{}}
	}
	return branches[k]
}

// match appends r's rules to found, each once.
func (rs *routes) match(found []*ruling, r *http.Request) []*ruling {
	methods, paths := append(make([]string, 0, 2), r.Method), append(make([]string, 0, 4), r.URL.Path)
	if r.URL.RawPath != "" {
		paths = append(paths, r.URL.RawPath)
	}
	if rctx := chi.RouteContext(r.Context()); rctx != nil {
		if rctx.RouteMethod != "" && rctx.RouteMethod != r.Method {
			methods = append(methods, rctx.RouteMethod)
		}
		if p := rewrittenPath(r, rctx); p != "" {
			paths = append(paths, p)
		}
	}
	// The client chooses its Host, and most routers ignore it. So a rule with a
	// host adds to the rule without one, and never takes its place.
	hosts := make([]string, 1, 2)
	if rs.hasHosts {
		if host, _, _ := strings.Cut(r.Host, ":"); host != "" {
			hosts = append(hosts, normalHost(host))
		}
	}
	for _, host := range hosts {
		for _, method := range methods {
			trees := rs.forest(host, method)
			for _, p := range paths {
				found = trees.read(found, p, false)
			}
			if r.URL.RawPath != "" {
				found = trees.read(found, r.URL.RawPath, true)
			}
		}
	}
	return found
}

// rewrittenPath returns the path that an earlier wrapper told chi to route by, or "".
func rewrittenPath(r *http.Request, rctx *chi.Context) string {
	if rctx.RoutePath == "" {
		return ""
	}
	if len(rctx.RoutePatterns) == 0 {
		if rctx.RoutePath == strings.TrimSuffix(r.URL.Path, "/") {
			return "" // read allows for that
		}
		return rctx.RoutePath
	}
	// Under a mount only the path's end is left, which shows whether URLFormat cut it.
	p := path.Clean(r.URL.Path)
	if ext := path.Ext(p); ext != "" && path.Base(rctx.RoutePath) != path.Base(p) {
		return strings.TrimSuffix(p, ext)
	}
	return ""
}

// A forest is the trees for one host and method, the most specific first.
type forest [3]*branch

func (rs *routes) forest(host, method string) forest {
	f := forest{0: rs.trees[scope{host, method}], 2: rs.trees[scope{host, ""}]}
	if method == http.MethodHead {
		f[1] = rs.trees[scope{host, http.MethodGet}]
	}
	return f
}

// read adds the rules of p as it stands, and as it is once cleaned.
func (f forest) read(found []*ruling, p string, decode bool) []*ruling {
	if !strings.HasPrefix(p, "/") {
		p = "/" + p
	}
	found = f.readEnds(found, p, decode)
	if strings.Contains(p, "//") || strings.Contains(p, "/.") {
		if clean := path.Clean(p); clean != strings.TrimSuffix(p, "/") {
			found = f.readEnds(found, clean, decode)
		}
	}
	return found
}

// readEnds adds the rules of p with and without a slash at its end: StripSlashes
// takes one off, and a chi sub-router serves its root either way.
func (f forest) readEnds(found []*ruling, p string, decode bool) []*ruling {
	var buffer [maxSegments + 3]string
	given, exact := f.find(split(buffer[:0], p, decode))
	found = include(found, given)

	bare := strings.TrimRight(p, "/")
	segments := split(buffer[:0], bare, decode)
	if bare != p && bare != "" {
		// A rule that names the path with its slash is not joined by a broader subtree.
		if stripped, named := f.find(segments); named || !exact {
			found = include(found, stripped)
		}
	}
	// Where the file names the path in both forms, each has its own rule.
	if slashed, named := f.find(append(segments, "")); named && (!exact || !slashed.pattern.below(given.pattern)) {
		found = include(found, slashed)
	}
	return found
}

// below reports whether p, which ends in a slash, is q with that slash or a broader form of it.
func (p pattern) below(q pattern) bool {
	if !p.subtree {
		p.segments = p.segments[:len(p.segments)-1]
	}
	return p.segmentsCover(q)
}

func include(found []*ruling, r *ruling) []*ruling {
	if r == nil || slices.Contains(found, r) {
		return found
	}
	return append(found, r)
}

// split appends p's segments, and stops where only a subtree could still match.
func split(segments []string, p string, decode bool) []string {
	for more := p != ""; more && len(segments) < maxSegments+2; {
		s := p[1:]
		end := strings.IndexByte(s, '/')
		if more = end >= 0; more {
			s, p = s[:end], s[end:]
		}
		if decode {
			s = unescape(s)
		}
		segments = append(segments, s)
	}
	return segments
}

// find returns the most specific rule, and whether its pattern names the whole path.
func (f forest) find(segments []string) (r *ruling, exact bool) {
	for _, b := range f {
		if r, exact = b.find(segments); r != nil {
			break
		}
	}
	return r, exact
}

func (b *branch) find(segments []string) (r *ruling, exact bool) {
	if b == nil {
		return nil, false
	}
	if len(segments) == 0 {
		return b.end, b.end != nil
	}
	if r, exact = b.literal[segments[0]].find(segments[1:]); r != nil {
		return r, exact
	}
	// chi lets a wildcard match an empty segment, though not the last.
	lastSlash := len(segments) == 1 && segments[0] == ""
	if !lastSlash {
		if r, exact = b.wild.find(segments[1:]); r != nil {
			return r, exact
		}
	}
	return b.subtree, b.subtree != nil && lastSlash
}
