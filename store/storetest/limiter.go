package storetest

import (
	"crypto/rand"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/store"
)

// A LimiterHarness gives one case of [Limiter] its back end.
type LimiterHarness struct {
	// Store is the back end. It need not be empty: each case has its own namespace.
	Store store.Limiter
	// Replica is a second handle on the same data. Nil means Store.
	Replica store.Limiter
	// Advance moves a clock that otherwise stands still, and is also called with
	// negative steps. Nil means that the clock is real, and skips the cases about time.
	Advance func(time.Duration)

	_ [0]func()
}

// Limiter checks a back end against the contract of [store.Limiter], and of the
// optional features and interfaces that it has. It calls harness once
// for each case and algorithm.
func Limiter(t *testing.T, harness func(*testing.T) LimiterHarness) {
	for _, c := range []struct {
		rule string
		run  func(*limitCase)
	}{
		{"AdmitsTheCapacityAndThenRefuses", (*limitCase).capacity},
		{"ARefusalCostsNothing", (*limitCase).refusalIsFree},
		{"KeysAndNamespacesShareNothing", (*limitCase).separateKeys},
		{"ConcurrentCallersGetExactlyTheLimit", (*limitCase).concurrent},
		{"ConcurrentCallersUnderTheLimitAllPass", (*limitCase).concurrentUnderLimit},
		{"StateBelongsToALimitsValues", (*limitCase).changedLimit},
		{"SeveralLimitsAreAllOrNothing", (*limitCase).allOrNothing},
		{"TheResultDescribesTheTightestLimit", (*limitCase).tightest},
		{"ALimitCanCountRequests", (*limitCase).perRequest},
		{"PeekChargesNothing", (*limitCase).peek},
		{"ResetForgetsEveryLimitOfOneKey", (*limitCase).reset},
		{"ARefundStopsAtTheCapacity", (*limitCase).refund},
		{"AnExtraChargeCanGoIntoDebt", (*limitCase).debt},
		{"ARefundNeverLandsInALaterWindow", (*limitCase).lateRefund},
		{"RetryAfterAndResetAfterAreExact", (*limitCase).waits},
		{"AClockThatStepsBackGrantsNothing", (*limitCase).stepBack},
		{"ArithmeticHoldsAtTheExtremes", (*limitCase).extremes},
		{"ARefusalNamesALimitThatRefused", (*limitCase).namesRefuser},
		{"UsageCarriesOverAChangeOfCount", (*limitCase).carryOver},
		{"ReplicasWithTheOldAndNewCountAgree", (*limitCase).rollout},
		{"LimitsOfOnePeriodInOneSetStayApart", (*limitCase).neighbours},
		{"RetryAfterHoldsAcrossAChangeOfCount", (*limitCase).waitAfterChange},
		{"UsageDescribesEachLimitAndChargesNothing", (*limitCase).usage},
		{"AShareIsReportedOnceInEachWindow", (*limitCase).shares},
		{"ARaisedCountHasSharesOfItsOwn", (*limitCase).sharesAfterChange},
		{"ConcurrentCallersReportAShareOnce", (*limitCase).concurrentShares},
		{"AMonthFollowsTheCalendar", (*limitCase).month},
		{"AChangeOfZoneGrantsNothing", (*limitCase).changedZone},
		{"SeveralKeysAreAllOrNothing", (*limitCase).severalKeys},
		{"ARefusedKeyTakesNothingFromItsNeighbour", (*limitCase).greedyKey},
		{"OnlyTheKeyThatRefusedIsLockedOut", (*limitCase).lockoutAmongKeys},
		{"ALockoutDoublesToItsLongestAndDecays", (*limitCase).lockout},
		{"OnlyItsOwnRefusalStartsALockout", (*limitCase).lockoutCause},
		{"ABlockRefusesUntilItEnds", (*limitCase).block},
		{"ResetAndAZeroBlockLiftALock", (*limitCase).lift},
	} {
		for _, algorithm := range []store.Algorithm{store.TokenBucket, store.FixedWindow, store.SlidingWindow, store.SlidingLog} {
			t.Run(c.rule+"/"+algorithm.String(), func(t *testing.T) {
				lc := &limitCase{LimiterHarness: harness(t), t: t, algorithm: algorithm, name: rand.Text(), key: "key"}
				if lc.Replica == nil {
					lc.Replica = lc.Store
				}
				lc.has = lc.Store.LimitFeatures()
				lc.need(slices.Contains(lc.has.Algorithms, algorithm), "this algorithm")
				c.run(lc)
			})
		}
	}
}

