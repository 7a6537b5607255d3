package circuit

import (
	"testing"
	"time"
)

// clocked returns a circuit, and a function that moves its clock.
func clocked(cfg Config) (*Circuit, func(time.Duration)) {
	now := time.Unix(1e9, 0)
	cfg.Now = func() time.Time { return now }
	return New(cfg), func(d time.Duration) { now = now.Add(d) }
}

func run(c *Circuit, outcomes ...Outcome) (last Change) {
	for _, o := range outcomes {
		last = c.Report(c.Admit().Ticket, o)
	}
	return last
}

func TestOpensCoolsDownAndCloses(t *testing.T) {
	c, sleep := clocked(Config{Failures: 3, CoolDown: 30 * time.Second})
	if run(c, Failure, Failure, Success, Failure, Neutral, Failure); c.State() != Closed {
		t.Fatal("opened without three failures in a row")
	}
	if got := run(c, Failure); got != (Change{Closed, Open}) {
		t.Fatalf("third failure: %v", got)
	}
	sleep(10 * time.Second)
	if a := c.Admit(); a.Allowed || a.RetryAfter != 20*time.Second || c.Wait() != a.RetryAfter {
		t.Fatalf("while open: %+v", a)
	}
	sleep(20 * time.Second)
	if got := run(c, Failure); got != (Change{HalfOpen, Open}) || c.Wait() != 30*time.Second {
		t.Fatalf("failed probe: %v, wait %v", got, c.Wait())
	}
	sleep(30 * time.Second)
	a := c.Admit()
	if !a.Ticket.Probe() || a.Change != (Change{Open, HalfOpen}) || c.Admit().Allowed {
		t.Fatalf("want exactly one probe, got %+v", a)
	}
	if got := c.Report(a.Ticket, Success); got != (Change{HalfOpen, Closed}) {
		t.Fatalf("good probe: %v", got)
	}
}

func TestRatioNeedsEnoughRecentCalls(t *testing.T) {
	c, sleep := clocked(Config{Ratio: 0.5, MinCalls: 4, Window: time.Minute, CoolDown: time.Second})
	run(c, Failure, Failure, Failure)
	sleep(time.Minute)
	if run(c, Success, Success, Failure); c.State() != Closed {
		t.Fatal("opened on old failures, or on too few calls")
	}
	if run(c, Failure); c.State() != Open {
		t.Fatal("closed at two failures in four")
	}
}

func TestLateResultsAreDropped(t *testing.T) {
	c, sleep := clocked(Config{Failures: 1, CoolDown: time.Second})
	first, second, third := c.Admit().Ticket, c.Admit().Ticket, c.Admit().Ticket
	c.Trip()
	c.Report(first, Success)
	sleep(time.Second)
	probe := c.Admit().Ticket
	if c.Report(second, Success); c.State() != HalfOpen {
		t.Fatalf("a late success moved it to %v", c.State())
	}
	c.Report(probe, Success)
	if c.Report(third, Failure); c.State() != Closed {
		t.Fatal("a late failure opened it")
	}
}

func TestProbesThatNeverAnswerLoseTheirPlace(t *testing.T) {
	c, sleep := clocked(Config{Failures: 1, CoolDown: time.Second, Probes: 2, ProbeTimeout: time.Minute})
	run(c, Failure)
	sleep(time.Second)
	hung, cancelled := c.Admit().Ticket, c.Admit().Ticket
	c.Report(cancelled, Neutral)
	if !c.Admit().Allowed || c.Admit().RetryAfter != time.Minute {
		t.Fatal("a neutral outcome should free exactly one place")
	}
	sleep(time.Minute)
	if a, b := c.Admit(), c.Admit(); !a.Allowed || !b.Allowed {
		t.Fatal("hung probes kept their places")
	}
	if c.Report(hung, Neutral); c.Admit().Allowed {
		t.Fatal("a probe that had lost its place freed another's")
	}
}
