package console

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/ratelimit/shed"
	"github.com/weir/weir/retryclient/breaker"
)

// ObserveLimit is a [ratelimit.Hook]. It counts decisions, and notes the store's failures.
func (c *Console) ObserveLimit(_ context.Context, e ratelimit.Event) {
	c.count(e.Outcome, e.Shadow, e.Degraded)
	if e.StoreErr != nil {
		c.noteFailure(e.Name, e.StoreErr)
	}
}

// ObserveCap is a [ratelimit.CapHook]. It counts decisions, and notes the store's failures.
func (c *Console) ObserveCap(_ context.Context, e ratelimit.CapEvent) {
	c.count(e.Outcome, e.Shadow, e.Degraded)
	if e.StoreErr != nil {
		c.noteFailure(e.Name, e.StoreErr)
	}
}

// ObserveRefusal is a [ratelimit.RefusalHook]. It keeps the most-refused keys in
// memory, and shows those that may be credentials masked.
func (c *Console) ObserveRefusal(_ context.Context, r ratelimit.Refusal) {
	c.refused.add(&r, c.tally.now())
}

// ObserveShed is a [shed.Hook]. It counts the requests that were turned away.
func (c *Console) ObserveShed(_ context.Context, e shed.Event) {
	if e.Outcome == shed.OutcomeQueueFull || e.Outcome == shed.OutcomeTimedOut {
		c.tally.add(shedded)
	}
}

// ObserveIdempotency is an [idempotency.Hook]. It notes the store's failures, and lost records.
func (c *Console) ObserveIdempotency(_ context.Context, e idempotency.Event) {
	if e.StoreErr != nil {
		c.noteFailure(e.Name, e.StoreErr)
	} else if e.Kind == idempotency.KindRecordsLost {
		c.trouble.mu.Lock()
		defer c.trouble.mu.Unlock()
		c.trouble.recordsLostAt = time.Now()
	}
}

// ObserveBreaker is a [breaker.Hook]. It keeps up to 200 breakers that are not closed.
func (c *Console) ObserveBreaker(_ context.Context, e breaker.Event) {
	t := &c.trouble
	t.mu.Lock()
	defer t.mu.Unlock()
	id := breakerID{strings.Clone(e.Name), e.IsProvider}
	b, known := t.breakers[id]
	switch {
	case e.To == breaker.Closed:
		delete(t.breakers, id)
	case known:
		b.State = e.To.String()
		t.breakers[id] = b
	case len(t.breakers) < maxBreakers:
		t.breakers[id] = openBreaker{Name: id.name, Provider: e.IsProvider, State: e.To.String(), Since: time.Now()}
	}
}

func (c *Console) count(outcome ratelimit.Outcome, shadow, guessed bool) {
	switch {
	case shadow:
		return
	case outcome == ratelimit.OutcomeAllowed:
		c.tally.add(allowed)
	case outcome == ratelimit.OutcomeRefused:
		c.tally.add(refused)
	default:
		return
	}
	if guessed {
		c.tally.add(degraded)
	}
}

func (c *Console) noteFailure(name string, err error) {
	c.tally.add(storeFailed)
	t := &c.trouble
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failedIn, t.failure, t.failedAt = name, err, time.Now()
}

const maxBreakers = 200

// trouble is the latest that has gone wrong.
type trouble struct {
	mu            sync.Mutex
	failedIn      string
	failure       error
	failedAt      time.Time
	recordsLostAt time.Time
	breakers      map[breakerID]openBreaker
}

type breakerID struct {
	name     string
	provider bool
}
