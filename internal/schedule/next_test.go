package schedule

import (
	"testing"
	"time"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

// chain returns a target for each name of records.
func chain(records ...string) (targets []Target) {
	rules := &Rules{MaxAttempts: 3, MaxRetryAfter: time.Minute, Base: 100 * ms, Max: sec, NoJitter: true}
	for _, name := range records {
		targets = append(targets, Target{rules, name})
	}
	return targets
}

func TestNext(t *testing.T) {
	type history = []Outcome
	var (
		one, two, shared = chain(""), chain("", ""), chain("db", "db")

		failed    = Outcome{Action: Retry, Fate: Answered}
		lost      = Outcome{Action: Retry, Fate: Lost}
		lostKeyed = Outcome{Action: Retry, Fate: Lost, Keyed: true}
		unsent    = Outcome{Action: Retry}
		zero      = Outcome{Action: Retry, OverQuota: true, Hinted: true}
		secondary = Outcome{Action: Retry, OverQuota: true, Hinted: true, Hint: time.Minute, HintDoubles: true}
	)
	refused := func(target int, wait time.Duration) Outcome {
		return Outcome{Target: target, Action: Retry, OverQuota: true, Hinted: true, Hint: wait}
	}
	noRoom := func(target int, why Stop, wait time.Duration) Outcome {
		return Outcome{Target: target, Action: Retry, Skipped: why, Hint: wait}
	}
	stop := func(why Stop) Step { return Step{Return: true, Stop: why} }
	retry := func(wait time.Duration) Step { return Step{Wait: wait, Retry: true, Budgeted: true, Hold: Forever} }
	free := func(wait time.Duration) Step { return Step{Wait: wait, Retry: true, Hold: Forever} }

	for name, c := range map[string]struct {
		call    Call
		history history
		now     Moment
		want    Step
	}{
		"the first attempt":           {Call{Targets: one}, nil, Moment{}, Step{Hold: Forever}},
		"the first, with a fallback":  {Call{Targets: two}, nil, Moment{}, Step{}},
		"done":                        {Call{Targets: two}, history{{Fate: Answered}}, Moment{Ended: Cancelled}, stop("")},
		"the caller has gone":         {Call{Targets: two}, history{unsent}, Moment{Ended: Cancelled}, stop(Cancelled)},
		"backoff":                     {Call{Effect: Read, Targets: one}, history{failed, lost}, Moment{}, retry(200 * ms)},
		"time that has passed counts": {Call{Effect: Read, Targets: one}, history{failed}, Moment{Elapsed: 30 * ms}, retry(70 * ms)},
		"attempts spent":              {Call{Effect: Read, Targets: one}, history{failed, failed, failed}, Moment{}, stop(AttemptsSpent)},
		"then the fallback":           {Call{Effect: Read, Targets: two}, history{lost, lost, lost}, Moment{}, Step{Stop: AttemptsSpent, Target: 1, Hold: Forever}},
		"body spent":                  {Call{Effect: Read, Targets: two}, history{failed}, Moment{BodySpent: true}, stop(BodySpent)},
		"no time for the wait":        {Call{Targets: one}, history{unsent}, Moment{Left: 50 * ms}, stop(Deadline)},
		"a wait too long":             {Call{Targets: one}, history{refused(0, time.Hour)}, Moment{}, stop(WaitTooLong)},
		"a named wait is free":        {Call{Targets: one}, history{refused(0, sec)}, Moment{}, free(sec)},
		"the budget said no":          {Call{Targets: one}, history{unsent, {Action: FailOver, Skipped: BudgetSpent}}, Moment{}, stop(BudgetSpent)},

		"never sent is repeated":          {Call{Targets: one}, history{unsent}, Moment{}, retry(100 * ms)},
		"lost is not":                     {Call{Targets: two}, history{lost}, Moment{}, stop(Unsafe)},
		"nor answered":                    {Call{Targets: two}, history{unsent, failed}, Moment{}, stop(Unsafe)},
		"a key repeats at its target":     {Call{Targets: two}, history{lostKeyed}, Moment{}, retry(100 * ms)},
		"a refusal takes nothing back":    {Call{Targets: two}, history{lostKeyed, refused(0, sec)}, Moment{}, free(sec)},
		"a key moves with its records":    {Call{Targets: shared, KeyReused: true}, history{lostKeyed, refused(0, sec)}, Moment{}, Step{Stop: NoQuota, Target: 1}},
		"records are no use with no key":  {Call{Targets: shared}, history{lost}, Moment{}, stop(Unsafe)},
		"the caller's key stays":          {Call{Targets: two, KeyReused: true}, history{unsent, unsent, unsent}, Moment{}, stop(AttemptsSpent)},
		"a redirected payment stays":      {Call{Effect: Read, Targets: two, Before: Lost}, history{unsent, unsent, unsent}, Moment{}, stop(AttemptsSpent)},
		"no way back from a fallback":     {Call{Targets: two}, history{refused(0, sec), {Target: 1, Action: Retry, Fate: Lost}}, Moment{}, stop(Unsafe)},
		"a named wait tries the fallback": {Call{Targets: two}, history{refused(0, sec)}, Moment{}, Step{Stop: NoQuota, Target: 1}},

		"back, when the fallback is later": {Call{Targets: two}, history{refused(0, sec), refused(1, 9*sec)}, Moment{}, Step{Stop: NoQuota, Wait: sec, Retry: true}},
		"back, when it is no use":          {Call{Targets: two}, history{refused(0, sec), {Target: 1, Action: FailOver}}, Moment{}, Step{Stop: NotRetryable, Wait: sec, Retry: true, Hold: Forever}},
		"the first with room":              {Call{Targets: two}, history{noRoom(0, NoQuota, 9*sec), noRoom(1, NoQuota, sec)}, Moment{}, Step{Target: 1, Hold: 9 * sec}},
		"a slot, until there is quota":     {Call{Targets: two}, history{noRoom(0, Full, 0), noRoom(1, NoQuota, sec)}, Moment{}, Step{Stop: NoQuota, Hold: sec}},
		"and then the quota":               {Call{Targets: two}, history{noRoom(1, NoQuota, sec), noRoom(0, Full, 0)}, Moment{Elapsed: sec}, Step{Stop: Full, Target: 1, Hold: Forever}},

		"one quick retry after a wait of 0": {Call{Targets: one}, history{zero}, Moment{}, free(100 * ms)},
		"then past that second":             {Call{Targets: one}, history{zero, zero}, Moment{}, free(sec)},
		"a hint that doubles":               {Call{Targets: one}, history{secondary, secondary}, Moment{}, free(2 * time.Minute)},
	} {
		if c.now.Left == 0 {
			c.now.Left = Forever
		}
		if got := Next(&c.call, c.history, c.now); got != c.want {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, c.want)
		}
	}
}

