package headers

import (
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A Style is a set of rate-limit fields to send. Combine styles with |. The
// zero Style means StyleXRateLimit.
type Style uint8

const (
	// StyleXRateLimit is X-RateLimit-Limit, -Remaining and -Reset. The reset is
	// the epoch second, rounded up, at which the allowance is whole again.
	StyleXRateLimit Style = 1 << iota

	// StyleDraft11 is the IETF fields of drafts 8 to 11:
	//
	//	RateLimit-Policy: "api";q=100;w=60
	//	RateLimit: "api";r=50;t=30
	StyleDraft11

	// StyleDraft12 is the IETF fields of draft 12. With StyleDraft11, one item
	// carries the parameters of both, and each reader ignores the other's.
	//
	//	RateLimit-Policy: "api";q=100;w=60
	//	RateLimit: "api";a=50;w=30;c=2
	StyleDraft12

	// StyleNone sends no rate-limit field, whatever it is combined with.
	StyleNone

	ietfStyles = StyleDraft11 | StyleDraft12
)

// The names as net/http keeps them, which spares Header.Set's work.
const (
	keyLimit     = "X-Ratelimit-Limit"
	keyRemaining = "X-Ratelimit-Remaining"
	keyReset     = "X-Ratelimit-Reset"
	keyRateLimit = "Ratelimit"
	keyPolicy    = "Ratelimit-Policy"
)

// An Allowance is what a response says about the limit that bounds its client.
type Allowance struct {
	// Capacity is the most that the client can spend at once.
	Capacity int64
	// Remaining is what it can still spend.
	Remaining int64
	// ResetAt is when the allowance is whole again.
	ResetAt time.Time
	// ResetAfter is the time until then.
	ResetAfter time.Duration

	// Refused says that this limit refused the request.
	Refused bool
	// RetryAfter is the wait of a refusal, rounded up to whole seconds for
	// Retry-After and the IETF fields. Zero means that no wait would help.
	RetryAfter time.Duration

	// Cost is what the request was charged, for draft 12. Zero sends none.
	Cost int64
	// Policies are the client's limits, for the IETF fields. The first is the one
	// that the fields above describe. Empty sends no RateLimit-Policy.
	Policies []Policy

	_ [0]func()
}

func (a *Allowance) namesWait() bool { return a.Refused && a.RetryAfter > 0 }

// fields resolves the zero Style and StyleNone.
func (s Style) fields() Style {
	switch {
	case s == 0:
		return StyleXRateLimit
	case s&StyleNone != 0:
		return 0
	}
	return s
}

// Names returns the fields that a limited response may carry in this style,
// Retry-After included. A browser's script can read them only if
// Access-Control-Expose-Headers lists them.
func (s Style) Names() []string {
	var names []string
	if s.fields()&StyleXRateLimit != 0 {
		names = append(names, "X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset")
	}
	if s.fields()&ietfStyles != 0 {
		names = append(names, "RateLimit", "RateLimit-Policy")
	}
	return append(names, "Retry-After")
}

// A Writer writes rate-limit fields. It is safe for concurrent use, and must not
// be copied. Keep one for many responses: it then seldom allocates for X-RateLimit.
type Writer struct {
	// Style is the fields to write.
	Style Style

	numbers sync.Pool // of *numberBlock
}

// Write puts a into h. If h already describes a limit, the tighter of the two
// stays: a refusal, else the least remaining, else the latest reset. When a wins
// it replaces the other in that one's style too, so the fields never disagree.
// A refusal with a wait also sets Retry-After, in every style.
func (w *Writer) Write(h http.Header, a *Allowance) {
	s := w.Style.fields()
	if len(h) > 0 {
		written, tighter := describedIn(h, a)
		if !a.Refused && (tighter || s == 0) {
			return
		}
		if written != 0 {
			deleteWritten(h)
		}
		if s != 0 {
			s |= written
		}
	}
	if s&StyleXRateLimit != 0 {
		w.writeXRateLimit(h, a)
	} else if a.namesWait() {
		h["Retry-After"] = []string{strconv.FormatInt(secondsUp(a.RetryAfter), 10)}
	}
	if s&ietfStyles != 0 {
		writeIETF(h, a, s)
	}
}

// DeleteRateLimit removes from h every field with "ratelimit" or "rate-limit" in
// its name, which is all that [ParseQuotas] reads, and leaves Retry-After. A proxy
// calls it on an upstream's response, so that the upstream's fields neither
// double its own nor show its clients the upstream's quota.
func DeleteRateLimit(h http.Header) {
	maps.DeleteFunc(h, func(name string, _ []string) bool {
		name = strings.ToLower(name)
		return strings.Contains(name, "ratelimit") || strings.Contains(name, "rate-limit")
	})
}

// deleteWritten removes the fields of every Style.
func deleteWritten(h http.Header) {
	for _, key := range [...]string{keyLimit, keyRemaining, keyReset, keyRateLimit, keyPolicy} {
		delete(h, key)
	}
}

// describedIn returns the styles that h holds, and whether they describe a limit tighter than a.
func describedIn(h http.Header, a *Allowance) (written Style, tighter bool) {
	var remaining, reset, ourReset int64
	if lines := h[keyRateLimit]; len(lines) > 0 {
		written, remaining, reset = readBackIETF(lines[0])
		ourReset = secondsUp(a.ResetAfter)
	}
	if lines := h[keyRemaining]; len(lines) > 0 {
		if n, err := strconv.ParseInt(lines[0], 10, 64); err == nil {
			written, remaining, ourReset = written|StyleXRateLimit, n, epochUp(a.ResetAt)
			reset, _ = strconv.ParseInt(h.Get(keyReset), 10, 64)
		}
	}
	ours := max(a.Remaining, 0)
	return written, written != 0 && (remaining < ours || remaining == ours && reset > ourReset)
}

func secondsUp(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return int64((d-1)/time.Second) + 1
}

func epochUp(t time.Time) int64 {
	if t.Nanosecond() > 0 {
		return t.Unix() + 1
	}
	return t.Unix()
}
