package headers

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Policy is one limit, as RateLimit-Policy lists it.
type Policy struct {
	// Name is sent to the client. What is not printable ASCII becomes "?",
	// and a name that repeats gets a number. Empty means "default".
	Name string
	// Count is the units allowed in each Period.
	Count int64
	// Period is sent in whole seconds. One that is not whole is rounded up, and
	// Count grows to give the same rate. Zero sends none.
	Period time.Duration

	_ [0]func()
}

// maxFieldInteger is the largest integer of a structured field (RFC 9651, section 3.3.1).
const maxFieldInteger = 999_999_999_999_999

func writeIETF(h http.Header, a *Allowance, s Style) {
	name, wait := "", secondsUp(a.ResetAfter)
	if len(a.Policies) > 0 {
		name = a.Policies[0].Name
	}
	if a.namesWait() {
		wait = secondsUp(a.RetryAfter)
	}
	b := appendFieldString(make([]byte, 0, 256), sendableName(name))
	if s&StyleDraft11 != 0 {
		b = appendFieldParam(appendFieldParam(b, 'r', a.Remaining), 't', wait)
	}
	if s&StyleDraft12 != 0 {
		if b = appendFieldParam(appendFieldParam(b, 'a', a.Remaining), 'w', wait); a.Cost > 0 {
			b = appendFieldParam(b, 'c', a.Cost)
		}
	}
	i := len(b)
	text := string(appendPolicies(b, a.Policies))
	values := []string{text[:i], text[i:]}
	h[keyRateLimit] = values[0:1:1]
	if len(a.Policies) > 0 {
		h[keyPolicy] = values[1:2:2]
	}
}

func appendPolicies(b []byte, policies []Policy) []byte {
	used := make([]string, 0, 8)
	for i, p := range policies {
		if i > 0 {
			b = append(b, ", "...)
		}
		name := sendableName(p.Name)
		for n := 2; slices.Contains(used, name); n++ {
			name = sendableName(p.Name) + "-" + strconv.Itoa(n)
		}
		used = append(used, name)
		count, window := p.Count, secondsUp(p.Period)
		if window > 0 && p.Period%time.Second != 0 {
			count = int64(min(float64(count)*float64(window)*float64(time.Second)/float64(p.Period), maxFieldInteger))
		}
		if b = appendFieldParam(appendFieldString(b, name), 'q', count); window > 0 {
			b = appendFieldParam(b, 'w', window)
		}
	}
	return b
}

func sendableName(name string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, cmp.Or(name, "default"))
}

// appendFieldString quotes printable ASCII, which Go escapes just as RFC 9651 does.
func appendFieldString(b []byte, s string) []byte { return strconv.AppendQuote(b, s) }

func appendFieldParam(b []byte, key byte, n int64) []byte {
	return strconv.AppendInt(append(b, ';', key, '='), min(max(n, 0), maxFieldInteger), 10)
}

// readBackIETF reads a RateLimit field that writeIETF wrote.
func readBackIETF(field string) (written Style, remaining, wait int64) {
	for param := range strings.SplitSeq(field[strings.LastIndexByte(field, '"')+1:], ";") {
		key, value, _ := strings.Cut(param, "=")
		n, err := strconv.ParseInt(value, 10, 64)
		switch {
		case err != nil:
		case key == "r":
			written, remaining = written|StyleDraft11, n
		case key == "a":
			written, remaining = written|StyleDraft12, n
		case key == "t", key == "w":
			wait = n
		}
	}
	return written, remaining, wait
}
