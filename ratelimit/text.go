package ratelimit

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/mend"
	"github.com/weir/weir/internal/quota"
)

const maxLimitText = 512

var (
	countText = regexp.MustCompile(`^([-+]?[\d.,][\d.,_' ]*?) ?(?:r|reqs?|requests?)? ?(?:(?:/|per) ?(.*))?$`)
	monthText = regexp.MustCompile(`^(?:1 ?)?(?:calendar )?(?:months?|mo)\b`)
	grouped   = regexp.MustCompile(`^\d{1,3}([.,' ]\d{3})+$`)
)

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
//	1000/month day=15 zone=Europe/Berlin
//	50/day zone=Asia/Tokyo
//	5/min sliding_log lockout=15m..1h
//	unlimited
//
// A period is made of the units us, ms, s, m, h, d and w, or their names, as in
// 1h30m. A month, and a day with a zone, are fixed windows on the calendar. The
// error is a [ParseError].
func ParseLimit(text string) (Limit, error) {
	limits, err := ParseLimits(text)
	if err != nil {
		return Limit{}, err
	}
	if len(limits) > 1 {
		return Limit{}, &ParseError{text, mend.New(fmt.Sprintf("it is %d limits", len(limits)), fmt.Sprintf("write them as a list, %s", listString(limits)))}
	}
	return limits[0], nil
}

func parseLimit(text string) (l Limit, err error) {
	if len(text) > maxLimitText {
		return l, fmt.Errorf("a limit is at most %d bytes long, not %d", maxLimitText, len(text))
	}
	if text, err = l.cutCasedOptions(text); err != nil {
		return l, err
	}
	text = strings.TrimRight(strings.Join(strings.Fields(strings.ToLower(text)), " "), ", ")

	m := countText.FindStringSubmatch(text)
	switch {
	case text == "":
		return l, mend.New("it is empty", "write a limit such as 100/min")
	case text == "unlimited":
		l.unlimited = true
		return l, nil
	case m == nil:
		return l, errors.New("write a whole count, a slash and a period, such as 100/min")
	case m[2] == "":
		return l, mend.New("the period is missing", fmt.Sprintf("write it as in %s/min", m[1]))
	}
	if month := monthText.FindString(m[2]); month != "" {
		l.Period, l.monthly, text = quota.Duration(quota.Month), true, m[2][len(month):]
	} else if l.Period, text, err = cutPeriod("period", m[2]); err != nil {
		return l, err
	}
	l.Algorithm = l.impliedAlgorithm()
	if l.Count, err = parseCount("count", m[1]); errors.Is(err, errFraction) && !l.monthly {
		return l, mend.New(err.Error(), fmt.Sprintf("write %s", wholeForm(m[1], l.Period)))
	} else if err != nil {
		return l, err
	}
	err = l.parseOptions(text)
	return l, err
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
		return 0, mend.New(fmt.Sprintf("the separator in %s is ambiguous", text), fmt.Sprintf("write the %s as digits alone, or as in 1_000", what))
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

// String returns the text that [ParseLimit] reads back as l.
func (l Limit) String() string {
	text := strconv.FormatInt(l.Count, 10) + "/" + periodString(l.Period)
	if l.unlimited {
		text = "unlimited"
	} else if l.monthly {
		text = strconv.FormatInt(l.Count, 10) + "/month"
	}
	add := func(set bool, option string) {
		if set {
			text += option
		}
	}
	add(l.BillingDay != 0, " day="+strconv.Itoa(l.BillingDay))
	add(l.Zone != "", " zone="+l.Zone)
	add(l.Burst != 0, " burst "+strconv.FormatInt(l.Burst, 10))
	add(l.Algorithm != l.impliedAlgorithm(), " "+l.Algorithm.String())
	add(l.PerRequest, " per_request")
	add(l.Lockout != 0 || l.MaxLockout != 0, " lockout="+lengthString(l.Lockout))
	add(l.MaxLockout != 0, ".."+lengthString(l.MaxLockout))
	switch quoted := strconv.Quote(l.Name); {
	case strings.ContainsAny(quoted, ` ,;\`):
		text += " name=" + quoted
	case l.Name != "":
		text += " name=" + l.Name
	}
	return text
}

// impliedAlgorithm is the one that l's text need not name.
func (l Limit) impliedAlgorithm() Algorithm {
	if l.monthly || l.Zone != "" {
		return FixedWindow
	}
	return TokenBucket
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
