package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/store"
)

const (
	// Two senders keep Redis busy while this process prepares the next batch. More
	// would only make batches smaller, unless those two are held up.
	// When manyPerStep jobs share a step, Redis has little to do, and one is best.
	usualSenders = 2
	manyPerStep  = 16
	maxSenders   = 16
	heldUpAfter  = 2 * time.Millisecond

	maxBatch  = 256 // jobs in one round trip, which bounds how long a script holds Redis
	maxQueued = 256 // batches waiting for a sender
)

// A job is one caller's step. Its sender writes the answer before its batch is done.
type job struct {
	key string
	step
	*answer       // shared by its group
	rank    int64 // among the equal requests that shared one step

	then func(answer) // if set, runs on the sender once the answer is there
	gone bool         // its caller left before it was sent; guarded by lane.mu
}

// A batch is the jobs of one round trip.
type batch struct {
	jobs    []*job
	left    int  // jobs whose caller is still there
	taken   bool // by a sender; from then on jobs does not change
	done    chan struct{}
	callers sync.WaitGroup // those that wait for it

	// One timer serves the whole batch, since most are done long before it fires.
	// Only then does each caller need a timer of its own. A lone caller's batch has
	// neither field: it is sure of a sender, and so short a timer is slow to set.
	heldUp *time.Timer
	prompt chan struct{} // closed when the batch is done or held up, whichever is first

	doubts []func() // to run once it is done; guarded by lane.mu
}

// A lane queues the jobs for one shard. A job that finds a sender free goes at
// once; those that arrive meanwhile go together. Senders are goroutines that end
// when the queue is empty.
type lane struct {
	name string
	send func([]*job) (steps int)

	mu        sync.Mutex
	queue     []*batch
	senders   int
	gathering int  // senders that are about to be free
	oneSender bool // the batch that was last answered had manyPerStep
	lastSize  int  // of the batch that was last taken, as a guess at the next
}

// add queues jobs in one batch, in order. If they are awaited, the caller must call wait.
func (l *lane) add(awaited bool, jobs ...*job) (*batch, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n := len(l.queue); n == 0 || len(l.queue[n-1].jobs) >= maxBatch {
		if n >= maxQueued {
			return nil, errBusy
		}
		b := &batch{jobs: make([]*job, 0, l.lastSize), done: make(chan struct{})}
		if l.senders > 0 || l.lastSize > 1 {
			b.prompt = make(chan struct{})
			b.heldUp = time.AfterFunc(heldUpAfter, func() { l.relieve(b) })
		}
		l.queue = append(l.queue, b)
		if l.gathering == 0 {
			l.addSender(l.wanted())
		}
	}
	b := l.queue[len(l.queue)-1]
	b.jobs = append(b.jobs, jobs...)
	b.left += len(jobs)
	if awaited {
		b.callers.Add(1)
	}
	return b, nil
}

func (l *lane) wanted() int {
	if l.oneSender {
		return 1
	}
	return usualSenders
}

func (l *lane) addSender(most int) {
	if l.senders < most {
		l.senders++
		go l.run()
	}
}

// relieve calls in another sender if b still has none.
func (l *lane) relieve(b *batch) {
	close(b.prompt)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !b.taken && b.left > 0 {
		l.addSender(maxSenders)
	}
}

// run is a sender.
func (l *lane) run() {
	growStack()
	for b := l.next(false); b != nil; {
		steps := l.send(b.jobs)
		// Under load, callers come straight back. If the next batch left at once, it
		// would carry only the first few of them.
		gather := len(b.jobs) > 1
		if l.finish(b, steps, gather); gather {
			b.callers.Wait() // only for them to be scheduled
		}
		b = l.next(gather)
	}
}

func (l *lane) finish(b *batch, steps int, gather bool) {
	l.mu.Lock()
	l.oneSender = len(b.jobs) >= steps*manyPerStep
	if gather {
		l.gathering++
	}
	close(b.done)
	doubts := b.doubts
	l.mu.Unlock()
	if b.heldUp != nil && b.heldUp.Stop() {
		close(b.prompt)
	}
	for _, resolve := range doubts {
		resolve()
	}
	for _, j := range b.jobs {
		if j.then != nil {
			j.then(*j.answer)
		}
	}
}

// next takes the oldest batch, or retires the sender if there is none or another will.
func (l *lane) next(gathered bool) *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if gathered {
		l.gathering--
	}
	if len(l.queue) == 0 || gathered && l.senders > l.wanted() && !isClosed(l.queue[0].prompt) {
		l.senders--
		return nil
	}
	b := l.queue[0]
	l.queue = slices.Delete(l.queue, 0, 1)
	b.taken, l.lastSize = true, len(b.jobs)
	b.jobs = slices.DeleteFunc(b.jobs, func(j *job) bool { return j.gone })
	return b
}

// wait returns j's error once its batch is done, ctx ends, or timeout has passed
// since began. A default client ignores contexts, so this is the only bound that
// holds for all.
func (l *lane) wait(ctx context.Context, b *batch, j *job, began time.Time, timeout time.Duration) error {
	defer b.callers.Done()
	if b.prompt != nil && timeout > heldUpAfter {
		if left := ctx.Done(); left == nil {
			<-b.prompt
		} else {
			select {
			case <-b.prompt:
			case <-left:
			}
		}
		if b.isDone() {
			return j.err
		}
	}
	var expired <-chan time.Time
	if timeout > 0 {
		timer := time.NewTimer(timeout - time.Since(began))
		defer timer.Stop()
		expired = timer.C
	}
	select {
	case <-b.done:
		return j.err
	case <-ctx.Done():
		return l.leave(b, j, fmt.Errorf("redisstore: waiting for Redis: %w", ctx.Err()))
	case <-expired:
		return l.leave(b, j, fmt.Errorf("redisstore: no answer from Redis within %v: %w", timeout, context.DeadlineExceeded))
	}
}

// leave withdraws j if it has not been sent.
func (l *lane) leave(b *batch, j *job, why error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if b.taken {
		if b.isDone() {
			return j.err
		}
		return &doubtError{error: why, lane: l, batch: b, job: j}
	}
	j.gone = true
	if b.left--; b.left == 0 {
		l.queue = slices.DeleteFunc(l.queue, func(queued *batch) bool { return queued == b })
	}
	return fmt.Errorf("%w: %w", why, store.ErrNotApplied)
}

func (b *batch) isDone() bool { return isClosed(b.done) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// A doubtError is the timeout of a job that a sender still has. While Redis is
// down, the sender is only dialling, and learns later that nothing was sent.
type doubtError struct {
	error
	lane  *lane
	batch *batch
	job   *job
}

func (e *doubtError) Unwrap() error { return e.error }

// IfNotApplied runs f if the job turns out never to have reached Redis. The
// outage policy looks for this method.
func (e *doubtError) IfNotApplied(f func()) {
	resolve := func() {
		if errors.Is(e.job.err, store.ErrNotApplied) {
			f()
		}
	}
	e.lane.mu.Lock()
	done := e.batch.isDone()
	if !done {
		e.batch.doubts = append(e.batch.doubts, resolve)
	}
	e.lane.mu.Unlock()
	if done {
		resolve()
	}
}
