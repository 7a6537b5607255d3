package schedule

import (
	"slices"
	"time"
)

// An Action is a classifier's verdict on an attempt.
type Action uint8

// The actions.
const (
	Done     Action = iota // give the outcome to the caller
	Retry                  // try the same target again, and its fallbacks after that
	FailOver               // try only other targets
)

// An Outcome is how one attempt ended, or why it was not made.
type Outcome struct {
	Target int           // in Call.Targets
	At     time.Duration // when it ended, since the call began
	Action Action

	// Skipped is why the attempt was not made. Retry then means that waiting for
	// room may help, and Hint is when there should be some, or zero if unknown.
	Skipped Stop

	Fate     Fate
	Answer   Answer // if there was one
	Keyed    bool   // it carried an idempotency key that may be relied on
	Resent   bool   // a lower layer sent it twice, and the first may have run
	TimedOut bool

	Hint         time.Duration // the wait that the server asked for
	Hinted       bool
	HintDoubles  bool // for each earlier outcome of this kind
	OverQuota    bool // a refusal for quota: the target is well, and wants less
	ShortBackoff bool
	Paced        bool // a pacer bounds the load on the target, so the budget need not
}

// A Moment is where a call stands when Next is asked.
type Moment struct {
	Elapsed   time.Duration
	Left      time.Duration // as Rules.Left gives it
	Ended     Stop          // set if the caller no longer wants an answer
	BodySpent bool          // the request cannot be produced again
}

// A Step is what to do next: return, or make an attempt at Target.
type Step struct {
	Return bool
	// Stop is why the call leaves the target of its latest outcome, if it does and
	// is not done.
	Stop Stop

	Target int
	// Wait is the pause before the attempt.
	Wait time.Duration
	// Retry says that it repeats an attempt at this target, and Budgeted that the
	// budget must allow that.
	Retry, Budgeted bool
	// Hold is how long it may wait for quota and slots before another target would
	// be the better choice: zero, Forever or in between.
	Hold time.Duration
}

// Next returns the step after history. It depends on its arguments alone, with
// Rules.Rand for jitter.
//
// A call keeps to a target until its retries there end. A target that has no room,
// or has named a wait for quota, is set aside, and the next one is tried. When none
// is left untried, the one that is ready first is taken.
func Next(c *Call, history []Outcome, now Moment) Step {
	from := -1
	if n := len(history); n > 0 {
		if history[n-1].Action == Done {
			return Step{Return: true}
		}
		from = history[n-1].Target
	}
	if now.Ended != "" {
		return Step{Return: true, Stop: now.Ended}
	}
	var leaving Stop
	open := make([]standing, 0, 4)
	for i := range c.Targets {
		s := c.standing(history, i, now)
		if i == from {
			leaving = s.stop
		}
		if !s.closed {
			open = append(open, s)
		}
	}
	if len(open) == 0 {
		return Step{Return: true, Stop: leaving}
	}
	step := choose(open)
	if step.Target != from {
		step.Stop = leaving
	}
	return step
}

// A standing is what a call's history says of one target.
type standing struct {
	step   Step
	closed bool          // it gets no further attempt
	stop   Stop          // why it is closed or set aside
	ready  time.Duration // how long until it can take an attempt
	skips  int           // since its latest attempt
	vague  bool          // it had no room, and did not say until when
}

// maxSkips ends the going to and fro between targets whose estimates keep slipping.
const maxSkips = 4

func choose(open []standing) Step {
	best := &open[0]
	for i := 1; i < len(open) && open[i-1].stop != ""; i++ {
		if open[i].ready < best.ready {
			best = &open[i]
		}
	}
	step := best.step
	step.Hold = Forever
	for i := range open {
		switch other := &open[i]; {
		case other == best || best.skips >= maxSkips:
		case best.skips == 0:
			step.Hold = 0 // find out whether it has room, before the call is tied to it
		case !other.vague && other.ready > best.ready:
			step.Hold = min(step.Hold, other.ready)
		}
	}
	return step
}

