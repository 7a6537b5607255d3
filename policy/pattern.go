package policy

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
)

const (
	maxRouteBytes = 512
	maxSegments   = 32
)

// A pattern is a rule's route, in http.ServeMux's syntax.
type pattern struct {
	method, host string // empty for any
	segments     []segment
	subtree      bool // it goes on to every path below its segments
}

// A segment is a wildcard, or decoded text. {$} is the empty text after a last slash.
type segment struct {
	text string
	wild bool
}

// A fault is a Problem that has no place yet.
type fault struct{ message, mend string }

func parsePattern(text string) (p pattern, f *fault) {
	const example = `write a route such as "POST /v1/payments", "GET /users/{id}" or "/v1/"`
	words := strings.Fields(text)
	if len(words) == 2 {
		p.method, words = strings.ToUpper(words[0]), words[1:]
	}
	if len(words) != 1 || !strings.Contains(words[0], "/") {
		return p, &fault{quote(text) + " is not a route", example}
	}
	host, route, _ := strings.Cut(words[0], "/")
	p.host, route = normalHost(host), "/"+route
	if len(text) > maxRouteBytes || strings.Count(route, "/") > maxSegments {
		return p, &fault{fmt.Sprintf("a route has at most %d bytes and %d segments", maxRouteBytes, maxSegments), "end it earlier with a slash, which covers all below"}
	}
	if f := cmp.Or(checkMethod(p.method), checkHost(host), checkPath(route)); f != nil {
		return p, f
	}
	if err := checkSyntax(strings.TrimSpace(p.method + " " + route)); err != nil {
		return p, &fault{err.Error(), example}
	}
	parts := strings.Split(route[1:], "/")
	for _, part := range parts {
		switch {
		case part == "" || strings.HasSuffix(part, "...}"):
			p.subtree = true
		case part == "{$}":
			p.segments = append(p.segments, segment{})
		case part[0] == '{':
			p.segments = append(p.segments, segment{wild: true})
		default:
			p.segments = append(p.segments, segment{text: unescape(part)})
		}
	}
	return p, nil
}

// The next three refuse what ServeMux would take, but no request would match.

func checkMethod(method string) *fault {
	known := []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "QUERY"}
	switch {
	case method == "" || slices.Contains(known, method):
		return nil
	case slices.Contains(strings.Fields("* ANY ALL HTTP HTTPS WS WSS GRPC PATH PREFIX ROUTE URL READ WRITE CREATE FETCH"), method):
		return &fault{quote(method) + " is not a method", "for every method, write the path alone"}
	case method[0] == '/':
		return &fault{"a route has one path", "write a rule for each"}
	case strings.ContainsAny(method, ",|/+&;"):
		return &fault{"a route has one method at most", "write a rule for each, or the path alone"}
	}
	if near := nearest(method, known, 1); near != "" {
		return &fault{"unknown method " + quote(method), "did you mean " + quote(near) + "?"}
	}
	return nil
}

func checkHost(host string) *fault {
	switch _, err := netip.ParseAddr(host); {
	case host == "" || strings.EqualFold(host, "localhost") || err == nil && isHost(host):
		return nil
	case !isHost(host):
		return &fault{quote(host) + " is not a host's name", "start the path with a slash; before it may stand one host, with no scheme, port or wildcard"}
	case notDomain.MatchString(host):
		return &fault{quote(host) + " would be taken for a host", "start the path with a slash"}
	case !strings.Contains(host, "."):
		return &fault{quote(host) + " would be taken for a host", "start the path with a slash, or write the host as " + quote(host+".")}
	}
	return nil
}

func isHost(host string) bool {
	return normalHost(host) != "" && strings.Trim(strings.ToLower(host), "abcdefghijklmnopqrstuvwxyz0123456789.-_") == ""
}

func checkPath(route string) *fault {
	if clean := path.Clean(route); route != "/" && (clean == "/" || clean != strings.TrimSuffix(route, "/")) {
		return &fault{"the path has a doubled slash or a dot segment", "write " + quote(clean)}
	}
	route = meant.ReplaceAllString(route, "w")
	for _, m := range mistakes {
		if m.shape.MatchString(route) {
			return &fault{m.message, m.mend}
		}
	}
	return nil
}

// meant is no mistake: a wildcard, which ServeMux judges, or an operation of OData or FHIR.
var meant = regexp.MustCompile(`\{[^/]*\}|\$(batch|count|crossjoin|entity|links|metadata|ref|value|` +
	`apply|document|everything|expand|export|graphql|import|lastn|lookup|match|meta|subsumes|summary|translate|validate)\b`)

