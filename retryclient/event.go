package retryclient

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"time"
)

// A Hook observes a Transport. It runs on the goroutine that makes the call or reads
// the response's body, so it should be quick.
type Hook func(context.Context, Event)

// An Event is one step of a call. It holds no path, query, body or credential.
type Event struct {
	Kind Kind
	// Method is the request's.
	Method string
	// Host is where the attempt went, or would have. Callers choose it, so it may
	// have too many values for a metric's label.
	Host string
	// Target is the target's name, or empty if the request belongs to none.
	Target string
	// Attempt is how many the call has made so far, over all targets.
	Attempt int
	// Status is that of the latest attempt, or zero if it got no response.
	Status int
	// Replayed says that its response was marked Idempotent-Replayed.
	Replayed bool
	// Err is its error, or why the target was skipped.
	Err error
	// Duration is how long the attempt or the hold took, or the wait before the retry.
	Duration time.Duration
	// Reason is set for KindStop.
	Reason Reason

	_ [0]func()
}

// A Kind says which step an Event is.
type Kind string

// The kinds of Event.
const (
	KindAttempt    Kind = "attempt"     // an attempt has ended
	KindRetry      Kind = "retry"       // the wait for another at the same target begins
	KindHold       Kind = "hold"        // an attempt was held for quota or a slot
	KindHedge      Kind = "hedge"       // a second attempt starts beside a slow one
	KindBrokenBody Kind = "broken_body" // a response's body has ended in Err
	KindResume     Kind = "resume"      // the rest of it is asked for
	KindStop       Kind = "stop"        // the call has failed at this target, or skipped it
	KindFailOver   Kind = "fail_over"   // it moves on to Target
	KindLastResort Kind = "last_resort" // LastResort has answered it
)

func (k Kind) String() string { return string(k) }

// A Reason is why a call makes no further attempt at a target.
type Reason string

// The reasons to stop.
const (
	ReasonAttemptsSpent Reason = "attempts_spent" // MaxAttempts were made
	ReasonBudgetSpent   Reason = "budget_spent"   // the host's budget had no retry left
	ReasonWaitTooLong   Reason = "wait_too_long"  // the server asked for more than MaxRetryAfter
	ReasonDeadline      Reason = "deadline"       // the deadline or MaxElapsed would pass, or has
	ReasonCancelled     Reason = "cancelled"      // the caller cancelled
	ReasonUnsafe        Reason = "unsafe"         // the request may have been processed
	ReasonBodySpent     Reason = "body_spent"     // its body cannot be sent again
	ReasonNotRetryable  Reason = "not_retryable"  // the verdict was to fail over, or Rewrite failed
	ReasonBreakerOpen   Reason = "breaker_open"   // the target's breaker or its provider's is open
	ReasonNoQuota       Reason = "no_quota"       // pacing, the Limiter or a 429 said to wait
	ReasonFull          Reason = "full"           // no slot, or no place to wait
)

func (r Reason) String() string { return string(r) }

func (c *call) emit(kind Kind, d time.Duration, reason Reason) { c.tell(c.event, kind, d, reason) }

// tell tells the hooks, and for all but attempts the log.
func (r *request) tell(e Event, kind Kind, d time.Duration, reason Reason) {
	cfg := &r.t.cfg
	var logger *slog.Logger
	if kind != KindAttempt {
		if logger = cmp.Or(cfg.Logger, slog.Default()); !logger.Enabled(r.ctx, slog.LevelDebug) {
			logger = nil
		}
	}
	if logger == nil && len(cfg.Hooks) == 0 {
		return
	}
	e.Kind, e.Method, e.Duration, e.Reason = kind, cmp.Or(r.in.Method, http.MethodGet), d, reason
	for _, hook := range cfg.Hooks {
		hook(r.ctx, e)
	}
	if logger != nil {
		logger.DebugContext(r.ctx, "retryclient: "+string(kind), "method", e.Method, "host", e.Host, "target", e.Target,
			"attempt", e.Attempt, "status", e.Status, "error", e.Err, "duration", d, "reason", reason)
	}
}
