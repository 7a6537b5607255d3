package policy

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"
)

// A Status says which policy is in force, and how the latest read of its file went.
type Status struct {
	// File is the path that Load was given.
	File string
	// Version is the first 12 digits of the SHA-256 of the text that was last loaded,
	// in whole or in part, and LoadedAt is when that was.
	Version  string
	LoadedAt time.Time
	// Outcome is that of the latest read. Problems and Omitted are as in its [Error].
	Outcome  Outcome
	Problems []Problem
	Omitted  int
	// Rules are the routes in force, Plans the plans' names, and Keys the keys that
	// the rules use. Each is sorted.
	Rules, Plans []string
	Keys         []Key

	_ [0]func()
}

// A Key is a kind of key. The parts of a first_of are each one, and a join is one.
type Key struct {
	// Name is such as "ip", "account" or "header:X-Api-Key".
	Name string
	// Secret says that a value may be a credential. See Config.ShowKeys.
	Secret bool

	_ [0]func()
}

// Name returns the Policy's namespace in the store.
func (p *Policy) Name() string { return p.env.Name }

// Status describes the policy in force. It does not call the store.
func (p *Policy) Status() Status {
	s := *p.status.Load()
	s.Problems, s.Rules, s.Plans, s.Keys = slices.Clone(s.Problems), slices.Clone(s.Rules), slices.Clone(s.Plans), slices.Clone(s.Keys)
	return s
}

// announce tells Status and the hooks how a read ended. report is nil if it had no problem.
func (p *Policy) announce(ctx context.Context, outcome Outcome, report *Error) {
	s := p.current.Load()
	sum := sha256.Sum256(s.text)
	status, e := &Status{File: p.path, Version: hex.EncodeToString(sum[:6]), LoadedAt: s.loadedAt, Outcome: outcome}, Event{Outcome: outcome}
	if report != nil {
		status.Problems, status.Omitted = slices.Clone(report.Problems), report.Omitted
		e.Problems, e.Err = len(report.Problems)+report.Omitted, report
	}
	for _, u := range s.rules {
		status.Rules = append(status.Rules, u.route)
	}
	for _, pl := range s.plans {
		status.Plans = append(status.Plans, pl.name)
	}
	for _, k := range s.keys {
		status.Keys = append(status.Keys, Key{Name: k.id, Secret: !k.shown && k.id != "ip" && k.id != "global"})
	}
	slices.Sort(status.Rules)
	slices.Sort(status.Plans)
	slices.SortFunc(status.Keys, func(a, b Key) int { return strings.Compare(a.Name, b.Name) })
	p.status.Store(status)
	p.emit(ctx, e)
}
