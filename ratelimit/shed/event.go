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
type Outcome int

const (
	// OutcomeAdmitted means that it got a slot.
	OutcomeAdmitted Outcome = iota
	// OutcomeQueueFull means that the queue had no room for it, or that a request of
	// higher priority took its place there.
	OutcomeQueueFull
	// OutcomeTimedOut means that it had waited as long as it may.
	OutcomeTimedOut
	// OutcomeAbandoned means that its context ended before it could start.
	OutcomeAbandoned
)

// String returns "admitted", "queue_full", "timed_out" or "abandoned".
func (o Outcome) String() string {
	if o < OutcomeAdmitted || o > OutcomeAbandoned {
		return "Outcome(" + strconv.Itoa(int(o)) + ")"
	}
	return [...]string{"admitted", "queue_full", "timed_out", "abandoned"}[o]
}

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
