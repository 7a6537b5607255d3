package lease_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/lease"
)

const length = 6 * time.Second

var errDown = errors.New("down")

// holder notes when each call came, counted from start.
type holder struct {
	start  time.Time
	answer func(ctx context.Context, at time.Duration) (bool, error)

	mu            sync.Mutex
	renewed, lost []time.Duration
}

func (h *holder) Renew(ctx context.Context) (bool, error) {
	h.mu.Lock()
	h.renewed = append(h.renewed, time.Since(h.start))
	h.mu.Unlock()
	return h.answer(ctx, time.Since(h.start))
}

func (h *holder) Lost() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lost = append(h.lost, time.Since(h.start))
}

func TestLeaseIsLostExactlyWhenItShouldBe(t *testing.T) {
	const s = time.Second
	for _, c := range []struct {
		name   string
		age    time.Duration // of the grant, at Start
		answer func(context.Context, time.Duration) (bool, error)
		lost   []time.Duration
	}{
		{"renewed", 0, func(context.Context, time.Duration) (bool, error) { return true, nil }, nil},
		{"taken", 0, func(_ context.Context, at time.Duration) (bool, error) { return at < 3*s, nil }, []time.Duration{4 * s}},
		{"store down", 0, func(context.Context, time.Duration) (bool, error) { return false, errDown }, []time.Duration{length}},
		{"store back in time", 0, func(_ context.Context, at time.Duration) (bool, error) {
			if at < 5*s {
				return false, errDown
			}
			return true, nil
		}, nil},
		{"store ignores its context", 0, func(context.Context, time.Duration) (bool, error) {
			time.Sleep(2 * length)
			return true, nil
		}, []time.Duration{length}},
		{"slow renewal counts from when it was sent", 0, func(_ context.Context, at time.Duration) (bool, error) {
			if at == 2*s {
				time.Sleep(3 * s)
				return true, nil
			}
			return false, errDown
		}, []time.Duration{8 * s}},
		{"grant came too late", length, func(context.Context, time.Duration) (bool, error) { return true, nil }, []time.Duration{0}},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := &holder{start: time.Now(), answer: c.answer}
				var l lease.Lease
				l.Start(h, time.Now().Add(-c.age), length)
				time.Sleep(5*length + time.Millisecond)
				if held := l.Stop(); held != (c.lost == nil) {
					t.Errorf("Stop = %v, want %v", held, c.lost == nil)
				}
				synctest.Wait()
				if !slices.Equal(h.lost, c.lost) {
					t.Errorf("lost at %v, want %v; renewals at %v", h.lost, c.lost, h.renewed)
				}
			})
		})
	}
}

func TestStopCancelsARenewalAndIsNoLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &holder{start: time.Now(), answer: func(ctx context.Context, at time.Duration) (bool, error) {
			if at < 4*time.Second {
				return true, nil
			}
			<-ctx.Done()
			return false, ctx.Err()
		}}
		var l lease.Lease
		l.Start(h, time.Now(), length)
		time.Sleep(5 * time.Second)
		l.Stop()
		time.Sleep(5 * length)
		h.mu.Lock()
		defer h.mu.Unlock()
		if want := []time.Duration{2 * time.Second, 4 * time.Second}; !slices.Equal(h.renewed, want) || h.lost != nil {
			t.Errorf("renewed at %v and lost at %v, want %v and no loss", h.renewed, h.lost, want)
		}
	})
}
