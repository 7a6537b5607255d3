package redisstore_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
)

const (
	roadTrip      = 5 * time.Millisecond
	roadByte      = 100 * time.Nanosecond
	roadPoolLimit = 20 // go-redis's default on two cores
)

// A road makes each round trip take roadTrip, and roadByte for each byte of text in it.
type road struct {
	trips, largest, open atomic.Int64
	t                    *testing.T
}

func storeDownARoad(t *testing.T) (*redisstore.Store, *road) {
	_, client := redistest.Virtual(t)
	r := &road{t: t}
	client.AddHook(r)
	t.Cleanup(func() { time.Sleep(time.Minute) }) // lets the last trips end
	return openLimitStore(t, client, redisstore.Config{}), r
}

func (r *road) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (r *road) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (r *road) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if _, script := cmds[0].(interface{ Val() any }); !script {
			return next(ctx, cmds)
		}
		if r.open.Add(1) > roadPoolLimit {
			r.t.Errorf("more than %d round trips at once", roadPoolLimit)
		}
		defer r.open.Add(-1)
		err, size := next(ctx, cmds), int64(0)
		for _, cmd := range cmds {
			size += textSize(cmd.Args()[2:]) + textSize(cmd.(interface{ Val() any }).Val())
		}
		r.trips.Add(1)
		for most := r.largest.Load(); size > most && !r.largest.CompareAndSwap(most, size); {
			most = r.largest.Load()
		}
		time.Sleep(roadTrip + time.Duration(size)*roadByte)
		return err
	}
}

func textSize(value any) (size int64) {
	switch v := value.(type) {
	case string:
		return int64(len(v))
	case []any:
		for _, item := range v {
			size += textSize(item)
		}
	}
	return size
}

func TestDecisionsSlotsAndRenewalsNeverQueueBehindLargeRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, r := storeDownARoad(t)
		ctx, large := t.Context(), strings.Repeat("x", 256<<10)
		l := outageLimiter(t, s, "api", ratelimit.OutageRefuse, 0, ratelimit.PerDay(1000))
		held, stored := namedClaim("held", 1), namedClaim("stored", 1)
		small := map[string]func() error{
			"a decision": func() error { exactly(t, l, "key", 1); return nil },
			"a slot": func() error {
				_, err := s.AcquireSlot(ctx, store.SlotRequest{Name: "api", Key: "key", Holder: "h", Max: 1, Lease: time.Hour})
				return err
			},
			"a renewal": func() error { _, err := s.RenewRecord(ctx, held); return err },
			"a claim":   func() error { _, err := s.ClaimRecord(ctx, held); return err },
		}
		for _, call := range small {
			_ = call() // loads its script
		}
		mustClaimRecord(t, s, stored, true)
		mustCompleteRecord(t, s, stored, large)

		var wg sync.WaitGroup
		for i := range 60 {
			wg.Go(func() {
				c := namedClaim(strconv.Itoa(i), 1)
				mustClaimRecord(t, s, c, true)
				mustCompleteRecord(t, s, c, large)
			})
			wg.Go(func() {
				if got := mustClaimRecord(t, s, namedClaim("stored", 2), false); got.Result != large {
					t.Errorf("a replay has %d bytes, want %d", len(got.Result), len(large))
				}
			})
		}
		time.Sleep(300 * time.Millisecond)
		for what, call := range small {
			start := time.Now()
			if err := call(); err != nil || time.Since(start) > 2*roadTrip {
				t.Errorf("%s gave %v after %v, want an answer after one round trip of %v", what, err, time.Since(start), roadTrip)
			}
		}
		start := time.Now()
		if wg.Wait(); time.Since(start) < 500*time.Millisecond || r.largest.Load() > 1100<<10 {
			t.Errorf("the large records went on for %v, in trips of up to %d bytes; want a long queue of about 1 MiB each", time.Since(start), r.largest.Load())
		}
	})
}

func TestSlotsAndRecordsThatArriveTogetherShareRoundTrips(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, r := storeDownARoad(t)
		var wg sync.WaitGroup
		for i := range 300 {
			slot, c := store.SlotRequest{Name: "api", Key: strconv.Itoa(i), Holder: "h", Max: 1, Lease: time.Hour}, namedClaim(strconv.Itoa(i), 1)
			wg.Go(func() {
				for _, step := range []func(context.Context, store.SlotRequest) (store.SlotResult, error){s.AcquireSlot, s.RenewSlot} {
					if res, err := step(t.Context(), slot); err != nil || !res.Held {
						t.Errorf("got %+v, %v; want the slot held", res, err)
					}
				}
				mustClaimRecord(t, s, c, true)
				if ok, err := s.RenewRecord(t.Context(), c); err != nil || !ok {
					t.Errorf("RenewRecord = %t, %v", ok, err)
				}
				mustCompleteRecord(t, s, c, "paid")
			})
		}
		if wg.Wait(); r.trips.Load() > 75 {
			t.Errorf("1,500 calls took %d round trips, want at most 75", r.trips.Load())
		}
	})
}

func TestPayingBackManyKeysHoldsUpNoDecision(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := storeDownARoad(t)
		limit := ratelimit.Limit{Count: 10, Period: 24 * time.Hour, Algorithm: ratelimit.FixedWindow}
		l := outageLimiter(t, s, "api", ratelimit.OutageRefuse, 0, limit)
		exactly(t, l, "first", 1)
		set, err := store.NewLimitSet("api", store.Limit{Count: limit.Count, Period: limit.Period, Algorithm: store.FixedWindow})
		for i := range 2000 {
			s.Owe(store.SettleRequest{Limits: set, Key: strconv.Itoa(i), Cost: 3, Requests: 3, UnixMicro: time.Now().UnixMicro()})
		}
		for i, end := 0, time.Now().Add(2*time.Second); time.Now().Before(end); i++ {
			start := time.Now()
			if d := exactly(t, l, strconv.Itoa(i), 1); d.Remaining != 6 || time.Since(start) > 2*roadTrip {
				t.Fatalf("key %d: got %v after %v; want its debt counted, in one round trip", i, d, time.Since(start))
			}
			time.Sleep(20 * time.Millisecond)
		}
		if err := errors.Join(err, s.Close()); err != nil {
			t.Error(err)
		}
	})
}
