package policy

import (
	"context"
	"slices"
	"strings"

	"github.com/weir/weir/ratelimit"
)

// A Hook is told of each load, and of each request that the Policy itself refuses.
// It runs on the caller's goroutine, so it should be quick, and must not call Reload.
type Hook func(context.Context, Event)

// An Event is one thing that a Policy did. Decisions on limits and caps go to
// their own hooks instead.
type Event struct {
	// Name is the Policy's.
	Name    string
	Outcome Outcome
	// Route is the rule's route, for OutcomeKilled and OutcomeUnknownPlan.
	Route string
	// Problems counts the file's problems, and Err is the [*Error] that lists them,
	// for OutcomePartlyLoaded and OutcomeNotLoaded.
	Problems int
	Err      error

	_ [0]func()
}

// An Outcome is the kind of an [Event].
type Outcome string

// The outcomes. Each read of the file has exactly one of the first three.
const (
	OutcomeLoaded       Outcome = "loaded"        // the whole file is in force
	OutcomePartlyLoaded Outcome = "partly_loaded" // its good blocks are in force
	OutcomeNotLoaded    Outcome = "not_loaded"    // nothing changed
	OutcomeKilled       Outcome = "killed"        // a kill switch refused a request
	OutcomeUnknownPlan  Outcome = "unknown_plan"  // Config.Plan named a plan that the file lacks
)

func (o Outcome) String() string { return string(o) }

func (p *Policy) emit(ctx context.Context, e Event) {
	e.Name = p.env.Name
	for _, hook := range p.env.Hooks {
		hook(ctx, e)
	}
}

// A ShareEvent says that a key has used one of Config.Shares of a quota.
type ShareEvent struct {
	// Rule is the route of the rule that charged it.
	Rule string
	// KeyName and Key are as [Policy.Usage] takes them. Key may be a credential.
	KeyName, Key string
	Limit        ratelimit.Limit
	Percent      int

	_ [0]func()
}

func (p *Policy) tellShare(ctx context.Context, e ratelimit.ShareEvent) {
	c := caller{s: p.current.Load()}
	_, owned, _ := strings.Cut(e.Key, "\n")
	c.keyID, c.raw, _ = strings.Cut(owned, "\n")
	for _, u := range c.s.rulings {
		if u.label != e.Name || u.shadow {
			continue
		}
		demands := slices.DeleteFunc(u.demands(), func(d demand) bool { return d.key.id != c.keyID })
		if len(demands) == 0 {
			return
		}
		k, value := demands[0].key.leaf(c.raw)
		if !slices.ContainsFunc(demands, func(d demand) bool { return c.isTwin(e.Key, u, &d, value) }) { // its home tells
			p.env.OnShare(ctx, ShareEvent{Rule: u.route, KeyName: k.id, Key: value, Limit: e.Limit, Percent: e.Percent})
		}
	}
}

// asideMark ends the label of a charge that is only the Policy's look for a block, on a key that has no limits.
const asideMark = "\n"

// withoutAsides has hooks hear of an aside only a store's failure, or a block.
func withoutAsides(hooks []ratelimit.Hook) []ratelimit.Hook {
	if len(hooks) == 0 {
		return nil
	}
	return []ratelimit.Hook{func(ctx context.Context, e ratelimit.Event) {
		var aside bool
		if e.Name, aside = strings.CutSuffix(e.Name, asideMark); aside && !e.Blocked {
			if e.Outcome = ratelimit.OutcomePeeked; e.StoreErr == nil {
				return
			}
		}
		for _, hook := range hooks {
			hook(ctx, e)
		}
	}}
}
