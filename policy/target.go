package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir/internal/mend"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/retry"
)

const (
	maxFallbacks = 16
	maxAttempts  = 1000
)

// A target is the program's target of the same name, if there is one, with the
// file's fields laid over it. It never changes once it is read.
type target struct {
	retryclient.Target
	allowance
	onOutage ratelimit.Outage

	fallbacksAt []value // until the reader has checked them
}

func targetFields() []field[target] {
	return []field[target]{
		{"url", func(r *reader, v value, t *target) {
			t.URL, _ = r.text(v, "a URL such as https://api.example.com/v1")
			r.checkTarget(v, retryclient.Target{URL: t.URL})
		}},
		{"limits", func(r *reader, v value, t *target) { t.limits = r.limits(v) }},
		{"concurrency", func(r *reader, v value, t *target) { t.concurrency, t.Cap = r.concurrency(v), nil }},
		{"on_outage", func(r *reader, v value, t *target) { t.onOutage = r.outage(v) }},
		{"retry", func(r *reader, v value, t *target) {
			readFields(r, v, retryFields(), t)
			r.checkTarget(v, retryclient.Target{Backoff: t.Backoff})
		}},
		{"provider", (*reader).provider},
		{"fallbacks", (*reader).fallbacks},
		{"records", func(r *reader, v value, t *target) {
			if t.Records, _ = r.text(v, "the name of a store of records"); t.Records != "" {
				r.checkName(entry{name: t.Records, value: v})
			}
		}},
	}
}

func retryFields() []field[target] {
	return []field[target]{
		{"profile", (*reader).profile},
		{"hedge_after", func(r *reader, v value, t *target) { t.Hedge.After = r.duration(v) }},
		{"first_byte_timeout", func(r *reader, v value, t *target) { t.FirstByteTimeout = r.duration(v) }},
		{"body_idle_timeout", func(r *reader, v value, t *target) { t.BodyIdleTimeout = r.duration(v) }},
		{"resume", func(r *reader, v value, t *target) { t.Resume = r.boolean(v) }},
		{"max_attempts", func(r *reader, v value, t *target) { t.MaxAttempts = int(r.number(v, 1, maxAttempts)) }},
		{"attempt_timeout", func(r *reader, v value, t *target) { t.AttemptTimeout = r.duration(v) }},
		{"max_retry_after", func(r *reader, v value, t *target) { t.MaxRetryAfter = r.duration(v) }},
		{"backoff_base", func(r *reader, v value, t *target) { t.Backoff.Base = r.duration(v) }},
		{"backoff_max", func(r *reader, v value, t *target) { t.Backoff.Max = r.duration(v) }},
	}
}

func (r *reader) target(e entry) *target {
	t := &target{Target: r.env.targets[strings.ToLower(e.name)], allowance: allowance{concurrency: noCap}}
	t.Name = cmp.Or(t.Name, e.name)
	r.checkName(e)
	readFields(r, e.value, targetFields(), t)
	return t
}

// checkTarget lets retryclient judge a part of a target.
func (r *reader) checkTarget(at value, part retryclient.Target) {
	part.Name = "target"
	_, err := retryclient.NewTransport(retryclient.Config{Targets: []retryclient.Target{part}})
	switch invalid, _ := errors.AsType[*mend.Error](err); {
	case invalid == nil:
	case invalid.Field == "Backoff.Max":
		r.fail(at, fmt.Sprintf("the target has a backoff_max (%v) below backoff_base (%v)", part.Backoff.Max, part.Backoff.Base), "raise backoff_max or lower backoff_base")
	default:
		r.fail(at, "the target has "+invalid.Cause, invalid.Mend)
	}
}

func (r *reader) profile(v value, t *target) {
	switch name, ok := r.text(v, "interactive or bulk"); strings.ToLower(name) {
	case "interactive":
		t.Profile = retry.Interactive
	case "bulk":
		t.Profile = retry.Bulk
	default:
		if ok {
			r.fail(v, fmt.Sprintf("a target cannot have the profile %q", name), "write interactive or bulk, or leave it out for the client's own")
		}
	}
}

// provider gives each provider one spelling: the program's, or else lower case.
func (r *reader) provider(v value, t *target) {
	name, ok := r.text(v, "a provider's name")
	if ok {
		r.checkName(entry{name: name, value: v})
	}
	t.Provider = strings.ToLower(name)
	for _, id := range r.env.targetOrder {
		if own := r.env.targets[id].Provider; strings.EqualFold(own, name) {
			t.Provider = own
		}
	}
}

func (r *reader) fallbacks(v value, t *target) {
	items := r.items(v)
	if t.Fallbacks = nil; len(items) > maxFallbacks {
		r.fail(v, "there are more than 16 fallbacks", "remove some")
		return
	}
	for _, item := range items {
		name, _ := r.text(item, "a target's name, or [] for none")
		t.Fallbacks, t.fallbacksAt = append(t.Fallbacks, name), append(t.fallbacksAt, item)
	}
}

// checkTargets finds the problems that lie between blocks.
func (r *reader) checkTargets(d *document) {
	for _, b := range d.targets.blocks {
		t := b.value
		if t == nil {
			continue
		}
		for i, at := range t.fallbacksAt {
			if id := strings.ToLower(t.Fallbacks[i]); d.targets.byID[id] == nil && r.env.targets[id].Name == "" {
				r.failUnknown(at, "target", t.Fallbacks[i], slices.Concat(d.targets.ids(), slices.Sorted(maps.Keys(r.env.targets))))
				b.value = nil
			}
		}
		t.fallbacksAt = nil // or the target would keep the file's nodes alive
	}
}

// overlayTargets is overlay, less the targets that would fall back on one that is new
// and set aside.
func (r *reader) overlayTargets(next *snapshot, s section[target]) {
	added := 0
	for _, b := range s.blocks {
		if b.value != nil && next.targets[b.id] == nil {
			if added++; !r.hasRoom(b.at, len(next.targets)+added) {
				b.value = nil
			}
		}
	}
	missing := func(name string) bool {
		id := strings.ToLower(name)
		return next.targets[id] == nil && r.env.targets[id].Name == "" && s.byID[id].value == nil
	}
	for again := true; again; {
		again = false
		for _, b := range s.blocks {
			if b.value != nil && slices.ContainsFunc(b.value.Fallbacks, missing) {
				b.value, again = nil, true
			}
		}
	}
	for _, b := range s.blocks {
		if b.value == nil {
			continue
		}
		if next.targets[b.id] == nil {
			next.targetOrder = append(next.targetOrder, b.id)
		}
		next.targets[b.id] = b.value
	}
}
