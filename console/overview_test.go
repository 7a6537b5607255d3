package console_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/ratelimit/shed"
	"github.com/weir/weir/retryclient/breaker"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

type series struct {
	Total int64
	Steps []int64
}

type overview struct {
	Allowed, Refused, Degraded, Shed series
	Breakers                         []struct{ Name string } `json:"open_breakers"`
}

func (d *desk) overview() overview {
	return decode[struct{ Overview overview }](d.get("?format=json")).Overview
}

func TestOverviewChartsTheLastTenMinutesOfThisReplica(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, false).limit(nil, "2/day", false)
		d.call("192.0.2.7", 5)
		time.Sleep(35 * time.Second)
		d.call("192.0.2.7", 1000)

		o := d.overview()
		if o.Allowed.Total != 2 || o.Allowed.Steps[56] != 2 || o.Refused.Total != 1003 || o.Refused.Steps[56] != 3 || o.Refused.Steps[59] != 1000 {
			t.Errorf("got %+v, want 2 allowed and 3 refused three steps ago, and 1,000 refused now", o)
		}
		d.get("").want(200, "Allowed 2", "Refused 1,003", "this replica's alone", "192.0.2.7 api 2/day 1,003", "Healthy")

		time.Sleep(9*time.Minute + 30*time.Second)
		if o := d.overview(); o.Allowed.Total != 0 || o.Refused.Total != 1000 {
			t.Errorf("got %+v, want only the later refusals", o)
		}
		time.Sleep(30 * time.Second) // the next event takes the place of the 1,000
		d.call("192.0.2.7", 1)
		time.Sleep(10 * time.Second)
		if o := d.overview(); o.Refused.Total != 1 {
			t.Errorf("got %+v, want 1 refusal", o)
		}
	})
}

func TestNoDecisionIsLostAtTheEndOfAStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, false)
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				for range 50 {
					for range 200 {
						d.ObserveLimit(t.Context(), ratelimit.Event{Outcome: ratelimit.OutcomeAllowed})
					}
					time.Sleep(10 * time.Second)
				}
			})
		}
		wg.Wait()
		if got := d.overview().Allowed.Total; got != 8*50*200 {
			t.Errorf("counted %d of %d", got, 8*50*200)
		}
	})
}

func TestOnlyEnforcedDecisionsAndShedRequestsAreCounted(t *testing.T) {
	d, ctx := newDesk(t, false), t.Context()
	d.ObserveLimit(ctx, ratelimit.Event{Outcome: ratelimit.OutcomeRefused, Shadow: true})
	d.ObserveLimit(ctx, ratelimit.Event{Outcome: ratelimit.OutcomePeeked, Degraded: true})
	d.ObserveCap(ctx, ratelimit.CapEvent{Outcome: ratelimit.OutcomeReleased})
	d.ObserveCap(ctx, ratelimit.CapEvent{Outcome: ratelimit.OutcomeRefused, Degraded: true})
	for _, outcome := range []shed.Outcome{shed.OutcomeAdmitted, shed.OutcomeQueueFull, shed.OutcomeTimedOut, shed.OutcomeAbandoned} {
		d.ObserveShed(ctx, shed.Event{Outcome: outcome})
	}
	d.get("").want(200, "Allowed 0", "Refused 1", "Degraded 1", "Shed 2")
}

type flakyStore struct {
	store.Limiter
	down atomic.Bool
}

func (s *flakyStore) Take(ctx context.Context, req store.TakeRequest) (store.TakeResult, error) {
	if s.down.Load() {
		return store.TakeResult{}, errors.New("connection refused")
	}
	return s.Limiter.Take(ctx, req)
}

func TestOverviewFollowsTheStoresHealth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := &flakyStore{Limiter: memstore.New(memstore.Config{})}
		d := newDesk(t, false).limit(st, "100/s", false)
		st.down.Store(true)
		d.call("a", 20)
		d.get("").want(200, "Failing", "Degraded 20", "Last error, in api", "connection refused")

		st.down.Store(false)
		for range 60 {
			time.Sleep(time.Second)
			d.call("a", 1)
		}
		d.get("").want(200, "Recovered")
		time.Sleep(10 * time.Minute)
		d.get("").want(200, "Healthy", "connection refused")

		d.ObserveIdempotency(t.Context(), idempotency.Event{Name: "payments", Kind: idempotency.KindStoreCall, StoreErr: errors.New("OOM")})
		d.ObserveIdempotency(t.Context(), idempotency.Event{Kind: idempotency.KindRecordsLost})
		d.get("").want(200, "Failing", "Last error, in payments", "Records lost")
	})
}

func TestOverviewListsABoundedNumberOfOpenBreakers(t *testing.T) {
	d, ctx := newDesk(t, false), t.Context()
	d.ObserveBreaker(ctx, breaker.Event{Name: "api.example.com", To: breaker.Open})
	d.get("").want(200, "api.example.com open")
	d.ObserveBreaker(ctx, breaker.Event{Name: "api.example.com", To: breaker.HalfOpen})
	d.get("").want(200, "api.example.com "+breaker.HalfOpen.String())
	d.ObserveBreaker(ctx, breaker.Event{Name: "api.example.com", To: breaker.Closed})
	d.get("").lacks("api.example.com")

	for i := range 1000 {
		d.ObserveBreaker(ctx, breaker.Event{Name: fmt.Sprint(i), To: breaker.Open})
	}
	if got := len(d.overview().Breakers); got != 200 {
		t.Errorf("it keeps %d breakers, want 200", got)
	}
}

func TestLivePagesRefreshUntilTheyArePaused(t *testing.T) {
	d := newDesk(t, false)
	for _, page := range []string{"?page=overview", "?page=refused"} {
		if s := d.get(page).want(http.StatusOK, "Pause"); !refreshes.MatchString(s.html) {
			t.Errorf("%s does not refresh", page)
		}
		d.get(page+"&paused").want(http.StatusOK, "Resume").lacks("http-equiv")
	}
	d.get("?page=key").lacks("http-equiv") // it would clear the form
}
