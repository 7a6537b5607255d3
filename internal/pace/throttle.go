package pace

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// A throttle finds what a server will take from its refusals alone.
//
// It spaces requests evenly. A refusal cuts the rate, and a run of served requests wins
// the cut back, so about one request in a run is refused. Past its run the rate grows ever
// faster. An episode is some refusals in a row. A limiter is as empty at the end of one as
// at the end of the last, so what it accepted in between, over the time, is its rate, and
// no cut goes much below that.
//
// A server with a fixed number of workers refuses only when more are in flight than it
// usually serves. While the refusals fit that, a cap on requests in flight replaces the
// rate, since it keeps the workers busy however long each request takes.
//
// A nil throttle holds nothing back.
type throttle struct {
	rate       float64 // a second; zero until the first refusal
	cap, top   float64 // zero while the rate rules; top is what the cap began as
	served     float64 // since the latest refusal
	last       flight
	flying     []*flight
	episode    episode
	before     float64 // the rate that the episode before it showed
	length     float64 // of recent episodes
	reach      float64 // about the most that was accepted before any of them
	episodes   int
	background background

	servedLevels  [64]int
	refusedLevels [4]int
	answers       int
}

// A flight is one request's going.
type flight struct {
	number int
	at     time.Time
	level  int // requests in flight when it went, it included, less those since refused
}

// An episode takes in the requests that had gone when its first refusal came, and
// further refusals in a row.
type episode struct {
	since, until flight // the last of the episode before, and of this one
	refusals     int
	rate         float64
}

func (e *episode) accepted() int { return max(e.until.number-e.since.number-e.refusals, 1) }

const (
	cut = 0.08
	run = 24.0
	// A rate below this must be shown by several episodes, since one may be an outage.
	assumedRate = 12
)

// readyAt returns when the next request may go.
func (th *throttle) readyAt() time.Time {
	switch {
	case th == nil:
		return time.Time{}
	case th.cap > 0 && float64(len(th.flying)+1) > th.cap:
		return th.last.at.Add(stateTTL)
	case th.cap > 0 || th.rate == 0:
		return time.Time{}
	}
	return th.last.at.Add(time.Duration(min(float64(time.Second)/th.rate, float64(stateTTL))))
}

func (th *throttle) take(f *flight, now time.Time) {
	if th == nil {
		return
	}
	*f = flight{th.last.number + 1, now, len(th.flying) + 1}
	if th.last, th.flying = *f, append(th.flying, f); f.number == 1 {
		th.episode.until.at = now
	}
}

// idle leaves out of the reckoning a time in which there was nothing to send.
func (th *throttle) idle(d time.Duration) {
	if th != nil {
		th.episode.until.at = th.episode.until.at.Add(d)
	}
}

// land takes in how f ended.
func (th *throttle) land(f *flight, kind Kind, now time.Time) {
	if th == nil {
		return
	}
	i := slices.Index(th.flying, f)
	if th.flying = slices.Delete(th.flying, i, i+1); kind == Served {
		th.serve(f)
	} else if kind == Refused {
		for _, later := range th.flying[i:] {
			later.level--
		}
		th.refuse(f, now)
	}
}

func (th *throttle) serve(f *flight) {
	th.servedLevels[th.answers%len(th.servedLevels)] = f.level
	th.answers, th.served = th.answers+1, th.served+1
	length := run / (1 + th.background.tolerance)
	if th.cap > 0 {
		th.cap = min(th.cap+max(th.served/length, 1)/length, math.MaxInt32)
		return
	}
	// Long episodes are won back slowly, until more has been served than came before the last.
	slow, accepted := length*max(th.usualLength(), 1), max(float64(th.episode.accepted()), th.reach)
	horizon := max(min(accepted, 10*length), min(length, 2*accepted+2))
	if th.episodes == 1 { // it may have been an outage
		horizon = min(horizon, 2*length)
	}
	past := max(th.served/horizon-1, 0)
	th.rate = min(th.rate*(1+min(cut/slow+0.25*past*past/horizon, 0.1)), 1e9)
}

