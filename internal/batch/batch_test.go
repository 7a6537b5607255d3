package batch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/store"
)

const (
	ms      = time.Millisecond
	timeout = 200 * ms
)

// A job's trip takes as long as the slowest in its batch, and then fails with fail.
type job struct {
	Call
	takes time.Duration
	fail  error
}

type server struct {
	mu    sync.Mutex
	sizes []int
}

func (s *server) send(jobs []*job) Trip {
	s.mu.Lock()
	s.sizes = append(s.sizes, len(jobs))
	s.mu.Unlock()
	var takes time.Duration
	for _, j := range jobs {
		takes = max(takes, j.takes)
	}
	time.Sleep(takes)
	for _, j := range jobs {
		j.Err = j.fail
	}
	return Trip{Answered: jobs[0].fail == nil}
}

func (s *server) trips() []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.sizes)
}

func newLane(shard *Shard, senders, maxJobs int) (*Lane[*job], *server) {
	s := new(server)
	return NewLane(shard, Config[*job]{Send: s.send, Senders: senders, MaxJobs: maxJobs, MaxWeight: 100}), s
}

// bubble runs test in virtual time, and then lets every sender end.
func bubble(t *testing.T, test func(t *testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		test(t)
		time.Sleep(time.Minute)
	})
}

func timed(ctx context.Context, l *Lane[*job], j *job, timeout time.Duration) (time.Duration, error) {
	start := time.Now()
	err := l.Do(ctx, j, timeout)
	return time.Since(start), err
}

func TestALoneCallGoesAtOnceAndThoseBehindItGoTogether(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l, s := newLane(NewShard(nil), 1, 4)
		if took, err := timed(t.Context(), l, &job{takes: ms}, timeout); took != ms || err != nil {
			t.Errorf("a lone call took %v, %v; want its round trip of 1ms", took, err)
		}
		l.Post(&job{takes: ms})
		synctest.Wait()
		for _, weight := range []int{0, 0, 0, 0, 0, 60, 60, 500} {
			l.Post(&job{Call: Call{Weight: weight}})
		}
		time.Sleep(time.Second)
		if got, want := s.trips(), []int{1, 1, 4, 2, 1, 1}; !slices.Equal(got, want) {
			t.Errorf("got batches of %v, want %v", got, want)
		}
	})
}

func TestSilenceCostsExactlyTheTimeout(t *testing.T) {
	for _, timeout := range []time.Duration{ms, 33 * ms, time.Second} {
		bubble(t, func(t *testing.T) {
			l, _ := newLane(NewShard(nil), 8, 256)
			var wg sync.WaitGroup
			for range 100 {
				time.Sleep(7 * ms)
				wg.Go(func() {
					took, err := timed(t.Context(), l, &job{takes: 5 * time.Second}, timeout)
					if took != timeout || !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, store.ErrBusy) {
						t.Errorf("got %v after %v, want a timeout after %v", err, took, timeout)
					}
				})
			}
			wg.Wait()
		})
	}
}

func TestTimeInTheQueueIsNoTimeoutWhileTheShardAnswers(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l, _ := newLane(NewShard(nil), 1, 1)
		backlog := func(n int) {
			for range n {
				l.Post(&job{takes: timeout / 2})
			}
		}
		backlog(10)
		if took, err := timed(t.Context(), l, &job{}, timeout); took != 5*timeout || err != nil {
			t.Errorf("got %v after %v, want an answer after %v", err, took, 5*timeout)
		}
		backlog(50)
		took, err := timed(t.Context(), l, &job{}, timeout)
		if took != 10*timeout || !errors.Is(err, store.ErrBusy) || !errors.Is(err, store.ErrNotApplied) {
			t.Errorf("got %v after %v, want ErrBusy and ErrNotApplied after %v", err, took, 10*timeout)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := l.Do(ctx, &job{}, 0); !errors.Is(err, store.ErrBusy) || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("at the caller's own deadline got %v, want that and ErrBusy", err)
		}
	})
}

func TestALateCallIsBusyOnlyIfLaterOnesWereAnswered(t *testing.T) {
	for others, busy := range map[time.Duration]bool{ms: true, 3 * timeout: false} {
		bubble(t, func(t *testing.T) {
			shard := NewShard(nil)
			l, _ := newLane(shard, 1, 1)
			other, _ := newLane(shard, 8, 1)
			go func() {
				for range 50 {
					other.Post(&job{takes: others})
					time.Sleep(timeout / 2)
				}
			}()
			time.Sleep(10*timeout + ms)
			took, err := timed(t.Context(), l, &job{takes: 3 * timeout}, timeout)
			if took != 2*timeout || err == nil || errors.Is(err, store.ErrBusy) != busy || errors.Is(err, store.ErrNotApplied) {
				t.Errorf("beside calls of %v got %v after %v; want ErrBusy to be %v after %v", others, err, took, busy, 2*timeout)
			}
		})
	}
}

