package headers

import (
	"net/http"
	"strings"
	"time"
)

// ParseWait returns the wait that a response asks for: that of
// [ParseRetryAfter], or else the time until every spent quota has reset.
func ParseWait(h http.Header, now time.Time) (wait time.Duration, ok bool) {
	if wait, ok = ParseRetryAfter(h, now); ok {
		return wait, true
	}
	for _, q := range ParseQuotas(h, now) {
		if q.Remaining == 0 {
			wait, ok = max(wait, q.ResetAfter), true
		}
	}
	return wait, ok
}

// ParseRetryAfter returns the wait that a response names outright, in
// Retry-After-Ms, X-Ms-Retry-After-Ms or Retry-After, preferred in that order.
// Of several values in one field it takes the longest. A past moment is zero.
func ParseRetryAfter(h http.Header, now time.Time) (wait time.Duration, ok bool) {
	for _, name := range [...]string{"Retry-After-Ms", "X-Ms-Retry-After-Ms"} {
		for part := range strings.SplitSeq(joinedField(h[name]), ",") {
			if ms, valid := parseDecimal(part); valid {
				wait, ok = max(wait, clampedSeconds(ms/1000)), true
			}
		}
		if ok {
			return wait, true
		}
	}
	if field := joinedField(h["Retry-After"]); field != "" {
		return longestDelay(field, serverNow(h, now))
	}
	return 0, false
}

// NamesConcurrencyLimit reports whether a refusal says that too many requests
// were running at once: in Stripe-Rate-Limited-Reason, in RateLimit-Reason or
// X-RateLimit-Reason, or by a RateLimit-Policy whose unit is concurrent-requests.
func NamesConcurrencyLimit(h http.Header) bool {
	for _, name := range [...]string{"Stripe-Rate-Limited-Reason", "Ratelimit-Reason", "X-Ratelimit-Reason"} {
		if strings.Contains(strings.ToLower(joinedField(h[name])), "concurren") {
			return true
		}
	}
	for _, policy := range structuredItems(joinedField(h["Ratelimit-Policy"])) {
		if unit, _ := policy.Params.Get("qu"); structuredName(unit) == "concurrent-requests" {
			return true
		}
	}
	return false
}
