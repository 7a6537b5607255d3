package retryclient

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/mend"
	"github.com/weir/weir/internal/schedule"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient/retry"
)

// A Target is a named place to send requests, with its own limits and fallbacks.
// Its breaker and its slots are kept by name, so they outlast [Transport.SetTargets].
//
// A request that moves to another scheme, host or port leaves the caller's
// credentials behind. Those are the URL's user; headers whose name contains auth,
// key, token, secret, cookie, session, signature, credential, passw or jwt, but
// for Idempotency-Key; query parameters such as key, token, sig, api_key and
// access_token; whatever Config.Credentials names; and Referer. If key or token
// means something else, put it back in Rewrite.
type Target struct {
	// Name is required, and unique.
	Name string
	// URL is the target's scheme, host and base path, as in https://api.example.com/v1.
	// A request under it belongs to this target; if several fit, to the one with
	// the longest path, and then the first. A request that fails over to this
	// target has the other's URL replaced by this one. Empty leaves requests where
	// they are going, and the target is then reached only by name.
	URL string
	// Provider groups targets for the breakers. Empty means none.
	Provider string
	// Fallbacks names the targets to try next. Each brings its own, depth first,
	// and none is listed twice. A POST that may have been processed, as after a 401
	// or a 500, moves on only as Records allows, or if it is marked [Safe].
	Fallbacks []string
	// Records names the store in which the target keeps its idempotency records.
	// A request with a key moves freely among targets that name the same one. It
	// moves to any other only if nothing ran and Config.AddIdempotencyKey made the
	// key, since the caller's own may have been sent before. Empty means that the
	// target shares its records with none.
	Records string
	// Transport replaces Config.Transport for this target, and for its redirects to
	// the same origin. Signing and token refresh belong here. Nil means Config.Transport.
	Transport http.RoundTripper
	// Rewrite changes each attempt at this target: its credentials, URL or body.
	// It must leave in, the caller's request, alone, and read the body from out.
	// With a new Body it sets ContentLength too. An error skips the target. Nil
	// changes nothing. The first target gets the caller's own credentials, so a
	// proxy must delete inbound ones itself.
	Rewrite func(out, in *http.Request) error

	// These replace those of the Config where they are not zero. A Profile gives the
	// limits that neither sets. A call keeps the MaxElapsed of its first target.
	Profile          retry.Profile
	MaxAttempts      int
	AttemptTimeout   time.Duration
	MaxRetryAfter    time.Duration
	Backoff          retry.Backoff
	FirstByteTimeout time.Duration
	BodyIdleTimeout  time.Duration
	Resume           bool
	Hedge            Hedge

	// Limiter and Cap replace those of the Config where they are not nil.
	Limiter *ratelimit.Limiter
	Cap     *ratelimit.Cap
	// MaxConcurrent caps this Transport's requests to the target, as well as the
	// cap on its host. Zero means no cap.
	MaxConcurrent int

	_ [0]func()
}

// A target is a Target made ready. It does not change once it is in a targetSet.
type target struct {
	Target
	base  *url.URL // nil without URL; its path has no trailing slash
	rules schedule.Rules
	chain []*target         // itself, then its fallbacks
	plan  []schedule.Target // of chain

	// The Target's, or else the Config's.
	transport                  http.RoundTripper
	firstByte, bodyIdle, hedge time.Duration
	resume, paced              bool
	maxWait                    time.Duration
	maxWaiters                 int

	gated     bool // an attempt may have to wait for quota or a slot
	keySuffix string
}

type targetSet struct {
	none   *target // for requests that belong to no target
	all    []*target
	byName map[string]*target
	byHost map[string][]*target // longest path first
}

// SetTargets replaces all the targets in one step, or on an error none. A call
// that has begun keeps those that it began with.
func (t *Transport) SetTargets(targets []Target) error {
	set := &targetSet{none: t.resolve(Target{}), byName: map[string]*target{}, byHost: map[string][]*target{}}
	for i, given := range targets {
		made, err := t.newTarget(given)
		if err == nil && set.byName[given.Name] != nil {
			err = errors.New("the Name of an earlier target; give each its own")
		}
		if err != nil {
			return fmt.Errorf("retryclient: Targets[%d] (%q) has %w", i, given.Name, err)
		}
		set.all, set.byName[made.Name] = append(set.all, made), made
		if made.base != nil {
			set.byHost[hostOf(made.base)] = append(set.byHost[hostOf(made.base)], made)
		}
	}
	for _, first := range append(slices.Clip(set.all), set.none) {
		if err := set.expand(first, first, map[*target]bool{}); err != nil {
			return err
		}
		first.plan = planOf(first.chain, schedule.Rules{})
	}
	for _, sharing := range set.byHost {
		slices.SortStableFunc(sharing, func(a, b *target) int { return len(b.base.Path) - len(a.base.Path) })
	}
	t.targets.Store(set)
	return nil
}

