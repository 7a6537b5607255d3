package recorder

import (
	"net/http"
	"slices"
	"strings"

	"github.com/weir/weir/headers"
)

// A snapshot is a header at one moment. It shares the header's slices, which Set,
// Add and Del never write over.
type snapshot []field

type field struct {
	name   string
	values []string
}

func appendHeader(s snapshot, h http.Header) snapshot {
	for name, values := range h {
		s = append(s, field{name, values})
	}
	return s
}

func (s snapshot) find(name string) ([]string, bool) {
	for i := range s {
		if s[i].name == name {
			return s[i].values, true
		}
	}
	return nil, false
}

func (s snapshot) restore(h http.Header) {
	clear(h)
	for _, f := range s {
		h[f.name] = f.values
	}
}

// lists reports whether the field list, such as Connection or Trailer, holds name.
func (s snapshot) lists(list, name string) bool {
	lines, _ := s.find(list)
	return slices.ContainsFunc(listItems(lines), func(item string) bool { return strings.EqualFold(item, name) })
}

// listItems returns the items of a field that is a list (RFC 9110, section 5.6.1).
func listItems(lines []string) []string {
	if len(lines) == 0 {
		return nil
	}
	return strings.FieldsFunc(strings.ReplaceAll(strings.Join(lines, ","), " ", ""), func(r rune) bool { return r == ',' || r == '\t' })
}

// A change is something that was done to a header. A replay does what the handler
// did, to the header that outer wrappers made for the new request.
type change struct {
	kind byte
	field
}

const (
	changeSet     = '='
	changeAdd     = '+'
	changeDelete  = '-'
	changeTrailer = 't'
)

// appendChanges appends what turned before into s.
func (s snapshot) appendChanges(changes []change, before snapshot) []change {
	for _, f := range s {
		old, existed := before.find(f.name)
		switch {
		case existed && slices.Equal(old, f.values), strings.HasPrefix(f.name, http.TrailerPrefix):
		case len(old) > 0 && len(f.values) > len(old) && slices.Equal(old, f.values[:len(old)]):
			changes = append(changes, change{changeAdd, field{f.name, f.values[len(old):]}})
		case !existed && (f.name == "Vary" || f.name == "Set-Cookie" || f.name == "Trailer"): // the new request may have its own too
			changes = append(changes, change{changeAdd, f})
		default:
			changes = append(changes, change{changeSet, f})
		}
	}
	for _, f := range before {
		if _, kept := s.find(f.name); !kept {
			changes = append(changes, change{changeDelete, field{name: f.name}})
		}
	}
	return changes
}

// apply makes the changes, and sends the header if status is not zero.
func apply(w http.ResponseWriter, changes []change, status int) {
	h := w.Header()
	for _, c := range changes {
		switch {
		// Unless a trailer with the prefix is there early, a short HTTP/1 response goes without it.
		case c.kind == changeSet, strings.HasPrefix(c.name, http.TrailerPrefix):
			h[c.name] = c.values
		case c.kind == changeAdd:
			h[c.name] = slices.Concat(h[c.name], c.values)
		case c.kind == changeDelete:
			delete(h, c.name)
		}
	}
	if status != 0 {
		w.WriteHeader(status)
	}
	for _, c := range changes {
		if c.kind == changeTrailer {
			h[c.name] = c.values
		}
	}
}

// neverReplayed is true for cookies unless they are wanted, and for the fields of
// one connection (RFC 9110, sections 7.6.1 and 11.7) or of one moment. A stale date
// or quota would make a client that paces itself wait for a reset that has passed.
func (c change) neverReplayed(cookies bool) bool {
	name := http.CanonicalHeaderKey(strings.TrimPrefix(c.name, http.TrailerPrefix))
	switch name {
	case "Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authenticate", "Proxy-Authentication-Info",
		"Proxy-Authorization", "Te", "Transfer-Encoding", "Upgrade", "Idempotent-Replayed", "Date":
		return true
	case headers.NotProcessed:
		return !slices.Contains(c.values, "false")
	case "Set-Cookie", "Set-Cookie2":
		return !cookies
	}
	return strings.Contains(name, "Ratelimit") || strings.Contains(name, "Rate-Limit")
}
