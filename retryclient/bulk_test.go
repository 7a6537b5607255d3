package retryclient_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/breaker"
	"github.com/weir/weir/retryclient/retry"
)

const jobCalls, jobWorkers = 2000, 32

// A capacity is what a server takes. Its functions run under the server's lock.
type capacity struct {
	name  string
	admit func(at time.Duration, running int) bool
	// least is the time before which it cannot have admitted a whole job.
	least func(work time.Duration) time.Duration
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func bucket(rate, burst float64) capacity {
	tokens, last := burst, time.Duration(0)
	return capacity{fmt.Sprintf("%v a second in bursts of %v", rate, burst), func(at time.Duration, _ int) bool {
		if tokens, last = min(burst, tokens+(at-last).Seconds()*rate), at; tokens < 1 {
			return false
		}
		tokens--
		return true
	}, func(time.Duration) time.Duration { return seconds((jobCalls - burst) / rate) }}
}

func windows(count int, period time.Duration) func(time.Duration) time.Duration {
	return func(time.Duration) time.Duration { return time.Duration((jobCalls-1)/count) * period }
}

func fixedWindow(count int, period time.Duration) capacity {
	used := map[time.Duration]int{}
	return capacity{fmt.Sprintf("%d in each %v", count, period), func(at time.Duration, _ int) bool {
		used[at/period]++
		return used[at/period] <= count
	}, windows(count, period)}
}

func slidingLog(count int, period time.Duration) capacity {
	var log []time.Duration
	return capacity{fmt.Sprintf("%d in any %v", count, period), func(at time.Duration, _ int) bool {
		if len(log) >= count && at-log[len(log)-count] < period {
			return false
		}
		log = append(log, at)
		return true
	}, windows(count, period)}
}

func workers(n int) capacity {
	return capacity{fmt.Sprint(n, " workers"), func(_ time.Duration, running int) bool { return running < n },
		func(work time.Duration) time.Duration { return work / time.Duration(n) }}
}

// A bareServer refuses with a bare status, after the round trip alone.
type bareServer struct {
	capacity
	status         int
	trip, latency  time.Duration
	varies         bool // latency is between a quarter of that and 7/4
	start          time.Time
	mu             sync.Mutex
	random         *rand.Rand
	running        int
	tried, refused int
	work           time.Duration
}

func (s *bareServer) RoundTrip(req *http.Request) (*http.Response, error) {
	time.Sleep(s.trip / 2)
	defer time.Sleep(s.trip / 2)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tried++; !s.admit(time.Since(s.start), s.running) {
		s.refused++
		return reply(s.status)(req)
	}
	took := s.latency
	if s.varies {
		took = time.Duration(float64(took) * (0.25 + 1.5*s.random.Float64()))
	}
	s.running, s.work = s.running+1, s.work+took
	s.mu.Unlock()
	time.Sleep(took)
	s.mu.Lock()
	s.running--
	return reply(200)(req)
}

// runJob makes the calls, and returns how many did not end in 200.
func runJob(t *testing.T, client *http.Client, workers, calls int) int {
	var next, lost atomic.Int32
	together(workers, func(int) {
		for int(next.Add(1)) <= calls {
			if get(t.Context(), client).status != 200 {
				lost.Add(1)
			}
		}
	})
	return int(lost.Load())
}

func TestBulkFindsWhatAHostWillTake(t *testing.T) {
	for i, limit := range []func() capacity{
		func() capacity { return bucket(2, 1) }, func() capacity { return bucket(10, 10) }, func() capacity { return bucket(25, 5) },
		func() capacity { return bucket(50, 50) }, func() capacity { return bucket(100, 1) }, func() capacity { return bucket(100, 10) },
		func() capacity { return bucket(200, 200) }, func() capacity { return bucket(400, 20) }, func() capacity { return bucket(10, 600) },
		func() capacity { return fixedWindow(5, second) }, func() capacity { return fixedWindow(20, second) },
		func() capacity { return fixedWindow(50, second) },
		func() capacity { return fixedWindow(100, second) }, func() capacity { return fixedWindow(150, second) },
		func() capacity { return fixedWindow(100, 10*second) }, func() capacity { return fixedWindow(300, time.Minute) },
		func() capacity { return slidingLog(20, second) }, func() capacity { return slidingLog(100, second) },
		func() capacity { return slidingLog(120, time.Minute) },
		func() capacity { return workers(1) }, func() capacity { return workers(2) }, func() capacity { return workers(4) },
		func() capacity { return workers(8) },
		func() capacity { return workers(16) }, func() capacity { return workers(28) }, func() capacity { return workers(jobWorkers) },
	} {
		for j, shape := range []struct {
			trip, latency time.Duration
			varies        bool
		}{{0, 10 * ms, false}, {4 * ms, 60 * ms, false}, {4 * ms, 100 * ms, true}, {40 * ms, 0, false}, {30 * ms, second, true}} {
			if (i+j)%2 != 0 {
				continue
			}
			s := &bareServer{capacity: limit(), status: []int{429, 503}[(i+j)/2%2], trip: shape.trip, latency: shape.latency, varies: shape.varies}
			virtual(t, fmt.Sprint(s.name, " by ", s.status, ", ", s.trip, "+", s.latency), func(t *testing.T) {
				s.start, s.random = time.Now(), rand.New(rand.NewPCG(1, 2))
				want(t, "lost", runJob(t, newClient(t, s, retryclient.Config{Profile: retry.Bulk}), jobWorkers, jobCalls), 0)
				least := max(s.least(s.work), (s.work+jobCalls*s.trip)/jobWorkers)
				slowness, refused := float64(time.Since(s.start))/float64(least), float64(s.refused)/float64(s.tried)
				if t.Logf("took %.2f times the least, with %.1f%% refused", slowness, 100*refused); slowness > 1.25 || refused >= 0.1 {
					t.Error("want at most 1.25 times, and under 10%")
				}
			})
		}
	}
}

func TestBulkSpeedsUpAgain(t *testing.T) {
	for _, limit := range []capacity{bucket(10, 10), workers(2)} {
		virtual(t, limit.name, func(t *testing.T) {
			s := &bareServer{capacity: limit, status: 429, latency: 100 * ms, varies: true, start: time.Now(), random: rand.New(rand.NewPCG(1, 2))}
			client := newClient(t, s, retryclient.Config{Profile: retry.Bulk})
			runJob(t, client, jobWorkers, 500)
			s.capacity = workers(jobWorkers)
			runJob(t, client, jobWorkers, 300)
			s.start, s.work = time.Now(), 0
			runJob(t, client, jobWorkers, jobCalls)
			if took, least := time.Since(s.start), s.work/jobWorkers; took > least*11/10 {
				t.Errorf("300 calls after the limit went, a job took %v, want about %v", took, least)
			}
		})
	}
}

func TestBulkIsNotBroughtToAHaltByRefusalsAtRandom(t *testing.T) {
	for _, share := range []float64{0.01, 0.05, 0.2} {
		virtual(t, fmt.Sprint(share), func(t *testing.T) {
			s := &bareServer{status: 503, trip: 4 * ms, latency: 100 * ms, varies: true, start: time.Now(), random: rand.New(rand.NewPCG(1, 2))}
			s.admit = func(time.Duration, int) bool { return s.random.Float64() >= share }
			want(t, "lost", runJob(t, newClient(t, s, retryclient.Config{Profile: retry.Bulk}), jobWorkers, 3*jobCalls), 0)
			slowness := float64(time.Since(s.start)) / float64(s.work/jobWorkers)
			if t.Logf("took %.2f times the least", slowness); slowness > 4 {
				t.Error("want at most 4")
			}
		})
	}
}

// away is a host that meets what is sent between two times with outage.
func away(from, until time.Duration, outage step) *script {
	start := time.Now()
	return play(func(req *http.Request) (*http.Response, error) {
		if at := time.Since(start); at > from && at < until {
			return after(5*ms, outage)(req)
		}
		return after(60*ms, reply(200))(req)
	})
}

func TestPacedCallsWaitForAHostThatIsDown(t *testing.T) {
	for name, outage := range map[string]step{
		"503": reply(503), "502": reply(502), "503 with a wait": reply(503, "Retry-After: 3"), "refused": fail(errRefused), "reset": fail(errReset),
	} {
		for _, workers := range []int{1, 32, 128} {
			virtual(t, fmt.Sprint(name, "/", workers), func(t *testing.T) {
				s := away(time.Second, 4*time.Second, outage)
				calls := 60 * workers
				if lost := runJob(t, newClient(t, s, retryclient.Config{Pace: true}), workers, calls); lost > 3 {
					t.Errorf("lost %d of %d calls", lost, calls)
				}
				if took := time.Since(s.start); took > 8500*ms || s.count() > calls+workers+20 {
					t.Errorf("took %v and %d attempts, want the outage's 3 s more than 3.6 s, and few probes", took, s.count())
				}
			})
		}
	}
}

func TestBulkOutlastsALongOutageAndAnOpenBreaker(t *testing.T) {
	for _, status := range []int{500, 503} {
		virtual(t, fmt.Sprint(status), func(t *testing.T) {
			s := away(time.Second, 10*time.Minute, reply(status))
			client := newClient(t, s, retryclient.Config{Profile: retry.Bulk, Breakers: newBreakers(t, breaker.Config{})})
			want(t, "lost", runJob(t, client, jobWorkers, jobCalls), 0)
			if took := time.Since(s.start); took > 14*time.Minute {
				t.Errorf("took %v", took)
			}
		})
	}
}

func TestBulkDoesNotRepeatWhatIsUnsafe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(reply(503))
		want(t, "status", post(t.Context(), newClient(t, s, retryclient.Config{Profile: retry.Bulk})).status, 503)
		want(t, "attempts", s.count(), 1)
	})
}

