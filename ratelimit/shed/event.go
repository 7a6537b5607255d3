package shed

import (
	"context"
	"strconv"
	"time"
)

// A Priority says which requests to keep: the highest is served first, and the
// lowest refused first. A value outside the constants counts as the nearest.
type Priority int

// The priorities. The zero value is PriorityNormal.
const (
	PriorityLow Priority = iota - 1
	PriorityNormal
	PriorityHigh
	PriorityCritical
)

// String returns "low", "normal", "high" or "critical".
func (p Priority) String() string {
	if p < PriorityLow || p > PriorityCritical {
		return "Priority(" + strconv.Itoa(int(p)) + ")"
	}
	return [...]string{"low", "normal", "high", "critical"}[p-PriorityLow]
}

// An Outcome is what became of a request.
type Outcome string

// The outcomes.
const (
	OutcomeAdmitted  Outcome = "admitted"   // it got a slot
	OutcomeQueueFull Outcome = "queue_full" // the queue had no room, or a higher priority took its place there
	OutcomeTimedOut  Outcome = "timed_out"  // it had waited as long as it may
	OutcomeAbandoned Outcome = "abandoned"  // its context ended before it could start
)

func (o Outcome) String() string { return string(o) }

// An Event reports one request's outcome.
type Event struct {
	// Name is Config.Name.
	Name     string
	Priority Priority
	Outcome  Outcome
	// Waited is the time from the request's arrival to its outcome.
	Waited time.Duration

	_ [0]func()
}

// A Hook receives events on the goroutine of the request, with no lock held.
// It must be quick and safe for concurrent use.
type Hook func(context.Context, Event)
