package headers

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	// maxParsedField bounds the work that one field of a response can cause.
	maxParsedField = 4096
	secondsInYear  = 365 * 24 * 60 * 60
)

// joinedField returns a field's lines as one value, or "" if that is too long.
func joinedField(lines []string) string {
	if s := strings.Join(lines, ","); len(s) <= maxParsedField {
		return strings.TrimSpace(s)
	}
	return ""
}

// serverNow is the moment that the response's own timestamps count from.
func serverNow(h http.Header, now time.Time) time.Time {
	if date, ok := parseMoment(joinedField(h["Date"])); ok {
		return date
	}
	return now
}

// parseDecimal reads digits with an optional fraction, and none of the signs,
// exponents and words that strconv also takes.
func parseDecimal(s string) (float64, bool) {
	s = strings.TrimSpace(s)
	if strings.Trim(s, "0123456789.") != "" || strings.ContainsAny(s, "eExX_") {
		return 0, false
	}
	v, err := strconv.ParseFloat(s, 64)
	return v, err == nil || math.IsInf(v, 1)
}

// clampedSeconds converts to the nearest microsecond, which is all that a
// float holds of an epoch.
func clampedSeconds(seconds float64) time.Duration {
	if seconds >= float64(math.MaxInt64/time.Second) {
		return math.MaxInt64
	}
	return time.Duration(math.Round(max(seconds, 0)*1e6)) * time.Microsecond
}

func parseMoment(s string) (time.Time, bool) {
	if s == "" {
		return time.Time{}, false
	}
	if date, ok := strings.CutSuffix(s, " UTC"); ok {
		s = date + " GMT"
	}
	if t, err := http.ParseTime(s); err == nil {
		return t, true
	}
	for _, layout := range [...]string{time.RFC3339, "2006-01-02T15:04Z07:00", time.RFC1123Z} {
		if t, err := time.Parse(layout, s); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

// secondsOrEpoch reads a number as a wait. Nobody asks for one of decades, so a number
// near today is an epoch, in seconds or in milli-, micro- or nanoseconds.
func secondsOrEpoch(v float64, now time.Time) time.Duration {
	epoch := float64(now.Unix()) + float64(now.Nanosecond())/1e9
	earliest := max(epoch-secondsInYear, secondsInYear)
	for _, unit := range [...]float64{1e9, 1e6, 1e3, 1} {
		if v/unit >= earliest && (unit <= 1e3 || v/unit <= epoch+secondsInYear) {
			return clampedSeconds(v/unit - epoch)
		}
	}
	return clampedSeconds(v)
}

// parseDelay reads one wait: seconds, an epoch, a duration such as 6m0s, or a date.
func parseDelay(s string, now time.Time) (time.Duration, bool) {
	s = strings.TrimSpace(s)
	if v, ok := parseDecimal(s); ok {
		return secondsOrEpoch(v, now), true
	}
	if d, err := time.ParseDuration(s); err == nil {
		return max(d, 0), d >= 0
	}
	if t, ok := parseMoment(s); ok {
		return max(t.Sub(now), 0), true
	}
	return 0, false
}

// longestDelay reads a field that a proxy may have joined from several.
func longestDelay(field string, now time.Time) (longest time.Duration, found bool) {
	previous := ""
	for part := range strings.SplitSeq(field, ",") {
		d, ok := parseDelay(part, now)
		if !ok && previous != "" {
			d, ok = parseDelay(previous+","+part, now) // a date has a comma of its own
		}
		if previous = part; ok {
			longest, found, previous = max(longest, d), true, ""
		}
	}
	return longest, found
}
