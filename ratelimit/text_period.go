package ratelimit

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/mend"
	"github.com/weir/weir/internal/quota"
)

var periodPart = regexp.MustCompile(`^ ?(\d+(?:\.\d+)?)? ?([a-zµμ]+)`)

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

// cutPeriod reads parts such as "1h" and "30 minutes" from the start of text.
func cutPeriod(what, text string) (period time.Duration, rest string, err error) {
	for first := true; ; first = false {
		m := periodPart.FindStringSubmatch(text)
		switch {
		case !first && (m == nil || m[1] == ""):
			return period, text, nil
		case m == nil && strings.HasPrefix(text, "-"):
			return 0, "", fmt.Errorf("the %s is negative", what)
		case m == nil:
			return 0, "", mend.New(fmt.Sprintf("the %s needs a unit, as in 60s", what), "the units are us, ms, s, m, h, d and w")
		case m[1] == "":
			m[1] = "1"
		case grouped.MatchString(m[1]) && m[1][0] != '0':
			return 0, "", mend.New(fmt.Sprintf("the separator in %s is ambiguous", m[1]), fmt.Sprintf("write the %s in a smaller unit", what))
		}
		i := slices.IndexFunc(units, func(u unit) bool { return u.isCalled(m[2]) })
		if i < 0 {
			return 0, "", mend.New(fmt.Sprintf("%q is not a unit", m[2]), "the units are us, ms, s, m, h, d and w, and a limit can be for one month, as in 1000/month")
		}
		u, times := units[i], int64(1)
		if u.length > time.Hour { // the longest unit that ParseDuration knows
			u.suffix, times = "h", int64(u.length/time.Hour)
		}
		part, err := time.ParseDuration(m[1] + u.suffix)
		if err != nil || part > (quota.Duration(quota.MaxPeriod)-period)/time.Duration(times) {
			return 0, "", fmt.Errorf("the %s is over 10 years", what)
		}
		period, text = period+part*time.Duration(times), text[len(m[0]):]
	}
}

// unitOf returns the largest unit that divides d, short of a week.
func unitOf(d time.Duration) unit {
	return units[1+slices.IndexFunc(units[1:], func(u unit) bool { return d%u.length == 0 })]
}

// lengthString writes d as in 1m or 90s.
func lengthString(d time.Duration) string {
	u := unitOf(d)
	return strconv.FormatInt(int64(d/u.length), 10) + u.suffix
}

// periodString is lengthString for what follows a slash, where 1m is min.
func periodString(d time.Duration) string {
	if u := unitOf(d); d == u.length {
		return u.alone
	}
	return lengthString(d)
}
