package policy

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/weir/weir/ratelimit"
)

// Scalars are read from their text, so quotes around one change nothing.

// 1.000 and 1,000 are left out: each is 1 in some countries and 1000 in others.
var wholeNumber = regexp.MustCompile(`^\+?(\d+(?:_\d+)*)(?:\.00?)?$`)

func (r *reader) text(v value, want string) (string, bool) {
	if !r.expect(v, yaml.ScalarNode, want) {
		return "", false
	}
	text := tidy(v.node.Value)
	return text, text != "" || r.fail(v, "the value is missing", "write "+want)
}

func (r *reader) number(v value, least, most int64) int64 {
	want := fmt.Sprintf("a whole number from %d to %d, in digits alone", least, most)
	text, ok := r.text(v, want)
	if !ok {
		return 0
	}
	if m := wholeNumber.FindStringSubmatch(text); m != nil {
		if n, err := strconv.ParseInt(strings.ReplaceAll(m[1], "_", ""), 10, 64); err == nil && least <= n && n <= most {
			return n
		}
	}
	if strings.Contains(text, ",") {
		want += ", with no comma"
	}
	r.fail(v, quote(text)+" is not a number that fits here", "write "+want)
	return 0
}

func (r *reader) boolean(v value) bool {
	text, ok := r.text(v, "true or false")
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
		return false
	}
	return ok && r.fail(v, quote(text)+" is neither true nor false", "write true or false")
}

// duration reads a length of time as a limit's period is written.
func (r *reader) duration(v value) time.Duration {
	const want = "a time above zero with its unit, such as 500ms, 30s or 5m"
	text, ok := r.text(v, want)
	if !ok {
		return 0
	}
	l, err := ratelimit.ParseLimit("1/" + text)
	if err != nil || !isDigit(text[0]) || l != (ratelimit.Limit{Count: 1, Period: l.Period}) {
		r.fail(v, quote(text)+" is not a length of time", "write "+want)
	}
	return l.Period
}

func (r *reader) outage(v value) (o ratelimit.Outage) {
	if text, ok := r.text(v, "local, allow or refuse"); ok && o.UnmarshalText([]byte(text)) != nil {
		r.failUnknown(v, "outage policy", text, []string{"local", "allow", "refuse"})
	}
	return o
}

func (r *reader) limits(v value) (limits []ratelimit.Limit) {
	const want = "a limit such as 100/min, or a list such as [10/s, 1000/day]"
	before, whole := r.failures, *v.node
	whole.Content, v.node = rejoin(v.node), &whole
	for _, item := range r.items(v) {
		text, ok := r.text(item, want)
		if !ok {
			continue
		}
		list, err := ratelimit.ParseLimits(text)
		if e, _ := errors.AsType[*ratelimit.ParseError](err); e != nil && hide(text) != text {
			r.fail(item, quote(text)+" is not a limit", "write "+want)
		} else if e != nil {
			r.failLimit(item, e.Text, e.Err, "write "+want)
		}
		limits = append(limits, list...)
	}
	if r.failures > before {
		return nil
	}
	if len(limits) == 0 {
		r.fail(v, "the list is empty", `list a limit such as 100/min, or write "unlimited"`)
	} else if e, ok := errors.AsType[*ratelimit.LimitError](ratelimit.CheckLimits(r.env.Store, limits)); ok {
		r.failLimit(v, e.Limit, e.Err, "change or remove one of these limits")
	}
	return limits
}

var (
	statusRange = regexp.MustCompile(`(?i)^(?:([1-5])xx|([1-5]\d\d)(?:\.0|\s*(?:[-–]|\.\.)\s*([1-5]\d\d))?)$`)
	statusMark  = regexp.MustCompile(`\s*[,;]\s*`)
)

// statuses reads a set of HTTP statuses. It returns nil for "all".
func (r *reader) statuses(v value) func(int) bool {
	const want = "statuses such as 401, [401, 403], 4xx or 200-499, or all"
	if strings.EqualFold(tidy(v.node.Value), "all") {
		return nil
	}
	var counted [600]bool
	items := r.items(v)
	if len(items) == 0 {
		r.fail(v, "the list is empty", "write "+want)
	}
	for _, item := range items {
		text, ok := r.text(item, want)
		for _, part := range statusMark.Split(text, -1) {
			from, to := 1, 0
			if m := statusRange.FindStringSubmatch(part); m != nil {
				from, _ = strconv.Atoi(cmp.Or(m[2], m[1]+"00"))
				to, _ = strconv.Atoi(cmp.Or(m[3], m[2], m[1]+"99"))
			}
			ok = ok && (from <= to || r.fail(item, quote(part)+" is not a status or a range of them", "write "+want))
			for status := from; status <= to; status++ {
				counted[status] = true
			}
		}
	}
	return func(status int) bool { return status >= len(counted) || counted[status] }
}