// Targets returns a copy of the current targets.
func (t *Transport) Targets() []Target {
	var targets []Target
	for _, made := range t.targets.Load().all {
		given := made.Target
		given.Fallbacks = slices.Clone(given.Fallbacks)
		targets = append(targets, given)
	}
	return targets
}

func (t *Transport) newTarget(given Target) (*target, error) {
	if given.Name == "" {
		return nil, errors.New("no Name; give it one")
	}
	if err := given.check(); err != nil {
		return nil, err
	}
	made := t.resolve(given)
	if given.URL == "" {
		return made, nil
	}
	base, err := url.Parse(strings.TrimRight(strings.TrimSpace(given.URL), "/"))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" {
		return nil, &mend.Error{Field: "URL", Cause: "a URL that is not absolute", Mend: "write it as https://api.example.com/v1"}
	}
	if base.User != nil || base.RawQuery != "" || base.Fragment != "" {
		return nil, &mend.Error{Field: "URL", Cause: "a URL with a user, query or fragment", Mend: "add those in Rewrite"}
	}
	made.base = base
	return made, nil
}

func (t Target) limits() schedule.Rules {
	return schedule.Rules{
		MaxAttempts: t.MaxAttempts, AttemptTimeout: t.AttemptTimeout, MaxRetryAfter: t.MaxRetryAfter,
		Base: t.Backoff.Base, Max: t.Backoff.Max, NoJitter: t.Backoff.NoJitter, Rand: t.Backoff.Rand,
	}
}

func (t Target) check() error {
	_, err := schedule.Profile(uint8(t.Profile))
	return errors.Join(err, t.limits().Check(), notNegative("MaxConcurrent", t.MaxConcurrent), notNegative("Hedge.After", t.Hedge.After),
		notNegative("FirstByteTimeout", t.FirstByteTimeout), notNegative("BodyIdleTimeout", t.BodyIdleTimeout))
}

// resolve lays a target over the Config, and that over the profile.
func (t *Transport) resolve(given Target) *target {
	cfg := &t.cfg
	given.Fallbacks = slices.Clone(given.Fallbacks)
	profile, _ := schedule.Profile(uint8(cmp.Or(given.Profile, cfg.Profile))) // both have been checked
	shared := cfg.asTarget().limits()
	shared.MaxElapsed = cfg.MaxElapsed
	maxWait, maxWaiters := 5*time.Minute, 1000
	if profile.Patient {
		maxWait, maxWaiters = 2*time.Hour, 100_000
	}
	made := &target{
		Target: given, rules: given.limits().Over(shared.Over(profile)), transport: given.Transport, keySuffix: keySuffix(given.Name),
		firstByte: cmp.Or(given.FirstByteTimeout, cfg.FirstByteTimeout), bodyIdle: cmp.Or(given.BodyIdleTimeout, cfg.BodyIdleTimeout),
		hedge: cmp.Or(given.Hedge.After, cfg.Hedge.After), resume: given.Resume || cfg.Resume, paced: cfg.Pace || profile.Patient,
		maxWait: cmp.Or(cfg.MaxWait, maxWait), maxWaiters: max(cmp.Or(cfg.MaxWaiters, maxWaiters), 0),
	}
	if made.transport == nil {
		made.transport = cfg.Transport
	}
	made.gated = made.paced || cfg.MaxConcurrent > 0 || given.MaxConcurrent > 0 ||
		cmp.Or(given.Limiter, cfg.Limiter) != nil || cmp.Or(given.Cap, cfg.Cap) != nil
	return made
}

// planOf describes a chain to package schedule, with a request's own rules laid over it.
func planOf(chain []*target, own schedule.Rules) []schedule.Target {
	plan := make([]schedule.Target, len(chain))
	for i, to := range chain {
		rules := own.Over(to.rules)
		rules.MaxElapsed = chain[0].rules.MaxElapsed
		plan[i] = schedule.Target{Rules: &rules, Records: to.Records}
	}
	return plan
}

// expand adds next and its fallbacks to first's chain.
func (s *targetSet) expand(first, next *target, seen map[*target]bool) error {
	seen[next] = true
	first.chain = append(first.chain, next)
	for _, name := range next.Fallbacks {
		fallback := s.byName[name]
		if fallback == nil {
			return fmt.Errorf("retryclient: target %q has the fallback %q, which is no target's Name; add that target or remove the fallback", next.Name, name)
		}
		if !seen[fallback] {
			if err := s.expand(first, fallback, seen); err != nil {
				return err
			}
		}
	}
	return nil
}
