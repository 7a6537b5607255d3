package storetest

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/store"
)

func (c recordCase) firstClaim() {
	a := newRecordClaim()
	c.lookup(a, recordView{})
	c.claim(a, grantedAttempt(1))
	got := c.claim(rivalClaim(a), recordIn(store.RecordRunning, 1))
	if got.Fingerprint != a.Fingerprint || got.LeaseLeft <= a.Lease/2 || got.LeaseLeft > a.Lease {
		c.Errorf("a duplicate saw fingerprint %x and %v of the lease; want %x and nearly %v", got.Fingerprint, got.LeaseLeft, a.Fingerprint, a.Lease)
	}
	c.call("Complete", a, true)
}

func (c recordCase) racingClaims() {
	failed := newRecordClaim()
	c.claim(failed, grantedAttempt(1))
	c.call("Fail", failed, true)
	for name, a := range map[string]store.RecordClaim{"new": newRecordClaim(), "failed": failed, "lapsed": c.lapsed()} {
		var granted atomic.Int64
		var wg sync.WaitGroup
		for i := range 16 {
			wg.Go(func() {
				got, err := []store.Records{c.h.Store, c.h.Replica}[i%2].ClaimRecord(c.Context(), rivalClaim(a))
				if err != nil {
					c.Error(err)
				} else if got.Granted {
					granted.Add(1)
				}
			})
		}
		if wg.Wait(); granted.Load() != 1 {
			c.Errorf("%d claims on a %s record were granted, want 1", granted.Load(), name)
		}
	}
}

func (c recordCase) results() {
	var everyByte []byte
	for b := range 256 {
		everyByte = append(everyByte, byte(b))
	}
	for _, result := range []string{"", "\n", "0", string(everyByte), strings.Repeat(string(everyByte), 4096)} {
		a := newRecordClaim()
		c.claim(a, grantedAttempt(1))
		if ok, err := c.h.Store.CompleteRecord(c.Context(), a, result); !ok || err != nil {
			c.Fatalf("CompleteRecord of %d bytes = %v, %v; want true", len(result), ok, err)
		}
		c.claim(rivalClaim(a), recordDone(1, result))
		c.lookup(a, recordDone(1, result))
	}
}

func (c recordCase) separateKeys() {
	a := newRecordClaim()
	c.claim(a, grantedAttempt(1))
	c.call("Complete", a, true)
	for i := range a.Key {
		b := a
		b.Key[i] ^= 1
		c.claim(b, grantedAttempt(1))
	}
}

func (c recordCase) otherFingerprint() {
	claims := c.inEveryState(recordBrief, recordLong)
	c.h.Advance(2 * recordBrief) // so that the running one could be taken over
	for want, a := range claims {
		for _, atMostOnce := range []bool{false, true} {
			b := rivalClaim(a)
			b.Fingerprint[31] ^= 1
			b.AtMostOnce = atMostOnce
			if got := c.claim(b, recordIn(want.State, 1)); got.Fingerprint != a.Fingerprint {
				c.Errorf("a %v record has fingerprint %x, want the first claim's, %x", want.State, got.Fingerprint, a.Fingerprint)
			}
			c.lookup(a, want)
		}
	}
}

func (c recordCase) strangers() {
	for want, a := range c.inEveryState(recordLong, recordLong) {
		c.shutOut(rivalClaim(a))
		c.lookup(a, want)
	}
	absent := newRecordClaim()
	c.shutOut(absent)
	c.lookup(absent, recordView{})
}

func (c recordCase) repeatedClaim() {
	a := c.lapsed()
	a.Lease, a.AtMostOnce = recordLong, true
	c.claim(a, grantedAttempt(1))
	c.claim(a, grantedAttempt(1))
	c.claim(rivalClaim(a), recordIn(store.RecordRunning, 1))
}

func (c recordCase) lateCalls() {
	a := newRecordClaim()
	c.claim(a, grantedAttempt(1))
	c.call("Complete", a, true)
	if ok, err := c.h.Store.CompleteRecord(c.Context(), a, "second"); !ok || err != nil {
		c.Fatalf("a repeated CompleteRecord = %v, %v; want true", ok, err)
	}
	c.call("Renew", a, true)
	c.call("Fail", a, false)
	c.call("Release", a, false)
	c.claim(a, recordDone(1, "result"))

	b := newRecordClaim()
	c.claim(b, grantedAttempt(1))
	c.call("Fail", b, true)
	c.shutOut(b)
	c.claim(b, recordIn(store.RecordFailed, 1))
}

func (c recordCase) failure() {
	a := newRecordClaim()
	for attempt := 1; attempt <= 3; attempt++ {
		a = rivalClaim(a)
		c.claim(a, grantedAttempt(attempt))
		c.call("Fail", a, true)
		if got := c.lookup(a, recordIn(store.RecordFailed, attempt)); got.Fingerprint != a.Fingerprint || got.LeaseLeft != 0 {
			c.Fatalf("a failed record has fingerprint %x and %v of a lease; want %x and none", got.Fingerprint, got.LeaseLeft, a.Fingerprint)
		}
	}
}

