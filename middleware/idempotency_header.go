package middleware

import (
	"iter"
	"net/http"
	"slices"
	"strings"
)

// A headerList is a header at one moment. It shares the header's slices, which
// Set, Add and Del never write over.
type headerList []headerField

type headerField struct {
	name   string
	values []string
}

func listHeader(list headerList, h http.Header) headerList {
	if len(h) == 0 {
		return list
	}
	for name, values := range h {
		list = append(list, headerField{name, values})
	}
	return list
}

func (l headerList) find(name string) ([]string, bool) {
	for i := range l {
		if l[i].name == name {
			return l[i].values, true
		}
	}
	return nil, false
}

func (l headerList) matches(h http.Header) bool {
	return len(l) == len(h) && !slices.ContainsFunc(l, func(f headerField) bool {
		values, ok := h[f.name]
		return !ok || !slices.Equal(values, f.values)
	})
}

func (l headerList) restore(h http.Header) {
	clear(h)
	for _, f := range l {
		h[f.name] = f.values
	}
}

// listItems yields the items of a field that is a list (RFC 9110, section 5.6.1).
func listItems(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			for item := range strings.SplitSeq(line, ",") {
				if item = strings.TrimSpace(item); item != "" && !yield(item) {
					return
				}
			}
		}
	}
}

func listHas(lines []string, name string) bool {
	for item := range listItems(lines) {
		if strings.EqualFold(item, name) {
			return true
		}
	}
	return false
}

// trailersIn returns the trailers in h: those that l declares, and those named
// with http.TrailerPrefix.
func (l headerList) trailersIn(h http.Header) (trailers headerList) {
	declared, _ := l.find("Trailer")
	for name, values := range h {
		if strings.HasPrefix(name, http.TrailerPrefix) || declared != nil && listHas(declared, name) {
			trailers = append(trailers, headerField{name, values})
		}
	}
	return trailers
}

// sendAround calls WriteHeader, and sets the trailers l. One with the prefix must
// be there before, or a short HTTP/1 response is sent unchunked and without it.
func (l headerList) sendAround(w http.ResponseWriter, status int) {
	for _, f := range l {
		if strings.HasPrefix(f.name, http.TrailerPrefix) {
			w.Header()[f.name] = f.values
		}
	}
	w.WriteHeader(status)
	for _, f := range l {
		w.Header()[f.name] = f.values
	}
}

// A headerChange is something that the handler did to the header. A replay does
// the same to the header that outer wrappers made for the new request.
type headerChange struct {
	kind byte
	headerField
}

const (
	changeSet     = '='
	changeAdd     = '+'
	changeDelete  = '-'
	changeTrailer = 't'
)

// changesFrom appends what turned outer into l, leaving out what is never replayed.
func (l headerList) changesFrom(outer headerList, changes []headerChange, cookies bool) []headerChange {
	connection, _ := l.find("Connection")
	for _, f := range l {
		before, existed := outer.find(f.name)
		switch {
		case existed && slices.Equal(before, f.values):
		case !replayable(f.name, cookies) || connection != nil && listHas(connection, f.name) || strings.HasPrefix(f.name, http.TrailerPrefix):
		case len(before) > 0 && len(f.values) > len(before) && slices.Equal(before, f.values[:len(before)]):
			changes = append(changes, headerChange{changeAdd, headerField{f.name, f.values[len(before):]}})
		case !existed && (f.name == "Vary" || f.name == "Set-Cookie" || f.name == "Trailer"): // the new request may have its own too
			changes = append(changes, headerChange{changeAdd, f})
		default:
			changes = append(changes, headerChange{changeSet, f})
		}
	}
	for _, f := range outer {
		if _, kept := l.find(f.name); !kept && replayable(f.name, cookies) {
			changes = append(changes, headerChange{changeDelete, headerField{name: f.name}})
		}
	}
	return changes
}

// replayable is false for cookies unless they are wanted, and for the fields that
// belong to one connection (RFC 9110, sections 7.6.1 and 11.7).
func replayable(name string, cookies bool) bool {
	switch http.CanonicalHeaderKey(strings.TrimPrefix(name, http.TrailerPrefix)) {
	case "Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authenticate", "Proxy-Authentication-Info",
		"Proxy-Authorization", "Te", "Transfer-Encoding", "Upgrade":
		return false
	case "Idempotent-Replayed": // of an upstream's replay; ours sets its own
		return false
	case "Set-Cookie", "Set-Cookie2":
		return cookies
	}
	return true
}
