package schedule

// The rule: a request may have been processed from the moment its bytes may have
// reached a server, unless that same attempt proves otherwise. No later attempt,
// refusal or redirect takes that back.

// A Fate is what one attempt shows of whether the server acted on it, in order of
// growing doubt.
type Fate uint8

// The fates.
const (
	NotRun    Fate = iota // there is proof that nothing ran
	Forwarded             // the server said to send the same request elsewhere
	Answered              // it may have run, and the server answered
	Lost                  // it may have run, and how that ended is not known
)

// MayHaveRun reports whether the attempt lacks proof that nothing ran. An answer proves
// nothing of a copy that a lower layer sent before it.
func (o *Outcome) MayHaveRun() bool { return o.Fate != NotRun || o.Resent }

// An Effect is what running a request does, in order of lessening harm.
type Effect uint8

// The effects.
const (
	Once       Effect = iota // a second run does harm
	Idempotent               // it changes something, and a second run nothing more
	Read                     // nobody needs to know whether it ran
)

// A Call is what stays the same over a request's attempts.
type Call struct {
	Effect Effect
	// KeyReused says that the caller chose the idempotency key, and so may have sent
	// it to the first target before.
	KeyReused bool
	// Targets are the first target and then its fallbacks.
	Targets []Target
	// Before is the fate of the requests whose redirects led to this one, and Origin
	// the effect of the first of them.
	Before Fate
	Origin Effect
}

// A Target is one place where a Call may be sent.
type Target struct {
	Rules *Rules
	// Records names the idempotency records that it shares with others. Empty means
	// that it has its own.
	Records string
}

// SharesRecords reports whether a key that one target has seen is known to the other.
func (c *Call) SharesRecords(a, b int) bool {
	return a == b || c.Targets[a].Records != "" && c.Targets[a].Records == c.Targets[b].Records
}

// Keeper returns the first target that shares its records with this one.
func (c *Call) Keeper(target int) (first int) {
	for !c.SharesRecords(first, target) {
		first++
	}
	return first
}

// MaySend reports whether it is safe to send the request to a target.
func (c *Call) MaySend(history []Outcome, target int) bool {
	if c.Before != NotRun && c.Origin == Once && !c.SharesRecords(0, target) {
		return false // only the server that redirected it knows what became of it
	}
	if c.Effect != Once {
		return true
	}
	for i := range history {
		if o := &history[i]; o.MayHaveRun() && (!o.Keyed || !c.SharesRecords(o.Target, target)) {
			return false
		}
	}
	return !c.KeyReused || c.SharesRecords(0, target)
}

// Doubt returns the most doubtful fate so far, leaving out history[except]. Any but
// NotRun means that the request may have been processed.
func (c *Call) Doubt(history []Outcome, except int) Fate {
	doubt := c.Before
	for i := range history {
		if i != except {
			doubt = max(doubt, history[i].Fate)
		}
		if history[i].Resent {
			doubt = Lost
		}
	}
	return doubt
}

// An Answer is what a response tells its reader of whether the request took effect.
type Answer uint8

// The answers.
const (
	Settled    Answer = iota // a success, or the replay of the key's result
	Failed                   // the server failed, perhaps after it had acted
	Rejected                 // the server would not do it
	Conflicted               // a precondition failed, as it would after this same write
)

// Hides reports whether the answer in history[i] would mislead the caller, because
// another attempt may have done what this one did not.
func (c *Call) Hides(history []Outcome, i int) bool {
	o, doubt, effect := &history[i], c.Doubt(history, i), c.Effect
	if c.Before != NotRun {
		effect = min(effect, c.Origin)
	}
	switch {
	case doubt == NotRun || effect == Read || o.Answer == Settled:
		return false
	case o.Fate == NotRun:
		return true
	case doubt == Forwarded:
		return effect == Once && o.Action != Done
	case effect == Idempotent:
		return o.Answer == Conflicted
	}
	return doubt == Lost || o.Answer != Failed
}
