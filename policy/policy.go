package policy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

// A Policy enforces one file. It is safe for concurrent use, and starts no
// goroutine by itself.
type Policy struct {
	path       string
	env        *environment
	hooks      []Hook
	skip       func(*http.Request) bool
	writeError middleware.ErrorWriter

	gates gates
	caps  []*ratelimit.Cap

	current atomic.Pointer[snapshot] // written under mu

	mu       sync.Mutex
	source   source // the last version that was loaded or refused
	outbound *outbound
}

// Load reads the YAML or JSON file at path. It is strict: if the file has any
// problem, it returns an [*Error] that lists them, and no Policy. So it also serves
// to check a file, given the Config of the program that is to use it.
//
// To follow changes to the file, run [Policy.Watch].
func Load(path string, cfg Config) (*Policy, error) {
	env, err := newEnvironment(&cfg)
	if err != nil {
		return nil, fmt.Errorf("policy: %w", err)
	}
	p := &Policy{path: path, env: env, hooks: slices.Clone(cfg.Hooks), skip: cfg.Skip, writeError: cfg.ErrorWriter, source: readSource(path)}
	if p.writeError == nil {
		p.writeError = middleware.WriteProblem
	}
	r := &reader{env: env}
	first := r.read(p.source, &snapshot{})
	if err := r.report(path, p.source.err); err != nil {
		return nil, err
	}
	p.outbound = newOutbound(env, &cfg)
	if err = p.buildGates(&cfg); err == nil {
		err = p.outbound.apply(first)
	}
	if err != nil {
		return nil, fmt.Errorf("policy: %w", err)
	}
	p.current.Store(first)
	p.emit(context.Background(), Event{Outcome: OutcomeLoaded})
	return p, nil
}

// read returns the policy that src makes of last, or nil if it changes nothing.
func (r *reader) read(src source, last *snapshot) *snapshot {
	if d := r.document(src); d != nil {
		return r.next(last, d)
	}
	return nil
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
		if err := p.outbound.apply(next); err != nil {
			r.failWith(value{path: "targets"}, err, "change that target")
			next = nil
		} else {
			p.current.Store(next)
		}
	}

	err := r.report(p.path, src.err)
	log := p.env.log.With("file", p.path)
	report, _ := errors.AsType[*Error](err)
	if report == nil {
		log.InfoContext(ctx, "policy: the policy was reloaded",
			"plans", len(next.plans), "rules", len(next.rules), "targets", len(next.targets), "removed_rules", last.removed(next))
		p.emit(ctx, Event{Outcome: OutcomeLoaded})
		return nil
	}
	outcome, message := OutcomePartlyLoaded, "policy: the policy file has a problem; its good blocks apply, and nothing was removed"
	if next == nil {
		outcome, message = OutcomeNotLoaded, "policy: the policy file has a problem; nothing changed"
	}
	for _, f := range report.Problems {
		log.ErrorContext(ctx, message, "line", f.Line, "column", f.Column, "path", f.Path, "problem", f.Message, "mend", f.Mend)
	}
	p.emit(ctx, Event{Outcome: outcome, Problems: len(report.Problems) + report.Omitted, Err: err})
	return err
}

// Shutdown returns the slots that are still held to the store, as
// [ratelimit.Cap.Shutdown] does. Call it once the server has stopped: requests under
// a "concurrency" are refused from then on.
func (p *Policy) Shutdown(ctx context.Context) error {
	p.mu.Lock()
	caps := slices.Concat(p.caps, p.outbound.caps())
	p.mu.Unlock()
	var errs []error
	for _, c := range caps {
		errs = append(errs, c.Shutdown(ctx))
	}
	return errors.Join(errs...)
}
