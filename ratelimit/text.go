package ratelimit

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/weir/weir/internal/quota"
)

const (
	maxLimitText = 512
	day          = 24 * time.Hour
)

var (
	nameOption = regexp.MustCompile(`(?i)[\s,]name\s*[=:\s]\s*("(?:[^"\\]|\\.)*"|[^\s,"]+)`)
	countText  = regexp.MustCompile(`^([-+]?[\d.,][\d.,_' ]*?) ?(?:r|reqs?|requests?)? ?(?:(?:/|per) ?(.*))?$`)
	periodPart = regexp.MustCompile(`^ ?(\d+(?:\.\d+)?)? ?([a-zµμ]+)`)
	optionText = regexp.MustCompile(`^[ ,]+(?:burst ?[=:]? ?([-+]?\d(?:[\d._]|,\d)*)|((?:token|fixed|sliding|per)[-_ ]?[a-z]+))`)
	grouped    = regexp.MustCompile(`^\d{1,3}([.,' ]\d{3})+$`)
)

// ParseLimit reads a limit such as these, in any letter case:
//
//	100/min
//	5 per 15 minutes sliding_log
//	10/s burst 20
//	10_000/day fixed_window name=daily
//	60/min per_request
//	unlimited
//
// A period is made of the units us, ms, s, m, h, d and w, or their names, as in
// 1h30m. A month or a year has no fixed length: write 30d or 365d.
func ParseLimit(text string) (Limit, error) {
	if len(text) > maxLimitText {
		return Limit{}, fmt.Errorf("ratelimit: a limit is at most %d bytes long, not %d", maxLimitText, len(text))
	}
	l, err := parseLimit(text)
	if err == nil {
		err = l.check()
	}
	if err != nil {
		return Limit{}, fmt.Errorf("ratelimit: limit %q: %w", text, err)
	}
	return l, nil
}

func parseLimit(text string) (l Limit, err error) {
	if text, l.Name, err = cutName(text); err != nil {
		return l, err
	}
	// Cf holds the invisible characters that come along with pasted text.
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
	text = strings.TrimRight(strings.Join(words, " "), ", ")

	m := countText.FindStringSubmatch(text)
	switch {
	case text == "":
		return l, errors.New("it is empty; write a limit such as 100/min")
	case text == "unlimited":
		l.unlimited = true
		return l, nil
	case m == nil:
		return l, errors.New("write a whole count, a slash and a period, such as 100/min")
	case m[2] == "":
		return l, fmt.Errorf("the period is missing; write it as in %s/min", m[1])
	}
	if l.Period, text, err = cutPeriod(m[2]); err != nil {
		return l, err
	}
	if l.Count, err = parseCount("count", m[1]); errors.Is(err, errFraction) {
		return l, fmt.Errorf("%w; write %s", err, wholeForm(m[1], l.Period))
	} else if err != nil {
		return l, err
	}
	return l, l.parseOptions(text)
}

// cutName takes out the name first, since it alone keeps its letter case.
func cutName(text string) (rest, name string, err error) {
	m := nameOption.FindStringSubmatchIndex(text)
	if m == nil {
		return text, "", nil
	}
	if name = text[m[2]:m[3]]; name[0] == '"' {
		if name, err = strconv.Unquote(name); err != nil {
			return "", "", errors.New("the name has a bad escape in its quotes")
		}
	}
	return text[:m[0]] + " " + text[m[1]:], name, nil
}

var errFraction = errors.New("is a fraction")

func parseCount(what, text string) (int64, error) {
	digits := strings.TrimPrefix(strings.ReplaceAll(text, "_", ""), "+")
	n, err := strconv.ParseUint(digits, 10, 64)
	switch {
	case strings.HasPrefix(digits, "-"):
		return 0, fmt.Errorf("the %s is negative", what)
	case errors.Is(err, strconv.ErrRange) || n > quota.MaxCount:
		return 0, fmt.Errorf("the largest %s allowed is %d", what, int64(quota.MaxCount))
	case err == nil:
		return int64(n), nil
	case grouped.MatchString(digits) && digits[0] != '0':
		return 0, fmt.Errorf("the separator in %s is ambiguous; write the %s as digits alone, or as in 1_000", text, what)
	}
	if f, err := decimal(digits); err != nil {
		return 0, fmt.Errorf("the %s %q is not a whole number", what, text)
	} else if f == float64(int64(f)) && f <= quota.MaxCount { // such as 10.0
		return int64(f), nil
	}
	return 0, fmt.Errorf("the %s %s %w", what, text, errFraction)
}

func decimal(text string) (float64, error) {
	return strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
}

// wholeForm returns the same rate with a whole count, over a longer period.
func wholeForm(count string, period time.Duration) string {
	f, _ := decimal(count)
	for k := int64(2); k <= 1000 && quota.Micros(period) <= quota.MaxPeriod/k; k++ {
		if n := f * float64(k); n == float64(int64(n)) {
			return Limit{Count: int64(n), Period: period * time.Duration(k)}.String()
		}
	}
	return "a whole count over a longer period, such as 1/2s"
}

