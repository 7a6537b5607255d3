package shed

import (
	"context"
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestTenantsAreKeptOnlyWhileTheyHaveARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := New(Config{MaxLimit: 4, MaxWaiters: 20, MaxWait: 30 * ms, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		kept := func() (n int) {
			s.mu.Lock()
			defer s.mu.Unlock()
			for i := range s.gate.lanes {
				n += len(s.gate.lanes[i].named)
			}
			return n
		}
		var wg sync.WaitGroup
		for i := range 2000 {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i%40)*ms)
				defer cancel()
				_ = s.Serve(ctx, Request{Priority: Priority(i % 2), Tenant: strconv.Itoa(i / 3)}, func(ctx context.Context) error {
					SlotFrom(ctx).Pause()
					time.Sleep(time.Duration(i%30) * ms)
					return nil
				})
			})
			time.Sleep(ms / 2)
			if n := kept(); n > 24 {
				t.Fatalf("%d tenants are kept, want at most MaxLimit and MaxWaiters, 24", n)
			}
		}
		wg.Wait()
		if n := kept(); n != 0 || s.gate.inFlight != 0 || s.gate.aside != 0 {
			t.Errorf("%d tenants, %d in flight and %d aside at the end, want none", n, s.gate.inFlight, s.gate.aside)
		}
	})
}
