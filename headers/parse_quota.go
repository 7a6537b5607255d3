package headers

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dunglas/httpsfv"
)

const maxParsedQuotas = 16

// A Quota is what a response says of one of the server's limits.
type Quota struct {
	// Name tells a server's limits apart: "requests", "tokens" or a policy's
	// name. It is empty if the server gave none.
	Name string
	// Capacity is the whole allowance. Zero means that the server did not say.
	Capacity int64
	// Remaining is what is left, rounded down.
	Remaining int64
	// ResetAfter is the time until there is more. For many servers it is the time
	// until the allowance is whole.
	ResetAfter time.Duration
	// Period is the limit's period. Zero means that the server did not say.
	Period time.Duration

	_ [0]func()
}

// ParseQuotas returns each quota for which a response gives both what is left
// and when it resets: at most 16, those with least left first. A server that
// sends two styles of field gives two quotas, and so does one whose fields have a
// value for each of two windows. The second window's name ends in "#2".
func ParseQuotas(h http.Header, now time.Time) []Quota {
	if quotas := slices.DeleteFunc(timedQuotas(h, now), func(q Quota) bool { return q.Remaining == uncounted }); len(quotas) > 0 {
		return quotas
	}
	return nil
}

// uncounted is the Remaining of a quota that gives only its reset.
const uncounted = -1

func timedQuotas(h http.Header, now time.Time) []Quota {
	var combined, policy []string
	groups := map[quotaGroup]quotaText{}
	for name, lines := range h {
		switch name = strings.ToLower(name); name {
		case "ratelimit":
			combined = lines
		case "ratelimit-policy":
			policy = lines
		default:
			collectQuotaField(groups, name, lines)
		}
	}
	if combined == nil && len(groups) == 0 {
		return nil
	}
	now = serverNow(h, now)
	quotas := combinedQuotas(joinedField(combined), now)
	for _, g := range slices.SortedFunc(maps.Keys(groups), quotaGroup.compare) {
		quotas = append(quotas, groups[g].windows(g.name, now)...)
	}
	slices.SortStableFunc(quotas, func(a, b Quota) int { return cmp.Compare(uint64(a.Remaining), uint64(b.Remaining)) }) //nolint:gosec // uncounted goes last
	quotas = quotas[:min(len(quotas), maxParsedQuotas)]
	for _, item := range structuredItems(joinedField(policy)) {
		for i := range quotas {
			quotas[i].describe(item)
		}
	}
	return quotas
}

// A quotaGroup is the fields of one quota: PREFIXratelimit-FIELD, with the name
// on either side of FIELD.
type quotaGroup struct{ prefix, name string }

func (g quotaGroup) compare(o quotaGroup) int {
	return cmp.Or(cmp.Compare(g.name, o.name), cmp.Compare(g.prefix, o.prefix))
}

type quotaText struct{ limit, remaining, reset, resetAfter string }

func collectQuotaField(groups map[quotaGroup]quotaText, name string, lines []string) {
	prefix, rest, ok := strings.Cut(name, "ratelimit-")
	if !ok {
		if prefix, rest, ok = strings.Cut(name, "rate-limit-"); !ok {
			return
		}
	}
	for i, field := range [...]string{"reset-after", "reset", "remaining", "limit"} {
		before, after, ok := strings.Cut("-"+rest+"-", "-"+field+"-")
		if !ok {
			continue
		}
		g := quotaGroup{prefix, strings.Trim(before+"-"+after, "-")}
		text := groups[g]
		*[...]*string{&text.resetAfter, &text.reset, &text.remaining, &text.limit}[i] = joinedField(lines)
		groups[g] = text
		return
	}
}

