package memstore_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"log/slog"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/rig/recordtest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
	"github.com/weir/weir/store/storetest"
)

func newRecordStore(cfg memstore.Config) (s *memstore.Store, advance func(time.Duration)) {
	var now atomic.Int64
	cfg.Now = func() time.Time { return time.Unix(1e9, now.Load()) }
	return memstore.New(cfg), func(d time.Duration) { now.Add(int64(d)) }
}

func numberedClaim(i int, ttl time.Duration) store.RecordClaim {
	return store.RecordClaim{Key: sha256.Sum256([]byte(strconv.Itoa(i))), Owner: [16]byte{1}, Lease: time.Second, TTL: ttl}
}

func keepRecord(t *testing.T, s *memstore.Store, c store.RecordClaim, result string) {
	if got, err := s.ClaimRecord(t.Context(), c); err != nil || !got.Granted {
		t.Fatalf("ClaimRecord = %+v, %v; want it granted", got, err)
	}
	if ok, err := s.CompleteRecord(t.Context(), c, result); err != nil || !ok {
		t.Fatalf("CompleteRecord = %v, %v; want true", ok, err)
	}
}

func TestRecordsConform(t *testing.T) {
	storetest.Records(t, func(*testing.T) storetest.RecordsHarness {
		s, advance := newRecordStore(memstore.Config{})
		return storetest.RecordsHarness{Store: s, Advance: advance}
	})
}

func TestRecordHistoriesAreLinearizable(t *testing.T) {
	s := memstore.New(memstore.Config{})
	recordtest.Linearizable(t, 40, s, s)
}

func TestFullStoreRefusesNewClaimsAndDropsNoRecord(t *testing.T) {
	var log bytes.Buffer
	s, advance := newRecordStore(memstore.Config{MaxRecordBytes: 10_000, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	running, result := numberedClaim(-1, time.Hour), strings.Repeat("x", 3000)
	if _, err := s.ClaimRecord(t.Context(), running); err != nil {
		t.Fatal(err)
	}
	for i := range 3 {
		keepRecord(t, s, numberedClaim(i, time.Hour), result)
	}
	for i := 3; i < 8; i++ {
		if _, err := s.ClaimRecord(t.Context(), numberedClaim(i, time.Hour)); !errors.Is(err, store.ErrRecordsFull) || !errors.Is(err, store.ErrNotApplied) {
			t.Fatalf("a claim on a full store gave %v, want ErrRecordsFull and ErrNotApplied", err)
		}
	}
	if n := strings.Count(log.String(), "MaxRecordBytes"); n != 1 {
		t.Errorf("the log names the mend %d times, want once:\n%s", n, &log)
	}
	if ok, err := s.CompleteRecord(t.Context(), running, result); !ok || err != nil {
		t.Errorf("completing on a full store = %v, %v; want true", ok, err)
	}
	advance(time.Hour - 1)
	for i := -1; i < 3; i++ {
		if got, err := s.ClaimRecord(t.Context(), numberedClaim(i, time.Hour)); err != nil || got.Result != result {
			t.Errorf("record %d is %v with error %v, want its result", i, got.State, err)
		}
	}
	if got := s.RecordStats(); got.Records != 4 || got.Bytes != 4*(3000+256) || got.Refused != 5 {
		t.Errorf("RecordStats = %+v, want 4 records, %d bytes and 5 refused", got, 4*(3000+256))
	}
	advance(1)
	keepRecord(t, s, numberedClaim(3, time.Hour), result)
}

func TestExpiredRecordsGiveTheirMemoryBack(t *testing.T) {
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	const records = 30_000
	s, advance := newRecordStore(memstore.Config{})
	keepRecord(t, s, numberedClaim(-1, time.Hour), "stays")
	before := heap()
	for i := range records {
		keepRecord(t, s, numberedClaim(i, time.Minute+time.Duration(i%97)), "")
	}
	if held, counted := heap()-before, s.RecordStats().Bytes; held > counted {
		t.Errorf("the records take %d bytes, but count for %d", held, counted)
	}
	advance(2 * time.Minute)
	for range records/1000 + 1 { // ordinary calls do the sweeping
		if got, _ := s.LookupRecord(t.Context(), numberedClaim(-1, 0).Key); got.Result != "stays" {
			t.Fatalf("the record with a longer TTL is %v", got.State)
		}
	}
	if left := heap() - before; left > 400<<10 {
		t.Errorf("%d bytes are left of %d expired records", left, records)
	}
	if got := s.RecordStats(); got.Records != 1 {
		t.Errorf("%d records are left, want 1", got.Records)
	}
}
