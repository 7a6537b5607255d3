package ratelimit

import (
	"cmp"
	"context"
	"hash/maphash"
	"log/slog"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A RefusalHook is told of each request that a wrapper or a policy answers with
// 429, or would answer so but for shadow mode. Unlike a [Hook] it sees the key. It
// runs on the request's goroutine, as often as a flood likes, so it must be quick.
type RefusalHook func(context.Context, Refusal)

// A Refusal says who was refused, and why.
type Refusal struct {
	// Name is the Limiter's, the Cap's or the Policy's.
	Name string
	// Rule is the route of a policy's rule, Plan its plan, and KeyName its name for
	// the key, such as "ip". They are empty outside a policy.
	Rule, Plan, KeyName string
	// Key is what the key function returned. It may be a credential, and of any
	// length: see Secret and ShownKey.
	Key string
	// Limit is the limit that refused. It is zero if a cap did, which is then Max.
	Limit Limit
	Max   int
	// Wait is what the client was told. Zero means that no wait can help.
	Wait time.Duration
	// Locked, Blocked and Degraded are those of the Decision. Shadow says that the request went on.
	Locked, Blocked, Degraded, Shadow bool
	// ShowKey says that the program has declared this kind of key to be no credential.
	ShowKey bool

	_ [0]func()
}

// Secret reports whether the key may be a credential, as one from a header may.
// Every key may be, except an IP address or prefix, "global", and one with ShowKey.
func (r *Refusal) Secret() bool {
	host, bits, prefixed := strings.Cut(r.Key, "/")
	if r.ShowKey || r.Key == "global" {
		return false
	}
	if _, err := strconv.ParseUint(bits, 10, 8); prefixed && err != nil {
		return true
	}
	addr, err := netip.ParseAddr(host)
	return err != nil || addr.Zone() != ""
}

// ShownKey returns the key as people may see it: valid UTF-8 of about 200 bytes
// at most. Of a Secret key it leaves a quarter, and no more than 4 bytes at each end.
func (r *Refusal) ShownKey() string {
	const longest = 200
	key := r.Key
	if r.Secret() {
		n := min(len(key)/8, 4)
		key = key[:n] + "…" + key[len(key)-n:]
	} else if len(key) > longest {
		key = key[:longest] + "…"
	}
	return strings.ToValidUTF8(key, "\uFFFD")
}

// Reason names what refused: the limit's Label, "blocked", or a cap as "3 at once".
func (r *Refusal) Reason() string {
	if r.Blocked {
		return "blocked"
	} else if r.Limit == (Limit{}) {
		return strconv.Itoa(r.Max) + " at once"
	}
	return r.Limit.Label()
}

// Label is what l goes by in a refusal's body, in metrics and in logs: its Name,
// or without one its text, such as "100/min".
func (l Limit) Label() string {
	if l.Name != "" {
		return l.Name
	}
	return l.String()
}

const refusalLinesPerMinute = 60

// LogRefusals returns a hook that logs refusals at the Info level, with their
// ShownKey, rule, plan, limit and wait. Nil means slog.Default().
//
// It writes at most 60 lines a minute, and one of them for each key and limit,
// so one client's flood does not hide the others. A line's "skipped" counts the
// refusals left out since the line before.
func LogRefusals(log *slog.Logger) RefusalHook {
	s := &refusalSampler{seed: maphash.MakeSeed(), logged: map[uint64]bool{}}
	return func(ctx context.Context, r Refusal) {
		if skipped, ok := s.take(&r); ok {
			cmp.Or(log, slog.Default()).InfoContext(ctx, "ratelimit: refused", "name", r.Name, "key", r.ShownKey(), "rule", r.Rule, "plan", r.Plan,
				"limit", r.Reason(), "wait", r.Wait, "locked", r.Locked, "degraded", r.Degraded, "shadow", r.Shadow, "skipped", skipped)
		}
	}
}

type refusalSampler struct {
	seed maphash.Seed

	mu      sync.Mutex
	minute  int64
	logged  map[uint64]bool // in that minute, by a hash of who and what
	skipped int64
}

// take reports whether to log r, and how many were not since the last that was.
func (s *refusalSampler) take(r *Refusal) (skipped int64, ok bool) {
	type kind struct {
		name, rule, key string
		count           int64
		period          time.Duration
	}
	id, minute := maphash.Comparable(s.seed, kind{r.Name, r.Rule, r.Key, r.Limit.Count, r.Limit.Period}), time.Now().Unix()/60
	s.mu.Lock()
	defer s.mu.Unlock()
	if minute > s.minute || minute < s.minute-1 { // one minute back is only a caller who was overtaken
		s.minute = minute
		clear(s.logged)
	}
	if len(s.logged) >= refusalLinesPerMinute || s.logged[id] {
		s.skipped++
		return 0, false
	}
	s.logged[id], skipped, s.skipped = true, s.skipped, 0
	return skipped, true
}