// A database whose disk stalls in a checkpoint finishes no trip, and answers every probe.
func TestAServerThatAnswersProbesIsNeverSilent(t *testing.T) {
	for _, usual := range []time.Duration{ms, 40 * ms, 90 * ms} {
		for _, stall := range []time.Duration{250 * ms, 350 * ms, 900 * ms, 3 * time.Second} {
			bubble(t, func(t *testing.T) {
				l, _ := newLane(NewShard(func(answered func()) { time.Sleep(ms); answered() }), 1, 4)
				for range 5 {
					if err := l.Do(t.Context(), &job{takes: usual}, timeout); err != nil {
						t.Fatal(err)
					}
				}
				var calls sync.WaitGroup
				for _, takes := range []time.Duration{stall, usual, usual} {
					calls.Go(func() {
						if took, err := timed(t.Context(), l, &job{takes: takes}, timeout); err != nil && !errors.Is(err, store.ErrBusy) {
							t.Errorf("trips of %v, then a stall of %v: after %v, got %v; want an answer or ErrBusy", usual, stall, took, err)
						}
					})
					time.Sleep(20 * ms)
				}
				calls.Wait()
			})
		}
	}
}

func TestAPauseOfThisProcessIsNotSilence(t *testing.T) {
	bubble(t, func(t *testing.T) {
		shard := NewShard(nil)
		l, _ := newLane(shard, 1, 1)
		time.AfterFunc(ms, func() { // as in a pause, the timer comes a second late
			shard.mu.Lock()
			defer shard.mu.Unlock()
			shard.timer.Reset(time.Second)
		})
		if err := l.Do(t.Context(), &job{takes: time.Second + 50*ms}, timeout); err != nil {
			t.Errorf("got %v, want the answer that came 50ms after the pause", err)
		}
	})
}

func TestBulkHoldsUpNoOtherLane(t *testing.T) {
	bubble(t, func(t *testing.T) {
		shard := NewShard(nil)
		bulk, _ := newLane(shard, 2, 1)
		small, _ := newLane(shard, 2, 1)
		for range 100 {
			bulk.Post(&job{takes: 100 * ms})
		}
		if took, err := timed(t.Context(), small, &job{takes: ms}, timeout); took != ms || err != nil {
			t.Errorf("got %v after %v, want an answer after 1ms", err, took)
		}
	})
}

func TestACallGivenUpInTheQueueIsNeverSent(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l, s := newLane(NewShard(nil), 1, 8)
		l.Post(&job{takes: 10 * ms})
		synctest.Wait()
		l.Post(&job{})
		ctx, cancel := context.WithTimeout(t.Context(), ms)
		defer cancel()
		if err := l.Do(ctx, &job{}, timeout); !errors.Is(err, store.ErrNotApplied) || errors.Is(err, store.ErrBusy) {
			t.Errorf("got %v, want ErrNotApplied, and no word of a shard that answers", err)
		}
		time.Sleep(time.Second)
		if got := s.trips(); !slices.Equal(got, []int{1, 1}) {
			t.Errorf("got batches of %v, want only the two posted jobs", got)
		}
	})
}

func TestACallInDoubtLearnsItsFate(t *testing.T) {
	for fail, want := range map[error]int64{nil: 0, errors.New("the reply was lost"): 0, store.ErrNotApplied: 2} {
		bubble(t, func(t *testing.T) {
			l, _ := newLane(NewShard(nil), 1, 1)
			doubt, ok := errors.AsType[store.DoubtfulError](l.Do(t.Context(), &job{takes: time.Second, fail: fail}, timeout))
			if !ok {
				t.Fatal("the error is not a DoubtfulError")
			}
			var told atomic.Int64
			doubt.IfNotApplied(func() { told.Add(1) })
			time.Sleep(time.Second)
			if doubt.IfNotApplied(func() { told.Add(1) }); told.Load() != want {
				t.Errorf("after %v, %d of two were told that it was not applied, want %d", fail, told.Load(), want)
			}
		})
	}
}

func TestStuckSendersAreReplacedWithinABound(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var suspicions atomic.Int64
		l, s := newLane(NewShard(func(func()) { suspicions.Add(1) }), 4, 1)
		for range 20 {
			l.Post(&job{takes: 5 * time.Second})
		}
		for _, step := range []struct {
			after             time.Duration
			trips, suspicions int
		}{{90 * ms, maxUnanswered, 0}, {30 * ms, maxUnanswered, 1}, {100 * ms, 2 * maxUnanswered, 1}, {700 * ms, 8, 4}} {
			time.Sleep(step.after)
			if trips, n := len(s.trips()), int(suspicions.Load()); trips != step.trips || n != step.suspicions {
				t.Errorf("got %d trips and %d suspicions, want %+v", trips, n, step)
			}
		}
	})
}

func TestAFullQueueRefuses(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l, _ := newLane(NewShard(nil), 1, 256)
		l.Post(&job{takes: ms})
		synctest.Wait()
		for range maxQueued {
			l.Post(&job{})
		}
		posted, told := &job{}, make(chan struct{})
		posted.Then = func() { close(told) }
		l.Post(posted)
		<-told
		for _, err := range []error{posted.Err, l.Do(t.Context(), &job{}, timeout)} {
			if !errors.Is(err, store.ErrBusy) || !errors.Is(err, store.ErrNotApplied) {
				t.Errorf("got %v, want ErrBusy and ErrNotApplied", err)
			}
		}
	})
}