func TestWhichAnswersHideThatARequestMayHaveRun(t *testing.T) {
	answers := []Outcome{
		{Fate: Answered},
		{Fate: NotRun, Answer: Rejected, Action: Retry},
		{Fate: Answered, Answer: Failed, Action: Retry},
		{Fate: Answered, Answer: Rejected},
		{Fate: Answered, Answer: Conflicted},
	}
	// A letter for each of the answers above: H if it hides.
	for name, c := range map[string]struct {
		call    Call
		earlier Fate
		want    string
	}{
		"after proof":            {Call{}, NotRun, "....."},
		"after a loss":           {Call{}, Lost, ".HHHH"},
		"after a server's error": {Call{}, Answered, ".H.HH"},
		"an idempotent write":    {Call{Effect: Idempotent}, Lost, ".H..H"},
		"a read":                 {Call{Effect: Read}, Lost, "....."},
		"the receipt of a write": {Call{Effect: Read, Before: Lost}, NotRun, ".HHHH"},
		"a forwarded write":      {Call{Before: Forwarded}, NotRun, ".HH.."},
	} {
		got := []byte(".....")
		for i, answer := range answers {
			if c.call.Hides([]Outcome{{Fate: c.earlier}, answer}, 1) {
				got[i] = 'H'
			}
		}
		if string(got) != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
