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

// A pacer lets requests that share quotas go, in order, while there is room.
type pacer struct {
	mu      sync.Mutex
	quotas  []*quota
	flying  usage
	answers uint64

	// After a refusal nothing goes until blockedUntil, and the held then go evenly until spreadUntil.
	blockedUntil, spreadUntil, nextRelease time.Time

	queue waitq.Queue[*Turn]
	held  map[*waitq.Waiter[*Turn]]struct{} // queue's waiters, and for a moment those that have left it
	timer *time.Timer                       // set while any are held
}

// A Turn is leave for one request to go. It ends with Done or GiveBack, and its methods
// accept nil, for no pacing.
type Turn struct {
	pacer    *pacer
	need     usage
	deadline time.Time

	// Guarded by pacer.mu.
	answers    uint64 // the pacer's, when it went
	early      bool   // it went before a spent quota's reset
	retryAfter time.Duration
}

func (p *pacer) busy() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.flying.requests > 0 || p.queue.Len() > 0 || time.Now().Before(p.blockedUntil)
}

// acquire returns a turn when there is room. If wait is set, ctx has a deadline.
func (p *pacer) acquire(ctx context.Context, cost int64, wait bool) (*Turn, *Refusal) {
	t := &Turn{pacer: p, need: usage{1, min(cost, maxCost)}}
	t.deadline, _ = ctx.Deadline()
	p.mu.Lock()
	now := time.Now()
	at, soonest := p.ready(t.need)
	// A scout is no reason to refuse a request: nothing says yet that the quota is spent.
	cannotWait := !wait || p.queue.Len() >= p.queue.Max
	if p.queue.Len() == 0 && !at.After(now) || cannotWait && !soonest.After(now) && p.onlyScouting(t.need, now) {
		p.release(t, now)
		p.mu.Unlock()
		return t, nil
	}
	t.retryAfter = max(soonest.Sub(now), 0)
	if !wait || !soonest.Before(t.deadline) {
		p.mu.Unlock()
		return nil, &Refusal{RetryAfter: t.retryAfter}
	}
	w, err := p.queue.Push(0, t)
	if err != nil {
		p.mu.Unlock()
		return nil, &Refusal{Full: true, RetryAfter: t.retryAfter}
	}
	p.held[w] = struct{}{}
	p.dispatch(now)
	p.mu.Unlock()

	err = w.Wait(ctx, &p.mu)

	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.held, w)
	if err == nil {
		return t, nil
	}
	p.dispatch(time.Now())
	if !errors.Is(err, errTooLate) {
		t.retryAfter = 0
	}
	return nil, &Refusal{RetryAfter: t.retryAfter}
}

// ready returns when need may go if no answer comes first, and the soonest that
// any answer could let it.
func (p *pacer) ready(need usage) (at, soonest time.Time) {
	at, soonest = later(p.blockedUntil, p.nextRelease), p.blockedUntil
	for _, q := range p.quotas {
		at = later(at, q.readyAt(need, p.flying))
		soonest = later(soonest, q.dueAt(need, usage{}))
	}
	return at, soonest
}

func (p *pacer) onlyScouting(need usage, now time.Time) bool {
	return !p.nextRelease.After(now) && !slices.ContainsFunc(p.quotas, func(q *quota) bool {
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
	for _, q := range p.quotas {
		t.early = q.take(t.need, p.flying, now) || t.early
	}
	t.answers = p.answers
	p.flying.add(t.need, 1)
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

// Overtaken reports whether a refusal has blocked the pacer since t was given.
func (t *Turn) Overtaken() bool {
	if t == nil {
		return false
	}
	t.pacer.mu.Lock()
	defer t.pacer.mu.Unlock()
	return time.Now().Before(t.pacer.blockedUntil)
}

// GiveBack ends a turn whose request was not sent.
func (t *Turn) GiveBack() {
	if t == nil {
		return
	}
	p := t.pacer
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flying.add(t.need, -1)
	for _, q := range p.quotas {
		q.scoutAt = time.Time{}
	}
	p.dispatch(time.Now())
}

// Done ends a turn whose request was sent.
func (t *Turn) Done(r Result) {
	if t == nil {
		return
	}
	now := time.Now()
	a := answer{turn: t, at: now, refused: r.Kind == Refused, wait: r.Wait}
	p := t.pacer
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flying.add(t.need, -1)
	p.answers++
	a.number = p.answers
	if a.refused {
		p.block(now, min(a.wait, stateTTL))
	}
	p.learn(r.Quotas, a, r.Kind == Served)
	for w := range p.held {
		if _, soonest := p.ready(w.Value.need); !soonest.Before(w.Value.deadline) {
			w.Value.retryAfter = soonest.Sub(now)
			w.Wake(errTooLate)
		}
	}
	p.dispatch(now)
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