func TestAHostThatIsDownIsPassedOverForItsFallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(byHost(map[string]step{"api.test": fail(errRefused)}))
		client := newClient(t, s, retryclient.Config{Pace: true, Targets: pair()})
		want(t, "lost", runJob(t, client, 1, 5), 0)
		before := time.Now()
		want(t, "lost", runJob(t, client, 1, 100), 0)
		if took := time.Since(before); took > time.Second {
			t.Errorf("100 calls took %v", took)
		}
	})
}

func TestATargetCanHaveAProfileOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, targets := play(reply(500)), pair()
		targets[1].Profile = retry.Bulk
		get(t.Context(), newClient(t, s, retryclient.Config{Targets: targets}))
		want(t, "attempts", s.count(), 4+20)
	})
}

func TestBulkThatStartsInAnOutageIsSoonUpToSpeed(t *testing.T) {
	for _, outage := range []time.Duration{3 * second, 5 * time.Minute} {
		virtual(t, outage.String(), func(t *testing.T) {
			s := away(-1, outage, reply(503))
			want(t, "lost", runJob(t, newClient(t, s, retryclient.Config{Profile: retry.Bulk}), jobWorkers, jobCalls), 0)
			if took := time.Since(s.start); took > outage*6/5+10*second {
				t.Errorf("took %v", took)
			}
		})
	}
}
