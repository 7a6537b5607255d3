package storetest

import (
	"crypto/rand"
	"math"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/store"
)

// A SlotsHarness gives one case of [Slots] its back end.
type SlotsHarness struct {
	// Store is the back end. It need not be empty: each case has its own namespace.
	Store store.Slots
	// Replica is a second handle on the same data. Nil means Store.
	Replica store.Slots
	// Advance moves the back end's clock, and its expiry, forward. Nil means
	// that the clock is real, and the cases sleep for a few milliseconds.
	Advance func(time.Duration)

	_ [0]func()
}

// Slots checks a back end against the contract of [store.Slots]. It calls
// harness once for each case.
func Slots(t *testing.T, harness func(*testing.T) SlotsHarness) {
	for _, c := range []struct {
		rule string
		run  func(slotCase)
	}{
		{"AtMostMaxAreHeld", slotCase.atMostMax},
		{"ACapOfZeroRefuses", slotCase.zeroCap},
		{"EachCallBringsItsOwnCap", slotCase.changingCap},
		{"EveryStepIsSafeToRepeat", slotCase.repeats},
		{"KeysAndNamespacesShareNothing", slotCase.separateKeys},
		{"ASlotComesBackWhenItsLeaseEnds", slotCase.expiry},
		{"RenewalSetsTheLease", slotCase.renewal},
		{"RenewalNeverRevivesASlot", slotCase.noRevival},
		{"ConcurrentCallersGetExactlyMax", slotCase.concurrent},
	} {
		t.Run(c.rule, func(t *testing.T) {
			h := harness(t)
			if h.Replica == nil {
				h.Replica = h.Store
			}
			if h.Advance == nil {
				h.Advance = time.Sleep
			}
			c.run(slotCase{t: t, SlotsHarness: h, name: rand.Text(), key: "key"})
		})
	}
}

// A long lease never ends during a case, and a short one is always waited out,
// so that no case depends on the machine's speed.
const (
	longSlotLease  = time.Hour
	shortSlotLease = 20 * time.Millisecond
)

type slotCase struct {
	SlotsHarness
	t         *testing.T
	name, key string
}

func (c slotCase) request(holder string, limit int, lease time.Duration) store.SlotRequest {
	return store.SlotRequest{Name: c.name, Key: c.key, Holder: holder, Max: limit, Lease: lease}
}

func (c slotCase) acquire(holder string, limit int, lease time.Duration, held bool, inFlight int) {
	c.t.Helper()
	got, err := c.Store.AcquireSlot(c.t.Context(), c.request(holder, limit, lease))
	c.want("AcquireSlot", holder, got, err, held, inFlight)
}

func (c slotCase) renew(holder string, lease time.Duration, held bool, inFlight int) {
	c.t.Helper()
	got, err := c.Replica.RenewSlot(c.t.Context(), c.request(holder, 9, lease))
	c.want("RenewSlot", holder, got, err, held, inFlight)
}

func (c slotCase) release(holder string, inFlight int) {
	c.t.Helper()
	got, err := c.Replica.ReleaseSlot(c.t.Context(), c.request(holder, 0, 0))
	c.want("ReleaseSlot", holder, got, err, false, inFlight)
}

func (c slotCase) want(method, holder string, got store.SlotResult, err error, held bool, inFlight int) {
	c.t.Helper()
	if want := (store.SlotResult{Held: held, InFlight: inFlight}); err != nil || got.Held != want.Held || got.InFlight != want.InFlight {
		c.t.Fatalf("%s for %s under the key %.20q = %+v, %v; want %+v", method, holder, c.key, got, err, want)
	}
}

func (c slotCase) atMostMax() {
	c.acquire("a", 2, longSlotLease, true, 1)
	c.acquire("b", 2, longSlotLease, true, 2)
	c.acquire("c", 2, longSlotLease, false, 2)
	c.release("c", 2)
	c.release("a", 1)
	c.acquire("d", 2, longSlotLease, true, 2)
	c.acquire("a", 2, longSlotLease, false, 2)
}