func (c recordCase) release() {
	a := newRecordClaim()
	c.claim(a, grantedAttempt(1))
	c.call("Release", a, true)
	c.shutOut(a)
	c.lookup(a, recordView{})

	b := rivalClaim(a)
	b.Fingerprint[0] ^= 1
	c.claim(b, grantedAttempt(1))
	c.call("Release", a, false) // a repeat that comes after the next claim
	c.call("Fail", b, true)

	second := rivalClaim(b)
	c.claim(second, grantedAttempt(2))
	c.call("Release", second, true)
	c.shutOut(second)
	c.lookup(b, recordIn(store.RecordFailed, 1))
	c.claim(rivalClaim(b), grantedAttempt(2))
}

func (c recordCase) takeover() {
	a := c.lapsed()
	if got := c.lookup(a, recordIn(store.RecordRunning, 1)); got.LeaseLeft != 0 {
		c.Errorf("a lapsed record has %v of its lease, want none", got.LeaseLeft)
	}
	b := rivalClaim(a)
	c.claim(b, grantedAttempt(2))
	c.shutOut(a)
	c.claim(a, recordIn(store.RecordRunning, 2))
	c.call("Complete", b, true)
	c.shutOut(a)
	c.lookup(a, recordDone(2, "result"))
}

func (c recordCase) lapsedOwner() {
	a := c.lapsed()
	c.lookup(a, recordIn(store.RecordRunning, 1))
	c.call("Complete", a, true)
	c.claim(rivalClaim(a), recordDone(1, "result"))

	b := c.lapsed()
	b.Lease = recordLong
	c.call("Renew", b, true)
	c.claim(rivalClaim(b), recordIn(store.RecordRunning, 1))
}

func (c recordCase) atMostOnce() {
	failed := newRecordClaim()
	failed.AtMostOnce = true
	c.claim(failed, grantedAttempt(1))
	c.claim(rivalClaim(failed), recordIn(store.RecordRunning, 1))
	c.call("Fail", failed, true)
	for _, a := range []store.RecordClaim{failed, c.lapsed()} {
		b := rivalClaim(a)
		b.AtMostOnce = true
		c.claim(b, recordIn(store.RecordUnknown, 1))
		c.shutOut(a)
		c.shutOut(b)
		b.AtMostOnce = false
		c.claim(rivalClaim(b), recordIn(store.RecordUnknown, 1))
		c.claim(a, recordIn(store.RecordUnknown, 1))
	}
}

func (c recordCase) expiry() {
	claims := c.inEveryState(recordBrief, recordBrief)
	c.h.Advance(3 * recordBrief)
	for _, a := range claims {
		c.shutOut(a)
		c.lookup(a, recordView{})
		b := rivalClaim(a)
		b.Fingerprint[0] ^= 1
		c.claim(b, grantedAttempt(1))
	}
}

func (c recordCase) wholeTTL() {
	for want, a := range c.inEveryState(recordLong, 2*recordLong) {
		stays := a.TTL
		if want.State == store.RecordRunning {
			stays += a.Lease
		}
		if got := c.lookup(a, want).ExpiresIn; got > stays || got < stays-recordLong/2 {
			c.Errorf("a %v record expires in %v, want nearly %v", want.State, got, stays)
		}
	}
	// A replay must not put the end off, and work may outlast its TTL.
	done, running := newRecordClaim(), newRecordClaim()
	running.TTL = recordBrief
	c.claim(running, grantedAttempt(1))
	c.claim(done, grantedAttempt(1))
	c.call("Complete", done, true)
	c.h.Advance(2 * recordBrief)
	c.claim(rivalClaim(running), recordIn(store.RecordRunning, 1))
	c.claim(rivalClaim(done), recordDone(1, "result"))
	if got := c.lookup(done, recordDone(1, "result")).ExpiresIn; got > done.TTL-recordBrief {
		c.Errorf("after a replay the record expires in %v, want at most %v", got, done.TTL-recordBrief)
	}
}

func (c recordCase) forget() {
	for _, a := range c.inEveryState(recordLong, recordLong) {
		c.call("Forget", a, true)
		c.call("Forget", a, false)
		c.shutOut(a)
		c.claim(rivalClaim(a), grantedAttempt(1))
	}
}

func (c recordCase) watch() {
	watcher, ok := c.h.Replica.(store.RecordWatcher)
	if !ok {
		c.Skip("the back end is no store.RecordWatcher")
	}
	for _, method := range []string{"Complete", "Fail", "Release", "Forget"} {
		a := newRecordClaim()
		c.claim(a, grantedAttempt(1))
		wake, stopped := make(chan struct{}, 1), make(chan struct{}, 1)
		stop, stopStuck := watcher.WatchRecord(a.Key, wake), watcher.WatchRecord(a.Key, make(chan struct{}))
		watcher.WatchRecord(a.Key, stopped)()
		drainWake(stopped)
		c.claim(rivalClaim(a), recordIn(store.RecordRunning, 1))
		c.call("Renew", a, true)
		drainWake(wake)
		c.call(method, a, true)
		select {
		case <-wake:
		case <-time.After(30 * time.Second):
			c.Errorf("no wake-up within 30 s of %sRecord", method)
		}
		stop()
		stopStuck()
		if len(stopped) > 0 {
			c.Errorf("%sRecord woke a watch that had been stopped", method)
		}
	}
}

func drainWake(wake chan struct{}) {
	select {
	case <-wake:
	default:
	}
}
