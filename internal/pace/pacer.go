package pace

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/internal/waitq"
)

var errTooLate = errors.New("no room before the deadline")

// A hold is believed for so long before one request checks it. That doubles each time
// the server confirms it.
const (
	leastTrust = 90 * time.Second
	mostTrust  = 30 * time.Minute
)

// A pacer lets requests that share quotas go, in order, while there is room.
type pacer struct {
	key pacerKey

	mu       sync.Mutex
	quotas   []*quota
	outage   outage
	throttle *throttle // nil unless its requests are patient
	flying   usage
	answers  uint64

	// After a refusal nothing goes until blockedUntil, and the held then go evenly until spreadUntil.
	blockedUntil, spreadUntil, nextRelease time.Time

	checked time.Time // when a request last went or was answered
	trust   time.Duration

	queue waitq.Queue[*Turn]
	held  map[*waitq.Waiter[*Turn]]struct{} // queue's waiters, and for a moment those that have left it
	timer *time.Timer                       // set while any are held
}

func (p *pacer) busy() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.flying.requests > 0 || p.queue.Len() > 0 || time.Now().Before(p.blockedUntil)
}

// acquire lets t go when there is room, or returns why it cannot.
func (p *pacer) acquire(ctx context.Context, t *Turn, r Request) *Refusal {
	t.deadline, _ = ctx.Deadline()
	p.mu.Lock()
	now := time.Now()
	at, soonest := p.ready(t.need)
	p.queue.Max = r.MaxWaiters
	// A scout is no reason to refuse a request: nothing says yet that the quota is spent.
	cannotWait := !r.Wait || p.queue.Len() >= p.queue.Max
	if p.queue.Len() == 0 && !at.After(now) || cannotWait && !soonest.After(now) && p.onlyScouting(t.need, now) {
		if p.flying.requests == 0 {
			p.throttle.idle(now.Sub(later(at, p.checked)))
		}
		p.release(t, now)
		p.mu.Unlock()
		return nil
	}
	t.retryAfter = max(soonest.Sub(now), 0)
	if !r.Wait || p.tooLate(t, soonest) {
		defer p.mu.Unlock()
		return &Refusal{RetryAfter: t.retryAfter, Down: p.outage.down()}
	}
	w, err := p.queue.Push(0, t)
	if err != nil {
		p.mu.Unlock()
		return &Refusal{Full: true, RetryAfter: t.retryAfter}
	}
	p.held[w] = struct{}{}
	p.dispatch(now)
	p.mu.Unlock()

	err = w.Wait(ctx, &p.mu)

	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.held, w)
	if err == nil {
		return nil
	}
	p.dispatch(time.Now())
	if !errors.Is(err, errTooLate) {
		t.retryAfter = 0
	}
	return &Refusal{RetryAfter: t.retryAfter, Down: p.outage.down()}
}

// tooLate reports whether t should not wait, given the soonest that there can be room.
func (p *pacer) tooLate(t *Turn, soonest time.Time) bool {
	return !soonest.Before(t.deadline) && (!p.key.patient || !p.checkAt().Before(t.deadline))
}

// checkAt returns when a request may go whatever the server has said.
func (p *pacer) checkAt() time.Time { return p.checked.Add(p.trust) }

// ready returns when need may go if no answer comes first, and the soonest that
// any answer could let it, by the server's word.
func (p *pacer) ready(need usage) (at, soonest time.Time) {
	at, soonest = later(p.blockedUntil, p.nextRelease), p.blockedUntil
	for _, q := range p.quotas {
		at = later(at, q.readyAt(need, p.flying))
		soonest = later(soonest, q.dueAt(need, usage{}))
	}
	if check := p.checkAt(); soonest.After(check) {
		at = check
	}
	return later(at, p.calmAt()), soonest
}

// calmAt returns when a request may go by what the server has done, and not said.
func (p *pacer) calmAt() time.Time {
	return later(p.outage.probeAt, p.throttle.readyAt())
}

