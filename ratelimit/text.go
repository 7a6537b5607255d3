package ratelimit

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/weir/weir/internal/quota"
)

const maxLimitText = 512

var (
	nameOption = regexp.MustCompile(`(?i)[\s,]name\s*[=:\s]\s*("(?:[^"\\]|\\.)*"|[^\s,"]+)`)
	countText  = regexp.MustCompile(`^([-+]?[\d.,][\d.,_' ]*?) ?(?:r|reqs?|requests?)? ?(?:(?:/|per) ?(.*))?$`)
	periodPart = regexp.MustCompile(`^ ?(\d+(?:\.\d+)?)? ?([a-zµμ]+)`)
	optionText = regexp.MustCompile(`^[ ,]+(?:burst ?[=:]? ?([-+]?\d(?:[\d._]|,\d)*)|((?:token|fixed|sliding|per)[-_ ]?[a-z]+))`)
	grouped    = regexp.MustCompile(`^\d{1,3}([.,' ]\d{3})+$`)
)

// A unit is one way to write a period.
type unit struct {
	length        time.Duration
	alone, suffix string // how String writes one, and several
	others        string // what else is read, apart from plurals
}

var units = []unit{
	{7 * day, "", "", "w wk week"}, {day, "day", "d", ""}, {time.Hour, "h", "h", "hr hour"}, {time.Minute, "min", "m", "minute"},
	{time.Second, "s", "s", "sec second"}, {time.Millisecond, "ms", "ms", "msec millisecond"},
	{time.Microsecond, "us", "us", "µs μs microsecond"}, {time.Nanosecond, "ns", "ns", ""},
}

func (u unit) isCalled(word string) bool {
	return slices.ContainsFunc(append(strings.Fields(u.others), u.alone, u.suffix), func(name string) bool {
		return word == name || len(name) > 1 && !strings.HasSuffix(name, "s") && word == name+"s"
	})
}

// A ParseError says why a text is not a limit.
type ParseError struct {
	Text string
	// Err is the reason, and how to mend it. It does not repeat Text.
	Err error
}

func (e *ParseError) Error() string { return fmt.Sprintf("ratelimit: limit %.512q: %v", e.Text, e.Err) }
func (e *ParseError) Unwrap() error { return e.Err }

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
// 1h30m. A month or a year has no fixed length: write 30d or 365d. The error is a [ParseError].
func ParseLimit(text string) (Limit, error) {
	l, err := parseLimit(text)
	if err == nil {
		err = l.check()
	}
	if err != nil {
		return Limit{}, &ParseError{text, err}
	}
	return l, nil
}

func parseLimit(text string) (l Limit, err error) {
	if len(text) > maxLimitText {
		return l, fmt.Errorf("a limit is at most %d bytes long, not %d", maxLimitText, len(text))
	}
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
		i := slices.IndexFunc(units, func(u unit) bool { return u.isCalled(m[2]) })
		if i < 0 {
			return 0, "", fmt.Errorf("%q is not a unit; the units are us, ms, s, m, h, d and w (for a month, write 30d)", m[2])
		}
		u, times := units[i], time.Duration(1)
		if u.length > time.Hour { // the longest unit that ParseDuration knows
			u.suffix, times = "h", u.length/time.Hour
		}
		part, err := time.ParseDuration(m[1] + u.suffix)
		if err != nil || part > (quota.Duration(quota.MaxPeriod)-period)/times {
			return 0, "", errors.New("the period is over 10 years")
		}
		period, text = period+part*times, text[len(m[0]):]
	}
}

func (l *Limit) parseOptions(text string) (err error) {
	seen := map[string]bool{}
	for text != "" {
		m := optionText.FindStringSubmatch(text)
		if m == nil {
			return unknownOption(text)
		}
		option := "algorithm"
		word := squeeze(m[2])
		switch word {
		case "":
			option = "burst"
			if l.Burst, err = parseCount("burst", m[1]); err != nil {
				return err
			} else if l.Burst == 0 {
				return errors.New("the burst is zero; write 1 for no burst, or leave it out for a burst of the count")
			}
		case "perrequest":
			option, l.PerRequest = "per_request", true
		default:
			for l.Algorithm = TokenBucket; squeeze(l.Algorithm.String()) != word; l.Algorithm++ {
				if l.Algorithm == SlidingLog {
					return unknownOption(text)
				}
			}
		}
		if seen[option] {
			return fmt.Errorf("the %s is given twice", option)
		}
		seen[option], text = true, text[len(m[0]):]
	}
	return nil
}

func squeeze(word string) string { return strings.NewReplacer("-", "", "_", "", " ", "").Replace(word) }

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
	u := units[1+slices.IndexFunc(units[1:], func(u unit) bool { return d%u.length == 0 })] // never in weeks
	if d == u.length {
		return u.alone
	}
	return strconv.FormatInt(int64(d/u.length), 10) + u.suffix
}

// MarshalText implements encoding.TextMarshaler. It fails for a limit that is not valid.
func (l Limit) MarshalText() ([]byte, error) {
	if err := l.check(); err != nil {
		return nil, &ParseError{l.String(), err}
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
