package retryclient

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func TestOneWatchdogTimesOutEachFlightAtItsOwnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := watchdog{epoch: time.Now()}
		for round := range 2 { // the timer has run out before the second
			start := time.Now()
			var flights []*flight
			for _, timeout := range []time.Duration{5, 9, 2, 7, 1, 3} {
				f := newFlight(t.Context(), new(http.Request), nil, nil)
				w.watch(f, time.Since(w.epoch), timeout)
				context.AfterFunc(f.req.Context(), func() {
					if got := time.Since(start); got != timeout && t.Context().Err() == nil {
						t.Errorf("round %d: a limit of %v ended after %v", round, timeout, got)
					}
				})
				flights = append(flights, f)
			}
			const landed = 4
			if !w.forget(flights[landed]) {
				t.Error("a flight that landed at once was late")
			}
			time.Sleep(time.Second)
			for i, f := range flights {
				if ended := f.req.Context().Err() != nil; ended == (i == landed) || ended && w.forget(f) {
					t.Errorf("round %d: flight %d ended: %v", round, i, ended)
				}
			}
		}
	})
}

func TestAnAttemptsContextEndsLikeAnyOther(t *testing.T) {
	type key struct{}
	for _, waitedOn := range []bool{false, true} {
		for _, byParent := range []bool{false, true} {
			parent, cancelParent := context.WithCancelCause(context.WithValue(t.Context(), key{}, 7))
			c := &attemptContext{parent: parent}
			var child context.Context = c
			if waitedOn {
				var cancel context.CancelFunc
				child, cancel = context.WithCancel(c)
				defer cancel()
			}
			if child.Err() != nil || child.Value(key{}) != 7 {
				t.Errorf("before its end: error %v, value %v", child.Err(), child.Value(key{}))
			}
			if byParent {
				cancelParent(io.EOF)
			} else {
				c.end(io.EOF)
				c.end(context.Canceled)
			}
			if !errors.Is(child.Err(), context.Canceled) || !errors.Is(context.Cause(child), io.EOF) {
				t.Errorf("waited on %v, by its parent %v: error %v, cause %v", waitedOn, byParent, child.Err(), context.Cause(child))
			}
			<-child.Done()
			cancelParent(nil)
		}
	}
}
