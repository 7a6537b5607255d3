package headers

import (
	"cmp"
	"net/http"
	"slices"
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

// ParseReset returns the wait for a 429 in which [ParseWait] finds none, because no
// quota says that it is spent. That is the reset of the quota with the smallest share
// left, and of those that do not say, the soonest.
func ParseReset(h http.Header, now time.Time) (wait time.Duration, ok bool) {
	quotas := timedQuotas(h, now)
	if len(quotas) == 0 {
		return 0, false
	}
	share := func(q Quota) float64 {
		if q.Capacity == 0 {
			return 0
		}
		return float64(max(q.Remaining, 0)) / float64(q.Capacity)
	}
	return slices.MinFunc(quotas, func(a, b Quota) int {
		return cmp.Or(cmp.Compare(share(a), share(b)), cmp.Compare(a.ResetAfter, b.ResetAfter))
	}).ResetAfter, true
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
