package console

import (
	"context"
	"path/filepath"
	"strings"
	"time"

	"github.com/weir/weir/policy"
)

type policyStatus struct {
	Name     string    `json:"name"`
	File     string    `json:"file"`
	Version  string    `json:"version"`
	LoadedAt time.Time `json:"loaded_at"`
	Problems []string  `json:"problems"`
}

func statusOf(p *policy.Policy) policyStatus {
	s := p.Status()
	status := policyStatus{Name: p.Name(), File: s.File, Version: s.Version, LoadedAt: s.LoadedAt, Problems: []string{}}
	if len(s.Problems) > 0 {
		lines := &policy.Error{File: filepath.Base(s.File), Problems: s.Problems, Omitted: s.Omitted}
		status.Problems = strings.Split(lines.Error(), "\n")
	}
	return status
}

// A policyKey is one of a Policy's keys, such as "ip", as an operator.
type policyKey struct {
	policy *policy.Policy
	name   string
}

func placesOf(p *policy.Policy) (places []place) {
	for _, key := range p.Status().Keys {
		k := policyKey{p, key.Name}
		places = append(places, place{name: placeName(p.Name(), key.Name), read: k.read, keys: k})
	}
	return places
}

func (k policyKey) Reset(ctx context.Context, value string) error {
	return k.policy.Reset(ctx, k.name, value)
}

func (k policyKey) Block(ctx context.Context, value string, d time.Duration) error {
	return k.policy.Block(ctx, k.name, value, d)
}

func (k policyKey) Unblock(ctx context.Context, value string) error {
	return k.policy.Unblock(ctx, k.name, value)
}

func (k policyKey) read(ctx context.Context, value string) ([]allowance, error) {
	usage, err := k.policy.Usage(ctx, k.name, value)
	allowances := make([]allowance, len(usage))
	for i := range usage {
		allowances[i] = policyAllowance(&usage[i])
	}
	return allowances, err
}

func policyAllowance(u *policy.Usage) allowance {
	a := allowanceOf(u.Limits)
	a.Rules, a.Plan, a.Shadow, a.LockedOut, a.Blocked = u.Rules, u.Plan, u.Shadow, span(u.LockedOutFor), span(u.BlockedFor)
	if u.MaxSlots >= 0 {
		a.Slots = &slots{u.Slots, u.MaxSlots}
	}
	return a
}