// windows reads fields that may have one value for each window, such as "1, 15000".
// Where a window's limit is 0, it has none.
func (t quotaText) windows(name string, now time.Time) (quotas []Quota) {
	limits, left, resets := strings.Split(t.limit, ","), strings.Split(t.remaining, ","), strings.Split(cmp.Or(t.resetAfter, t.reset), ",")
	_, dated := parseMoment(t.reset) // a date has a comma of its own
	if n := len(resets); n == 1 || dated || len(left) != n && (t.remaining != "" || len(limits) != n) {
		if q, ok := t.quota(name, now); ok {
			return []Quota{q}
		}
		return nil
	}
	limits, left = append(limits, make([]string, len(resets))...), append(left, make([]string, len(resets))...)
	for i, reset := range resets {
		q, ok := quotaText{limit: limits[i], remaining: left[i], reset: reset}.quota(name, now)
		if i > 0 {
			q.Name += "#" + strconv.Itoa(i+1)
		}
		if ok && strings.TrimSpace(limits[i]) != "0" {
			quotas = append(quotas, q)
		}
	}
	return quotas
}

func (t quotaText) quota(name string, now time.Time) (Quota, bool) {
	remaining, counted := leastCount(t.remaining)
	if !counted {
		remaining = uncounted
	}
	reset, timed := longestDelay(t.resetAfter, now)
	if !timed {
		reset, timed = longestDelay(t.reset, now)
	}
	first, _, _ := strings.Cut(t.limit, ",") // early drafts list policies after the limit
	limit, _ := leastCount(first)
	return Quota{Name: name, Capacity: limit, Remaining: remaining, ResetAfter: reset}, timed
}

func leastCount(field string) (least int64, found bool) {
	for part := range strings.SplitSeq(field, ",") {
		if v, ok := parseDecimal(part); ok && (!found || clampedCount(v) < least) {
			least, found = clampedCount(v), true
		}
	}
	return least, found
}

func clampedCount(v float64) int64 {
	if v >= math.MaxInt64 {
		return math.MaxInt64
	}
	return int64(v)
}

// combinedQuotas reads the RateLimit field: a list from draft 8 on, and a dictionary in draft 7.
func combinedQuotas(field string, now time.Time) (quotas []Quota) {
	for _, item := range structuredItems(field) {
		remaining, counted := structuredNumber(item.Params, "r", "a")
		reset, timed := structuredNumber(item.Params, "t", "w")
		if !counted {
			remaining = uncounted
		}
		if timed {
			quotas = append(quotas, Quota{Name: structuredName(item.Value), Remaining: clampedCount(remaining), ResetAfter: secondsOrEpoch(reset, now)})
		}
	}
	if quotas != nil {
		return quotas
	}
	members := map[string]string{}
	for member := range strings.SplitSeq(field, ",") {
		key, value, _ := strings.Cut(member, "=")
		members[strings.TrimSpace(key)] = value
	}
	if q, ok := (quotaText{limit: members["limit"], remaining: members["remaining"], reset: members["reset"]}).quota("", now); ok {
		return []Quota{q}
	}
	return nil
}

// describe fills in what a member of RateLimit-Policy says, if it is q's. Up to
// draft 7 a policy has no name, and its value is the limit.
func (q *Quota) describe(policy httpsfv.Item) {
	if limit, unnamed := policy.Value.(int64); unnamed {
		if limit != q.Capacity || q.Period != 0 {
			return
		}
	} else if structuredName(policy.Value) != q.Name {
		return
	}
	if limit, ok := structuredNumber(policy.Params, "q"); ok {
		q.Capacity = clampedCount(limit)
	}
	if window, ok := structuredNumber(policy.Params, "w"); ok {
		q.Period = clampedSeconds(window)
	}
}

// structuredItems returns the items of an RFC 9651 list, or none if it is malformed.
func structuredItems(field string) (items []httpsfv.Item) {
	if field == "" {
		return nil
	}
	list, err := httpsfv.UnmarshalList([]string{field})
	if err != nil {
		return nil
	}
	for _, member := range list {
		if item, ok := member.(httpsfv.Item); ok {
			items = append(items, item)
		}
	}
	return items
}

// structuredNumber returns the first of the named parameters that is a number and not negative.
func structuredNumber(params *httpsfv.Params, names ...string) (float64, bool) {
	for _, name := range names {
		value, _ := params.Get(name)
		if n, ok := value.(int64); ok && n >= 0 {
			return float64(n), true
		}
		if n, ok := value.(float64); ok && n >= 0 {
			return n, true
		}
	}
	return 0, false
}

func structuredName(value any) string {
	if token, ok := value.(httpsfv.Token); ok {
		return string(token)
	}
	name, _ := value.(string)
	return name
}