// cutPeriod reads parts such as "1h" and "30 minutes" from the start of text.
func cutPeriod(text string) (period time.Duration, rest string, err error) {
	for first := true; ; first = false {
		m := periodPart.FindStringSubmatch(text)
		switch {
		case !first && (m == nil || m[1] == ""):
			return period, text, nil
		case m == nil && strings.HasPrefix(text, "-"):
			return 0, "", errors.New("the period is negative")
		case m == nil:
			return 0, "", errors.New("the period needs a unit, as in 60s; the units are us, ms, s, m, h, d and w")
		case m[1] == "":
			m[1] = "1"
		case grouped.MatchString(m[1]) && m[1][0] != '0':
			return 0, "", fmt.Errorf("the separator in %s is ambiguous; write the period in a smaller unit", m[1])
		}
		unit, times := unitOf(m[2])
		if times == 0 {
			return 0, "", fmt.Errorf("%q is not a unit; the units are us, ms, s, m, h, d and w (for a month, write 30d)", m[2])
		}
		part, err := time.ParseDuration(m[1] + unit)
		if err != nil || part > (quota.Duration(quota.MaxPeriod)-period)/time.Duration(times) {
			return 0, "", errors.New("the period is over 10 years")
		}
		period, text = period+part*time.Duration(times), text[len(m[0]):]
	}
}

// unitOf returns a word's length as a multiple of a unit that time.ParseDuration knows.
func unitOf(word string) (unit string, times int) {
	switch word {
	case "ns":
		return "ns", 1
	case "us", "µs", "μs", "microsecond", "microseconds":
		return "us", 1
	case "ms", "msec", "millisecond", "milliseconds":
		return "ms", 1
	case "s", "sec", "secs", "second", "seconds":
		return "s", 1
	case "m", "min", "mins", "minute", "minutes":
		return "m", 1
	case "h", "hr", "hrs", "hour", "hours":
		return "h", 1
	case "d", "day", "days":
		return "h", 24
	case "w", "wk", "week", "weeks":
		return "h", 7 * 24
	}
	return "", 0
}

func (l *Limit) parseOptions(text string) (err error) {
	seen := map[string]bool{}
	for text != "" {
		m := optionText.FindStringSubmatch(text)
		if m == nil {
			return unknownOption(text)
		}
		option := "algorithm"
		switch strings.NewReplacer("-", "", "_", "", " ", "").Replace(m[2]) {
		case "":
			option = "burst"
			if l.Burst, err = parseCount("burst", m[1]); err != nil {
				return err
			} else if l.Burst == 0 {
				return errors.New("the burst is zero; write 1 for no burst, or leave it out for a burst of the count")
			}
		case "perrequest":
			option, l.PerRequest = "per_request", true
		case "tokenbucket":
			l.Algorithm = TokenBucket
		case "fixedwindow":
			l.Algorithm = FixedWindow
		case "slidingwindow":
			l.Algorithm = SlidingWindow
		case "slidinglog":
			l.Algorithm = SlidingLog
		default:
			return unknownOption(text)
		}
		if seen[option] {
			return fmt.Errorf("the %s is given twice", option)
		}
		seen[option], text = true, text[len(m[0]):]
	}
	return nil
}

func unknownOption(text string) error {
	return fmt.Errorf("cannot read %q; after the period may come burst N, token_bucket, fixed_window, "+
		"sliding_window, sliding_log, per_request and name=NAME", strings.TrimLeft(text, ", "))
}

// String returns the text that [ParseLimit] reads back as l.
func (l Limit) String() string {
	text := "unlimited"
	if !l.unlimited {
		text = strconv.FormatInt(l.Count, 10) + "/" + periodString(l.Period)
	}
	if l.Burst != 0 {
		text += " burst " + strconv.FormatInt(l.Burst, 10)
	}
	if l.Algorithm != TokenBucket {
		text += " " + l.Algorithm.String()
	}
	if l.PerRequest {
		text += " per_request"
	}
	switch quoted := strconv.Quote(l.Name); {
	case strings.ContainsAny(quoted, ` ,\`):
		text += " name=" + quoted
	case l.Name != "":
		text += " name=" + l.Name
	}
	return text
}

// periodString writes d in the largest unit that divides it.
func periodString(d time.Duration) string {
	for _, u := range []struct {
		length        time.Duration
		alone, suffix string
	}{
		{day, "day", "d"}, {time.Hour, "h", "h"}, {time.Minute, "min", "m"}, {time.Second, "s", "s"},
		{time.Millisecond, "ms", "ms"}, {time.Microsecond, "us", "us"},
	} {
		if d == u.length {
			return u.alone
		}
		if d != 0 && d%u.length == 0 {
			return strconv.FormatInt(int64(d/u.length), 10) + u.suffix
		}
	}
	return strconv.FormatInt(int64(d), 10) + "ns"
}

// MarshalText implements encoding.TextMarshaler. It fails for a limit that is not valid.
func (l Limit) MarshalText() ([]byte, error) {
	if err := l.check(); err != nil {
		return nil, fmt.Errorf("ratelimit: limit %q: %w", l.String(), err)
	}
	return []byte(l.String()), nil
}

// UnmarshalText implements encoding.TextUnmarshaler with [ParseLimit].
func (l *Limit) UnmarshalText(text []byte) error {
	parsed, err := ParseLimit(string(text))
	if err == nil {
		*l = parsed
	}
	return err
}
