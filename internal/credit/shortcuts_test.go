package credit_test

import (
	"testing"

	"github.com/weir/weir/internal/credit"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/internal/rig/quotatest"
)

// Each test here stages one mistake that lets a fleet admit too much, and which
// random runs seldom reach. The Lua is held equal to the store's side of them.

// A stage is one busy replica and the store, with a limit of 100 a second.
// Its times count from the start of a window, on both clocks unless skew is set.
type stage struct {
	t       *testing.T
	set     *quota.Set
	store   quota.Book
	account credit.Account
	skew    int64 // the store's clock is this far ahead
}

// newStage returns a stage, and the call in which its replica asks for 20 at now.
func newStage(t *testing.T, algorithm quota.Algorithm, now int64) (*stage, *credit.Call) {
	s := &stage{t: t, set: quotatest.Set(perSecond(algorithm, 100))}
	var demand credit.Demand
	for range 40 {
		demand.Add(epoch+now, s.set.LeaseLength(), 1)
	}
	s.account.Open(s.set, "a", demand)
	s.account.Decided(true, 100, 1)
	return s, s.account.Next(epoch + now)
}

// serve runs call in the store, and returns a function that delivers the reply.
func (s *stage) serve(call *credit.Call, now int64) func() {
	at := epoch + s.skew + now
	grant, standings := s.store.Lease(nil, s.set, at, call.Reports, call.ID, call.Want)
	return func() { s.account.Answered(call, at, grant, standings) }
}

func (s *stage) spend(now int64, tries, want int) {
	s.t.Helper()
	got := 0
	for range tries {
		if s.account.Spend(new(credit.Estimate), epoch+now, 1, false) {
			got++
		}
	}
	if got != want {
		s.t.Errorf("at %d µs, %d of %d passed on credit; want %d", now, got, tries, want)
	}
}

// drain takes all that the store will admit.
func (s *stage) drain(now, want int64) {
	s.t.Helper()
	if got, _ := s.store.Take(nil, s.set, epoch+now, 1, 1000); got != want {
		s.t.Errorf("at %d µs, the store admitted %d; want %d", now, got, want)
	}
}

func TestBucketDoesNotRefillOverHeldCredit(t *testing.T) {
	s, call := newStage(t, quota.TokenBucket, 0)
	s.serve(call, 0)()
	s.drain(240*ms, 80)
	s.spend(240*ms, 30, 20)
}

func TestLeaseCountsFromTheCallNotTheReply(t *testing.T) {
	s, call := newStage(t, quota.FixedWindow, 900*ms)
	s.serve(call, 990*ms)() // 10 ms were left of the window, and the call took 90 ms to arrive
	s.spend(991*ms, 1, 0)

	s, call = newStage(t, quota.FixedWindow, 900*ms)
	reply := s.serve(call, 900*ms)
	s.account.Next(epoch + 980*ms)
	reply()
	s.spend(990*ms, 1, 1)
	s.spend(1010*ms, 1, 0)
}

func TestRepeatedReportGivesBackOnce(t *testing.T) {
	s, call := newStage(t, quota.FixedWindow, 0)
	s.serve(call, 0)()
	s.spend(0, 5, 5)
	s.drain(0, 80)
	s.account.Stop()
	report := s.account.Next(epoch)
	s.serve(report, ms)
	s.serve(report, 2*ms)
	s.drain(3*ms, 15)
}

func TestLeaseEndsByTheReplicasOwnClock(t *testing.T) {
	for _, skew := range []int64{-5 * sec, 5 * sec} {
		s, call := newStage(t, quota.TokenBucket, 0)
		s.skew = skew
		s.serve(call, 0)()
		s.spend(249*ms, 1, 1)
		s.spend(250*ms-100, 1, 0) // a replica's clock may run slow
	}
}

func TestLeaseStopsAtItsWindowsEdge(t *testing.T) {
	for _, algorithm := range []quota.Algorithm{quota.FixedWindow, quota.SlidingWindow} {
		s, call := newStage(t, algorithm, 950*ms)
		s.serve(call, 950*ms)()
		s.spend(999*ms, 1, 1)
		s.spend(1000*ms, 1, 0)
	}
}

func TestUnusedCreditGoesBackToItsOwnWindow(t *testing.T) {
	for algorithm, admits := range map[quota.Algorithm][2]int64{quota.FixedWindow: {100, 0}, quota.SlidingWindow: {90, 10}} {
		s, call := newStage(t, algorithm, 950*ms)
		s.serve(call, 950*ms)()
		s.drain(1500*ms, admits[0])
		s.serve(s.account.Next(epoch+1500*ms), 1500*ms)
		s.drain(1500*ms, admits[1])
	}
}

func TestLateReplyIsIgnored(t *testing.T) {
	s, call := newStage(t, quota.FixedWindow, 0)
	reply := s.serve(call, 0)
	s.account.Failed(call, epoch+ms)
	report := s.account.Next(epoch + 110*ms)
	s.serve(report, 110*ms)
	s.drain(110*ms, 100)
	reply()
	s.spend(120*ms, 1, 0)
}

func TestNothingIsSpentAfterItsReport(t *testing.T) {
	s, call := newStage(t, quota.FixedWindow, 0)
	s.serve(call, 0)()
	s.spend(0, 5, 5)
	if s.account.Spend(new(credit.Estimate), epoch, 16, false) {
		t.Fatal("a cost of 16 passed on a credit of 15")
	}
	report := s.account.Next(epoch)
	report.Want = quota.Amount{}
	s.serve(report, ms)
	s.drain(ms, 95)
	s.spend(2*ms, 1, 0)
}