// Nothing measurable passes of a decade while a case runs on a real clock.
const decade = 3650 * 24 * time.Hour

type limitCase struct {
	LimiterHarness
	t         *testing.T
	has       store.LimitFeatures
	algorithm store.Algorithm
	name, key string
}

func (c *limitCase) need(has bool, what string) {
	c.t.Helper()
	if !has {
		c.t.Skipf("the back end or its harness lacks %s", what)
	}
}

func (c *limitCase) limit(count int64, period time.Duration) store.Limit {
	return store.Limit{Algorithm: c.algorithm, Count: count, Period: period}
}

func (c *limitCase) set(limits ...store.Limit) *store.LimitSet {
	c.t.Helper()
	c.need(len(limits) == 1 || c.has.SeveralLimits, "several limits")
	set, err := store.NewLimitSet(c.name, limits...)
	if err != nil {
		c.t.Fatal(err)
	}
	return set
}

// take asks the two handles in turn.
func (c *limitCase) take(set *store.LimitSet, cost int64, peek bool) store.TakeResult {
	c.t.Helper()
	c.Store, c.Replica = c.Replica, c.Store
	res, err := c.Store.Take(c.t.Context(), store.TakeRequest{Limits: set, Key: c.key, Cost: cost, Peek: peek})
	if err != nil {
		c.t.Fatalf("Take with cost %d: %v", cost, err)
	}
	if res.Allowed != (res.RetryAfter == 0) || res.RetryAfter < 0 || res.ResetAfter < 0 || res.Remaining < 0 {
		c.t.Fatalf("Take with cost %d = %+v; want no negative field, and a RetryAfter only with a refusal", cost, res)
	}
	return res
}

func (c *limitCase) allow(set *store.LimitSet, cost, remaining int64) store.TakeResult {
	c.t.Helper()
	res := c.take(set, cost, false)
	if !res.Allowed || res.Remaining != remaining {
		c.t.Fatalf("Take of %.40q with cost %d = %+v; want it allowed with %d remaining", c.key, cost, res, remaining)
	}
	return res
}

func (c *limitCase) refuse(set *store.LimitSet, cost int64) store.TakeResult {
	c.t.Helper()
	res := c.take(set, cost, false)
	if res.Allowed {
		c.t.Fatalf("Take of %.40q with cost %d = %+v; want it refused", c.key, cost, res)
	}
	return res
}

func (c *limitCase) settle(set *store.LimitSet, charge store.TakeResult, change int64) {
	c.t.Helper()
	c.need(c.has.Settle, "Settle")
	if err := c.Store.Settle(c.t.Context(), store.SettleRequest{Limits: set, Key: c.key, Cost: change, UnixMicro: charge.UnixMicro}); err != nil {
		c.t.Fatalf("Settle by %d: %v", change, err)
	}
}

// toEdge moves the clock to the start of a window.
func (c *limitCase) toEdge(period time.Duration) {
	c.t.Helper()
	now := c.now().UnixMicro()
	c.Advance(period - time.Duration(now%period.Microseconds())*time.Microsecond)
}

// now reads a clock that the case is going to move.
func (c *limitCase) now() time.Time {
	c.t.Helper()
	c.need(c.Advance != nil, "a clock that moves on demand")
	clock := *c
	clock.key = rand.Text()
	return time.UnixMicro(clock.take(c.set(c.limit(1, time.Second)), 1, false).UnixMicro)
}

// extra returns the back end as one of its optional interfaces, or skips the case.
func extra[T any](c *limitCase) T {
	c.t.Helper()
	v, ok := c.Store.(T)
	c.need(ok, reflect.TypeFor[T]().String())
	return v
}

// drain makes n requests over both handles in turn, and returns how many passed.
func (c *limitCase) drain(set *store.LimitSet, n int) (admitted int) {
	c.t.Helper()
	for range n {
		if c.take(set, 1, false).Allowed {
			admitted++
		}
	}
	return admitted
}
