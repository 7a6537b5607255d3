package fleet_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/fleet"
	"github.com/weir/weir/store"
)

// A backEnd answers every payment with err, and adds up what it is offered.
type backEnd struct {
	*fleet.Fleet
	err     error
	offered int64
	log     bytes.Buffer
}

func newBackEnd() *backEnd {
	b := new(backEnd)
	b.Fleet = fleet.New(fleet.Config{Logger: slog.New(slog.NewTextHandler(&b.log, nil)), Repay: func(_ context.Context, keys []string) {
		for _, key := range keys {
			if p := b.Collect(key); p != nil {
				b.offered += p.Charges[0].Amount.Cost
				p.Done(b.err)
			}
		}
	}})
	return b
}

func charge(t *testing.T, cost int64) store.SettleRequest {
	set, err := store.NewLimitSet("api", store.Limit{Count: 100, Period: 24 * time.Hour, Algorithm: store.FixedWindow})
	if err != nil {
		t.Fatal(err)
	}
	return store.SettleRequest{Limits: set, Cost: cost, Requests: 1, UnixMicro: time.Now().UnixMicro()}
}

func TestADebtIsOfferedAgainOnlyIfItWasCertainlyNotTaken(t *testing.T) {
	for err, want := range map[error]int64{nil: 7, io.EOF: 7, store.ErrNotApplied: 14} {
		synctest.Test(t, func(t *testing.T) {
			b := newBackEnd()
			b.err = err
			b.Owe("key", charge(t, 7))
			synctest.Wait()
			b.err = nil
			if err := b.Close(t.Context()); err != nil || b.offered != want {
				t.Errorf("Close = %v after %d was offered, want %d", err, b.offered, want)
			}
		})
	}
}

func TestWhatIsOwedDuringAPaymentIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBackEnd()
		b.err = store.ErrNotApplied
		b.Owe("key", charge(t, 7))
		synctest.Wait()
		payment := b.Collect("key")
		b.Owe("key", charge(t, 2))
		if b.Collect("key") != nil {
			t.Error("a debt was collected twice at once")
		}
		payment.Done(nil)
		b.err, b.offered = nil, 0
		if err := b.Close(t.Context()); err != nil || b.offered != 2 {
			t.Errorf("Close = %v after %d was offered, want 2", err, b.offered)
		}
	})
}

func TestDebtsAreBoundedAndCloseSaysWhatIsLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, one := newBackEnd(), charge(t, 1)
		b.err = store.ErrNotApplied
		for i := range 100_010 {
			b.Owe(strconv.Itoa(i), one)
		}
		synctest.Wait()
		if err := b.Close(t.Context()); err == nil || !strings.Contains(err.Error(), "keys: 100000") || strings.Count(b.log.String(), "\n") != 1 {
			t.Errorf("Close = %v, with the log %q; want 100000 keys owed, and one warning", err, &b.log)
		}
	})
}
