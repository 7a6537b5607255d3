package policy

import "context"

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
	e.Name = p.env.name
	for _, hook := range p.hooks {
		hook(ctx, e)
	}
}