func (c slotCase) zeroCap() { c.acquire("a", 0, longSlotLease, false, 0) }

func (c slotCase) changingCap() {
	c.acquire("a", 1, longSlotLease, true, 1)
	c.acquire("b", math.MaxInt32, longSlotLease, true, 2)
	c.acquire("c", 1, longSlotLease, false, 2)
	c.renew("a", longSlotLease, true, 2)
}

func (c slotCase) repeats() {
	c.acquire("a", 2, longSlotLease, true, 1)
	c.acquire("a", 2, longSlotLease, true, 1)
	c.acquire("b", 2, longSlotLease, true, 2)
	c.acquire("b", 2, longSlotLease, true, 2)
	c.release("a", 1)
	c.release("a", 1)
}

func (c slotCase) separateKeys() {
	long, base := strings.Repeat("k", 100_000), c.name
	for _, parts := range [][2]string{
		{"", ""}, {"a", "b"}, {"", "ab"}, {"ab", ""}, {"a:", "b"}, {"a", ":b"}, {"a", "B"},
		{"", "}{"}, {"", "\x00\xff\r\n"}, {"", long + "1"}, {"", long + "2"},
	} {
		c.name, c.key = base+parts[0], parts[1]
		c.acquire("a", 1, longSlotLease, true, 1)
		c.acquire("b", 1, longSlotLease, false, 1)
	}
}

func (c slotCase) expiry() {
	c.acquire("alive", 2, longSlotLease, true, 1)
	c.acquire("dead", 2, shortSlotLease, true, 2)
	c.Advance(2 * shortSlotLease)
	c.acquire("next", 2, longSlotLease, true, 2)
	c.release("dead", 2)
	c.renew("alive", longSlotLease, true, 2)
}

func (c slotCase) renewal() {
	c.acquire("a", 1, longSlotLease, true, 1)
	c.renew("a", shortSlotLease, true, 1)
	c.Advance(2 * shortSlotLease)
	c.acquire("b", 1, shortSlotLease, true, 1)

	// On a real clock the short lease may end before it is renewed. Then take it again.
	for range 100 {
		got, err := c.Replica.RenewSlot(c.t.Context(), c.request("b", 1, longSlotLease))
		if got.Held || err != nil {
			c.want("RenewSlot", "b", got, err, true, 1)
			c.Advance(2 * shortSlotLease)
			c.acquire("c", 1, longSlotLease, false, 1)
			return
		}
		c.acquire("b", 1, shortSlotLease, true, 1)
	}
	c.t.Fatal("RenewSlot never renewed a slot that was just taken")
}

func (c slotCase) noRevival() {
	c.renew("unknown", longSlotLease, false, 0)
	c.acquire("released", 1, longSlotLease, true, 1)
	c.release("released", 0)
	c.renew("released", longSlotLease, false, 0)
	c.acquire("alive", 2, longSlotLease, true, 1)
	c.acquire("expired", 2, shortSlotLease, true, 2)
	c.Advance(2 * shortSlotLease)
	c.renew("expired", longSlotLease, false, 1)
}

func (c slotCase) concurrent() {
	var held atomic.Int64
	var wg sync.WaitGroup
	for i := range 40 {
		wg.Go(func() {
			s := []store.Slots{c.Store, c.Replica}[i%2]
			got, err := s.AcquireSlot(c.t.Context(), c.request(strconv.Itoa(i), 5, longSlotLease))
			if err != nil {
				c.t.Errorf("AcquireSlot: %v", err)
			} else if got.Held {
				held.Add(1)
			}
		})
	}
	if wg.Wait(); held.Load() != 5 {
		c.t.Errorf("%d of 40 callers hold a slot under a cap of 5", held.Load())
	}
}