func (p *pacer) onlyScouting(need usage, now time.Time) bool {
	return !later(p.nextRelease, p.calmAt()).After(now) && !slices.ContainsFunc(p.quotas, func(q *quota) bool {
		return q.dueAt(need, p.flying).After(now) || q.overLimit(need, p.flying)
	})
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func (p *pacer) release(t *Turn, now time.Time) {
	_, soonest := p.ready(t.need)
	t.probe = soonest.After(now)
	for _, q := range p.quotas {
		t.early = q.take(t.need, p.flying, now) && !t.probe || t.early
	}
	p.outage.take(now)
	p.throttle.take(&t.flight, now)
	t.answers, t.blocked = p.answers, p.blockedUntil
	p.flying.add(t.need, 1)
	p.checked = now
}

// adopt returns a turn for a request that went under another pacer. Others like it may
// have been answered first, so its word counts only where it leaves less.
func (p *pacer) adopt(need usage) *Turn {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := &Turn{pacer: p, need: need}
	p.throttle.take(&t.flight, time.Now())
	p.flying.add(need, 1)
	return t
}

// dispatch lets go the held requests that have room, and sets the timer for the next.
func (p *pacer) dispatch(now time.Time) {
	if p.timer != nil {
		p.timer.Stop()
		p.timer = nil
	}
	for w := p.queue.Front(); w != nil; w = p.queue.Front() {
		if at, _ := p.ready(w.Value.need); at.After(now) {
			p.timer = time.AfterFunc(at.Sub(now), p.tick)
			return
		}
		p.release(w.Value, now)
		w.Wake(nil)
		if behind := p.queue.Len(); behind > 0 && now.Before(p.spreadUntil) {
			p.nextRelease = now.Add(p.spreadUntil.Sub(now) / time.Duration(behind+1))
		}
	}
}

func (p *pacer) tick() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dispatch(time.Now())
}

func (p *pacer) giveBack(t *Turn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flying.add(t.need, -1)
	p.throttle.land(&t.flight, Unknown, time.Now())
	for _, q := range p.quotas {
		q.scoutAt = time.Time{}
	}
	p.dispatch(time.Now())
}

func (p *pacer) done(t *Turn, r Result) (down bool) {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flying.add(t.need, -1)
	p.answers, p.checked = p.answers+1, now
	p.throttle.land(&t.flight, r.Kind, now)
	switch r.Kind {
	case Served:
		p.serve(t)
	case Refused:
		p.refuse(t, now, r.Wait)
	case Failed:
		p.outage.failed(now, r.Wait)
	case Cached, Unknown:
	}
	if r.Kind == Cached {
		p.quotas = slices.DeleteFunc(p.quotas, func(q *quota) bool { return q.number == 0 }) // the scout's
	} else {
		p.learn(r.Quotas, answer{turn: t, number: p.answers, at: now, refused: r.Kind == Refused, wait: r.Wait}, r.Kind == Served)
	}
	if r.Wait > 0 || len(p.quotas) > 0 {
		p.turnAway(now)
	}
	p.dispatch(now)
	return p.outage.down()
}

func (p *pacer) serve(t *Turn) {
	p.outage = outage{}
	if t.probe { // the hold was not true
		p.quotas, p.trust = nil, leastTrust
		p.blockedUntil, p.spreadUntil, p.nextRelease = time.Time{}, time.Time{}, time.Time{}
	}
}

func (p *pacer) refuse(t *Turn, now time.Time, wait time.Duration) {
	if t.probe {
		p.trust, p.blockedUntil = min(2*p.trust, mostTrust), time.Time{} // the newer word stands
	}
	if p.block(now, min(wait, stateTTL)); p.key.patient {
		p.outage.failed(now, 0)
	}
}

// turnAway ends the wait of those for whom room cannot come in time.
func (p *pacer) turnAway(now time.Time) {
	for w := range p.held {
		if _, soonest := p.ready(w.Value.need); p.tooLate(w.Value, soonest) {
			w.Value.retryAfter = soonest.Sub(now)
			w.Wake(errTooLate)
		}
	}
}

func (p *pacer) block(now time.Time, wait time.Duration) {
	if until := now.Add(wait); until.After(p.blockedUntil) {
		p.blockedUntil, p.spreadUntil = until, until.Add(min(wait/4, 2*time.Second))
	}
}

// learn updates the quotas from one answer. If that was an ordinary one, a quota
// that is due and that it did not mention no longer applies.
func (p *pacer) learn(said []Report, a answer, ordinary bool) {
	p.quotas = slices.DeleteFunc(p.quotas, func(q *quota) bool {
		if slices.ContainsFunc(said, func(s Report) bool { return s.Name == q.name }) {
			return false
		}
		q.remaining, q.scoutAt = max(q.remaining-q.units(a.turn.need), 0), time.Time{}
		return (ordinary || len(said) > 0) && !q.resetAt.After(a.at)
	})
	for _, s := range said {
		i := slices.IndexFunc(p.quotas, func(q *quota) bool { return q.name == s.Name })
		if i < 0 && len(p.quotas) < maxQuotas {
			i, p.quotas = len(p.quotas), append(p.quotas, newQuota(s.Name))
		}
		if i >= 0 {
			p.quotas[i].learn(s, a)
		}
	}
}