// notDomain is the end of a version or of a file's name, which no host has.
var notDomain = regexp.MustCompile(`(?i)\.(v?\d\w*|x|php|html?|json|aspx?|jsp)\.?$`)

const literally = "; if the path does hold that character, write it in % form"

// mistakes are other routers' syntax, and lists, which ServeMux takes for plain text.
var mistakes = []struct {
	shape         *regexp.Regexp
	message, mend string
}{
	{regexp.MustCompile(`\*`), "* is not a wildcard", `end the path with a slash to cover all below it, as in "/v1/", or write {name} for one segment`},
	{regexp.MustCompile(`\.\.\.(/|$)|…`), "dots are not a wildcard", `end the path with a slash to cover all below it, as in "/v1/"`},
	{regexp.MustCompile(`[?#]`), "a route has no query or fragment", "write the path alone"},
	{regexp.MustCompile(`[|｜，、；]|,([^-\d]|$)|[;&]/|[^+]\+/`), "a route has one path", "write a rule for each" + literally},
	{regexp.MustCompile(`/[:(｛]|/\$|[][<>]|%[a-zA-Z]?(/|$)`), "a wildcard stands in braces", `write it as in "/users/{id}"` + literally},
	{regexp.MustCompile(`\\|\^|\.\+|\$$`), "a route is no regular expression", "write {name} for one segment, or end the path with a slash" + literally},
	{regexp.MustCompile("[.:;\"'`‘’“”]$"), "the path ends in punctuation", "remove it" + literally},
}

// checkSyntax leaves the rest to ServeMux, which can only tell by a panic.
func checkSyntax(route string) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("%v", v)
		}
	}()
	http.NewServeMux().Handle(route, http.NotFoundHandler())
	return nil
}

func normalHost(host string) string { return strings.ToLower(strings.TrimRight(host, ".")) }

func unescape(segment string) string {
	if text, err := url.PathUnescape(segment); err == nil {
		return text
	}
	return segment
}

// String is the same for all patterns that match the same requests. A rule's state
// in the store is kept under it.
func (p pattern) String() string {
	text := p.host
	if p.method != "" {
		text = p.method + " " + text
	}
	for _, s := range p.segments {
		switch {
		case s.wild:
			text += "/{}"
		case s.text == "":
			text += "/{$}"
		default:
			text += "/" + url.PathEscape(s.text)
		}
	}
	if p.subtree {
		text += "/"
	}
	return text
}

// conflicts reports whether some request matches both, with neither the more specific.
func (p *pattern) conflicts(q *pattern) bool {
	return p.host == q.host && p.overlaps(q) && p.covers(*q) == q.covers(*p)
}

// narrowness is greater than that of every pattern that contains p.
func (p pattern) narrowness() int {
	n := len(p.segments)
	for _, s := range p.segments {
		if !s.wild {
			n++
		}
	}
	for _, narrows := range []bool{!p.subtree, p.method != "", p.method == http.MethodHead} {
		if narrows {
			n++
		}
	}
	return n
}

// contains reports whether q is a narrower route than p.
func (p pattern) contains(q pattern) bool { return p.host == q.host && p.overlaps(&q) && p.covers(q) }

func (p *pattern) overlaps(q *pattern) bool {
	if len(p.segments) > len(q.segments) {
		p, q = q, p
	}
	if len(p.segments) == len(q.segments) && p.subtree != q.subtree || len(p.segments) < len(q.segments) && !p.subtree {
		return false
	}
	for i, s := range p.segments {
		if !s.covers(q.segments[i]) && !q.segments[i].covers(s) {
			return false
		}
	}
	return methodCovers(p.method, q.method) || methodCovers(q.method, p.method)
}

// covers reports whether p matches every request of q, given that they overlap.
func (p pattern) covers(q pattern) bool {
	return methodCovers(p.method, q.method) && p.segmentsCover(q)
}

func (p pattern) segmentsCover(q pattern) bool {
	return len(p.segments) <= len(q.segments) && slices.EqualFunc(p.segments, q.segments[:len(p.segments)], segment.covers)
}

func (s segment) covers(t segment) bool { return s == t || s.wild && t.text != "" }

func methodCovers(a, b string) bool {
	return a == "" || a == b || a == http.MethodGet && b == http.MethodHead
}