func (c *Call) standing(history []Outcome, target int, now Moment) standing {
	s, rules := standing{step: Step{Target: target}}, c.Targets[target].Rules
	var last *Outcome
	for i := range history {
		if o := &history[i]; o.Target == target {
			if last, s.skips = o, s.skips+1; o.Skipped == "" {
				s.skips = 0
			}
		}
	}
	made := Attempts(history, target)
	switch {
	case last != nil && last.Skipped != "" && last.Action != Retry:
		s.stop = last.Skipped
	case !c.MaySend(history, target):
		s.stop = Unsafe
	case last != nil && last.Action != Retry:
		s.stop = NotRetryable
	case made >= rules.MaxAttempts:
		s.stop = AttemptsSpent
	case now.BodySpent:
		s.stop = BodySpent
	case len(history) > 0 && now.Left <= 0:
		s.stop = Deadline
	case last == nil:
		return s
	case last.Skipped != "":
		s.stop, s.ready = last.Skipped, max(last.Hint-(now.Elapsed-last.At), 0)
		if s.vague = last.Hint == 0; s.vague {
			s.ready = 1 // after those that are ready now
		}
		return s
	default:
		if s.ready, s.stop = rules.retryIn(history, last, made, now); s.stop == "" {
			named := last.OverQuota && last.Hinted
			s.step.Wait, s.step.Retry, s.step.Budgeted = s.ready, true, !named && !last.Paced && !rules.Patient
			if named && last.Hint > 0 {
				s.stop = NoQuota
			}
			return s
		}
	}
	s.closed = true
	return s
}

// retryIn returns the pause before the attempt that follows last, or why there is none.
func (r *Rules) retryIn(history []Outcome, last *Outcome, made int, now Moment) (time.Duration, Stop) {
	since := now.Elapsed - last.At
	left := min(now.Left, Forever-since) + since
	if last.Hint > r.MaxRetryAfter {
		return 0, WaitTooLong
	}
	hint, retries := last.Hint, made-1
	for i := range history {
		o := &history[i]
		if o.Target != last.Target || o.Skipped != "" {
			continue
		}
		if o != last && o.HintDoubles && last.HintDoubles && hint < time.Hour {
			hint *= 2
		}
		// A server that rounds down says 0 for a whole second. One quick retry may
		// fall within it, unless that is the last.
		if rest := o.At + time.Second - last.At; o.Hinted && o.Hint == 0 && last.Hinted && last.Hint == 0 &&
			(o != last || made+1 == r.MaxAttempts) && rest < left && hint == 0 {
			hint = max(rest, 0)
		}
	}
	if last.ShortBackoff {
		retries = 0
	}
	wait, stop := r.pause(retries, hint, left)
	return max(wait-since, 0), stop
}

// Attempts returns how many attempts in history were made at a target.
func Attempts(history []Outcome, target int) (n int) {
	for i := range history {
		if history[i].Target == target && history[i].Skipped == "" {
			n++
		}
	}
	return n
}

// Timeouts returns how many attempts in history timed out.
func Timeouts(history []Outcome) (n int) {
	for i := range history {
		if history[i].TimedOut {
			n++
		}
	}
	return n
}

// Hedges returns where a second attempt may go while one is running, best first: the
// untried targets, which do not share its trouble, and then its own. running is that
// attempt's outcome, were it lost.
func Hedges(c *Call, history []Outcome, running Outcome) (targets []int) {
	history = append(slices.Clip(history), running)
	for i := range c.Targets {
		if !slices.ContainsFunc(history, func(o Outcome) bool { return o.Target == i }) && c.MaySend(history, i) {
			targets = append(targets, i)
		}
	}
	if own := running.Target; c.MaySend(history, own) && Attempts(history, own) < c.Targets[own].Rules.MaxAttempts {
		targets = append(targets, own)
	}
	return targets
}