// usualLength returns the refusals in recent episodes, the latest included.
func (th *throttle) usualLength() float64 {
	return th.length + (min(float64(th.episode.refusals), 12)-th.length)/2
}

func (th *throttle) refuse(f *flight, now time.Time) {
	e := &th.episode
	if th.episodes == 0 || f.number > e.until.number+1 && f.at.After(e.until.at) {
		if th.episodes > 1 { // the first shows the limiter's burst, and not its rate
			th.before, th.length = max(e.rate, min(th.before, assumedRate)/3), th.usualLength()
			th.reach = 0.85 * min(max(th.reach, float64(e.accepted())), 5*run)
			th.background.note(e)
		}
		if th.episodes == 1 && e.accepted() > run { // that was no outage from the start
			th.before = min(th.before, 2*e.rate)
		}
		*e = episode{since: e.until, until: th.last}
		th.refusedLevels[th.episodes%len(th.refusedLevels)] = f.level
		th.episodes++
	}
	if e.refusals++; f.number > e.until.number {
		e.until = *f
	}
	e.rate = float64(e.accepted()) / max(cmp.Or(e.until.at.Sub(e.since.at), now.Sub(e.since.at)), time.Millisecond).Seconds()
	shown := max(e.rate, th.before)
	if th.served = 0; th.rate == 0 || th.cap > 0 {
		th.rate = shown
	}
	if e.refusals < 3 {
		th.rate = min(th.rate, max(min(th.rate, 1.5*shown)*(1-cut/float64(e.refusals)), 0.95*shown))
	} else {
		th.rate = min(th.rate, max(th.rate*max(1-cut*float64(e.refusals-2), 0.5), shown))
	}
	th.fitCap(f, now)
}

// fitCap starts, corrects or ends the cap, after f was refused.
func (th *throttle) fitCap(f *flight, now time.Time) {
	if th.cap > 0 {
		ahead := 0 // one that went just after it may have arrived first
		for _, other := range th.flying {
			if other.at.Sub(f.at) <= now.Sub(f.at)/2 {
				ahead++
			}
		}
		if th.cap = min(th.cap, float64(max(f.level-1, ahead))); th.cap < 0.75*th.top {
			th.cap, th.refusedLevels = 0, [len(th.refusedLevels)]int{}
		}
		return
	}
	least, above := slices.Min(th.refusedLevels[:]), 0
	for _, served := range th.servedLevels {
		if served >= least {
			above++
		}
	}
	if least > 1 && th.answers >= 16 && above*4 <= min(th.answers, len(th.servedLevels)) {
		th.cap, th.top = float64(least-1), float64(least-1)
	}
}

// background tells refusals that come at any rate from those of a limit, which end once
// the rate is under it. Without that, the rate would fall for ever.
type background struct {
	tolerance float64 // shortens the run

	// A stretch of episodes.
	episodes, accepted int
	took               time.Duration

	low         float64 // the rate of the stretch that last fell or rose
	falls, calm int
}

func (b *background) note(e *episode) {
	const stretch = 6
	if b.episodes, b.accepted, b.took = b.episodes+1, b.accepted+e.accepted(), b.took+e.until.at.Sub(e.since.at); b.episodes < stretch {
		return
	}
	rate := float64(b.accepted) / b.took.Seconds()
	switch b.calm, b.tolerance = b.calm+1, b.tolerance*0.95; {
	case rate < 0.85*b.low:
		if b.low, b.calm, b.falls = rate, 0, b.falls+1; b.falls >= 4 || b.falls == 2 && b.tolerance > 1 {
			b.tolerance = max(b.tolerance, 3*run*stretch/float64(b.accepted+1))
		}
	case rate > 1.3*b.low || b.calm > 5:
		b.low, b.calm, b.falls = rate, 0, 0
	}
	b.episodes, b.accepted, b.took = 0, 0, 0
}
