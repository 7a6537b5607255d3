package redisstore

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/watch"
)

const (
	// listenCheck is how often a subscription is pinged, or ended if nobody watches.
	listenCheck = 2 * time.Second

	// With no subscription, watchers are woken each deafPoll, and subscribing is
	// tried again after resubscribeAfter, or after refusedPause if Redis said no.
	deafPoll         = 50 * time.Millisecond
	resubscribeAfter = 500 * time.Millisecond
	refusedPause     = time.Minute
)

// A recordListener wakes the watchers of the Redis keys that are published on
// one channel. Its goroutine runs only while there are watchers, and a little after.
type recordListener struct {
	client   redis.UniversalClient
	channel  string
	log      *slog.Logger
	watchers watch.Set[string]

	retryAt time.Time   // only the goroutine uses it
	refused atomic.Bool // the log has been told

	mu      sync.Mutex
	cancel  context.CancelFunc // nil while no goroutine runs
	stopped chan struct{}
	closed  bool
}

func newRecordListener(s *Store) *recordListener {
	return &recordListener{client: s.client, channel: s.prefix + "records", log: s.log}
}

func (l *recordListener) watch(key string, wake chan<- struct{}) (stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, ring := l.client.(*redis.Ring); l.cancel == nil && !l.closed && !ring {
		var ctx context.Context
		ctx, l.cancel = context.WithCancel(context.Background())
		l.stopped = make(chan struct{})
		go l.run(ctx, l.stopped)
	}
	return l.watchers.Add(key, wake)
}

func (l *recordListener) close() {
	l.mu.Lock()
	l.closed = true
	cancel, stopped := l.cancel, l.stopped
	l.mu.Unlock()
	if cancel == nil {
		return
	}
	cancel()
	select {
	case <-stopped:
	case <-time.After(time.Second): // it is connecting to a silent Redis, and ends with the client's timeout
	}
}

func (l *recordListener) run(ctx context.Context, stopped chan struct{}) {
	defer close(stopped)
	for ctx.Err() == nil && !l.retire() {
		if time.Now().Before(l.retryAt) {
			select {
			case <-ctx.Done():
			case <-time.After(deafPoll):
				l.watchers.WakeAll()
			}
			continue
		}
		err := l.listen(ctx)
		if _, reply := errors.AsType[redis.Error](err); reply && !redis.IsLoadingError(err) {
			l.retryAt = time.Now().Add(refusedPause)
			if !l.refused.Swap(true) {
				l.log.Info("redisstore: Redis refused the subscription, so duplicates poll for their result", "channel", l.channel, "error", err)
			}
		} else if err != nil {
			l.retryAt = time.Now().Add(resubscribeAfter)
		}
	}
}

// retire reports whether nobody watches, and if so lets the next watch start a goroutine.
func (l *recordListener) retire() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watchers.Len() > 0 {
		return false
	}
	l.cancel()
	l.cancel = nil
	return true
}

// listen holds one subscription until it fails, or returns nil when nobody watches.
func (l *recordListener) listen(ctx context.Context) error {
	sub := l.client.Subscribe(ctx, l.channel)
	defer sub.Close()
	defer context.AfterFunc(ctx, func() { _ = sub.Close() })() // a read ignores its context

	pinged, check := false, time.Now().Add(listenCheck)
	for {
		received, err := sub.ReceiveTimeout(ctx, listenCheck)
		quiet := errors.Is(err, os.ErrDeadlineExceeded)
		if err != nil && (!quiet || pinged) {
			return err
		}
		switch m := received.(type) {
		case *redis.Subscription:
			l.watchers.WakeAll() // what was published before it is lost
		case *redis.Message:
			l.watchers.Wake(m.Payload)
		}
		if now := time.Now(); !now.Before(check) {
			if l.watchers.Len() == 0 {
				return nil
			}
			check = now.Add(listenCheck)
		}
		if pinged = quiet; pinged {
			if err := sub.Ping(ctx); err != nil {
				return err
			}
		}
	}
}
