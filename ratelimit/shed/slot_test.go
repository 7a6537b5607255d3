package shed_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ratelimit/shed"
)

// uploads is work that waits for its client in so many parts, and then does then.
func uploads(parts int, each time.Duration, then func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		for range parts {
			shed.SlotFrom(ctx).Pause()
			time.Sleep(each)
			shed.SlotFrom(ctx).Resume()
		}
		return then(ctx)
	}
}

func fails(context.Context) error { return errors.New("the body did not arrive") }

// inBursts is the gap of n requests at once, every period.
func inBursts(n int, period time.Duration) func() time.Duration {
	sent := 0
	return func() time.Duration {
		if sent++; sent%n == 0 {
			return period
		}
		return time.Microsecond
	}
}

func TestSlowClientsAreNotOverload(t *testing.T) {
	for _, latency := range []time.Duration{2 * ms, 100 * ms} {
		for name, slow := range map[string]*flow{
			"60 stall":         {gap: inBursts(60, 10*time.Second), work: uploads(1, 7*time.Second, fails)},
			"300 stall":        {gap: inBursts(300, 10*time.Second), work: uploads(1, 7*time.Second, fails)},
			"60 trickle":       {gap: inBursts(60, 10*time.Second), work: uploads(140, 50*ms, takes(latency))},
			"ever more stall":  {gap: every(10 * ms), work: uploads(1, 3*time.Second, fails)},
			"most far slower":  {gap: every(2 * ms), work: uploads(1, 2*time.Second, takes(latency))},
			"all a bit slower": {gap: every(3 * ms), work: uploads(1, 150*ms, takes(latency))},
		} {
			synctest.Test(t, func(t *testing.T) {
				s := newShedder(t, shed.Config{})
				runFlows(s, 0, 10*time.Second, &flow{gap: every(5 * ms), work: takes(latency)})
				lowest := s.Stats().Limit
				others := &flow{gap: every(5 * ms), work: takes(latency), tenant: func() string {
					lowest = min(lowest, s.Stats().Limit)
					return ""
				}}
				slow := &flow{gap: slow.gap, work: slow.work}
				runFlows(s, 0, 9*time.Second, others, slow)
				if others.share() < 1 || lowest < 50 {
					t.Errorf("%s beside requests of %v: served %d of %d others and the limit fell to %d, want all and at least 50",
						name, latency, len(others.served), others.sent, lowest)
				}
				wantIdle(t, s)
			})
		}
	}
}

func TestOverloadIsStillShedBesideSlowClients(t *testing.T) {
	for name, tc := range map[string]struct {
		upload, stallEvery, p99 time.Duration
	}{
		"some stall":           {0, 100 * ms, 200 * ms},
		"every upload is 50ms": {50 * ms, time.Hour, 270 * ms},
		"every upload is 1s":   {time.Second, time.Hour, 3100 * ms},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := &flow{gap: about(2*ms, 1), work: uploads(1, tc.upload, workers(4, 40*ms))}
			stalled := &flow{gap: every(tc.stallEvery), work: uploads(1, 5*time.Second, fails)}
			runFlows(newShedder(t, shed.Config{}), 15*time.Second, 15*time.Second, f, stalled)
			if len(f.served) < 1200 || f.p99() > tc.p99 {
				t.Errorf("%s: served %d with p99 %v, want 1,200 of a capacity of 1,500, within %v", name, len(f.served), f.p99(), tc.p99)
			}
		})
	}
}

func TestWorkThatWaitsForItsClientStillCountsTowardAHardLimit(t *testing.T) {
	for _, cfg := range []shed.Config{{Limit: 5}, {MaxLimit: 5}} {
		synctest.Test(t, func(t *testing.T) {
			f := &flow{gap: every(100 * ms), work: uploads(1, time.Minute, takes(0))}
			runFlows(newShedder(t, cfg), 0, 10*time.Second, f)
			if len(f.served) != 5 {
				t.Errorf("%+v: %d ran at once, want 5", cfg, len(f.served))
			}
		})
	}
}

func TestPauseReachesEveryShedderAround(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outer, inner := newShedder(t, shed.Config{}), newShedder(t, shed.Config{})
		_ = outer.Serve(t.Context(), shed.Request{}, func(ctx context.Context) error {
			return inner.Serve(ctx, shed.Request{}, func(ctx context.Context) error {
				held := func() int { return outer.Stats().InFlight + inner.Stats().InFlight }
				shed.SlotFrom(ctx).Pause()
				time.Sleep(time.Second)
				paused := held()
				if shed.SlotFrom(ctx).Resume(); paused != 0 || held() != 2 {
					t.Errorf("held %d slots while it waited and %d afterwards, want 0 and 2", paused, held())
				}
				return nil
			})
		})
	})
}
