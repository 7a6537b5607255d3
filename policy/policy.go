package policy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/internal/admit"
	"github.com/weir/weir/ratelimit"
)

// A Policy enforces one file. It is safe for concurrent use, and starts no
// goroutine by itself.
type Policy struct {
	path string
	env  *environment

	// There is one Limiter and one Cap for each outage policy, and a request brings its
	// limits to them. So a reload has nothing to hand over or to release: not counts,
	// slots, waiters, or what was admitted in an outage.
	gate     admit.Gate
	limiters [ratelimit.OutageRefuse + 1]*ratelimit.Limiter
	caps     [ratelimit.OutageRefuse + 1]*ratelimit.Cap

	current atomic.Pointer[snapshot] // written under mu
	status  atomic.Pointer[Status]   // likewise
	blocks  blocks

	mu       sync.Mutex
	source   source // the last version that was loaded or refused
	outbound outbound
}

// Load reads the YAML or JSON file at path. It is strict: if the file has any
// problem, it returns an [*Error] that lists them, and no Policy. So it also serves
// to check a file, given the Config of the program that is to use it.
//
// To follow changes to the file, run [Policy.Watch].
func Load(path string, cfg Config) (*Policy, error) {
	env, err := newEnvironment(cfg)
	if err != nil {
		return nil, fmt.Errorf("policy: %w", err)
	}
	p := &Policy{path: path, env: env, source: readSource(path), outbound: outbound{env: env}, gate: admit.Gate{
		Name: env.Name, Log: env.Logger, Fields: headers.Writer{Style: env.Headers}, Write: env.ErrorWriter,
		ReportsCost: env.HandlerReportsCost, Refusals: env.RefusalHooks,
	}}
	r := &reader{env: env}
	d := r.document(p.source)
	if err := r.report(path, p.source.err); err != nil {
		return nil, err
	}
	p.blocks.until = map[namedKey]time.Time{}
	p.current.Store(&snapshot{})
	if err = p.open(); err == nil {
		err = p.install(context.Background(), r.next(p.current.Load(), d))
	}
	if err != nil {
		return nil, fmt.Errorf("policy: %w", err)
	}
	p.announce(context.Background(), OutcomeLoaded, nil)
	return p, nil
}

// open makes the limiters and caps. They join the store's fleet, so the file must be good.
func (p *Policy) open() (err error) {
	for i := 0; i < len(p.limiters) && err == nil; i++ {
		cfg := p.env.limiterConfig(p.env.Name, noLimits[:], ratelimit.Outage(i))
		if cfg.Hooks, cfg.Shares = withoutAsides(cfg.Hooks), p.env.Shares; p.env.OnShare != nil {
			cfg.OnShare = p.tellShare
		}
		if p.limiters[i], err = ratelimit.New(cfg); err == nil {
			p.caps[i], err = p.env.newCap(p.env.Name, 0, ratelimit.Outage(i))
		}
	}
	return err
}

// install puts next in force, and logs what its rules have begun to keep of broader ones.
func (p *Policy) install(ctx context.Context, next *snapshot) error {
	if err := p.outbound.apply(next); err != nil {
		return err
	}
	last, known := p.current.Swap(next), map[string]*ruling{}
	p.extendBlocks(ctx, last, next)
	for _, u := range last.rulings {
		known[u.id] = u
	}
	for _, u := range next.rulings {
		switchedOff := u.kill && u.has("kill")
		if was := known[u.id]; len(u.kept) > 0 && !switchedOff && (was == nil || !slices.Equal(was.kept, u.kept) || was.broader.id != u.broader.id) {
			p.env.Logger.InfoContext(ctx, "policy: a narrower rule replaces only what it names, and keeps the rest of the broader rule",
				"file", p.path, "rule", u.route, "broader_rule", u.broader.route, "keeps", strings.Join(u.kept, ", "))
		}
	}
	return nil
}

// read returns the policy that src makes of last, or nil if it changes nothing.
func (r *reader) read(src source, last *snapshot) *snapshot {
	d := r.document(src)
	if d == nil {
		return nil
	}
	if cut := last.cutShort(src.data); src.inPlace && (cut || r.failures == 0 && last.stopsEarly(d)) {
		r.halfWritten = r.failures == 0
		r.fail(value{}, "the file was written in place and lacks its former end, so it may be half written",
			"if it is whole, replace it by rename or call Reload to remove what it lacks")
		if cut { // its last block may have lost a part too
			return last
		}
	}
	return r.next(last, d)
}

// Reload reads the file now, as on SIGHUP. It is lenient: a malformed plan, rule or
// target keeps its last good value while the rest applies, and nothing is removed
// until the file has no problem. A file that is empty, unreadable, of another version
// or not YAML changes nothing. Problems are logged, and returned as an [*Error].
func (p *Policy) Reload() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.reload(context.Background(), readSource(p.path))
}

// reload needs p.mu.
func (p *Policy) reload(ctx context.Context, src source) error {
	last := p.current.Load()
	r := &reader{env: p.env}
	next := r.read(src, last)
	if p.source = src; next != nil {
		if err := p.install(ctx, next); err != nil {
			r.fail(value{path: "targets"}, hide(err.Error()), "change that target")
			next = nil
		}
	}

	err := r.report(p.path, src.err)
	log := p.env.Logger.With("file", p.path)
	report, _ := errors.AsType[*Error](err)
	if report == nil {
		log.InfoContext(ctx, "policy: the policy was reloaded",
			"plans", len(next.plans), "rules", len(next.rules), "targets", len(next.targets), "removed_rules", last.removed(next))
		p.announce(ctx, OutcomeLoaded, nil)
		return nil
	}
	outcome, message := OutcomePartlyLoaded, "policy: the policy file has a problem; its good blocks apply, and nothing was removed"
	if next == nil {
		outcome, message = OutcomeNotLoaded, "policy: the policy file has a problem; nothing changed"
	}
	level := slog.LevelError
	if r.halfWritten {
		level = slog.LevelWarn
	}
	for _, f := range report.Problems {
		log.Log(ctx, level, message, "line", f.Line, "column", f.Column, "path", f.Path, "problem", f.Message, "mend", f.Mend)
	}
	p.announce(ctx, outcome, report)
	return err
}

// Shutdown returns the slots that are still held to the store, as
// [ratelimit.Cap.Shutdown] does. Call it once the server has stopped: requests under
// a "concurrency" are refused from then on.
func (p *Policy) Shutdown(ctx context.Context) error {
	p.mu.Lock()
	caps := slices.Concat(p.caps[:], p.outbound.caps())
	p.mu.Unlock()
	var errs []error
	for _, c := range caps {
		errs = append(errs, c.Shutdown(ctx))
	}
	return errors.Join(errs...)
}
