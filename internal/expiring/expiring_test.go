package expiring

import (
	"maps"
	"slices"
	"testing"
	"time"
)

func at(second int64) time.Time { return time.Unix(second, 0) }

func wantKeys(t *testing.T, m *Map[string, int], now time.Time, want ...string) {
	t.Helper()
	if got := slices.Sorted(maps.Keys(maps.Collect(m.All(now)))); !slices.Equal(got, want) {
		t.Errorf("keys %q, want %q", got, want)
	}
}

func TestUnusedEntriesExpire(t *testing.T) {
	var dropped []string
	m := &Map[string, int]{Max: 9, TTL: 10 * time.Second, Dropped: func(k string, _ int) { dropped = append(dropped, k) }}
	m.Set("used", 1, at(0))
	m.Set("idle", 2, at(0))
	m.Get("used", at(9))
	wantKeys(t, m, at(10), "used")
	if v, ok := m.Get("used", at(18)); v != 1 || !ok || m.Len() != 1 {
		t.Errorf("got %d, %v with %d entries; want 1, true with 1", v, ok, m.Len())
	}
	if _, ok := m.Get("used", at(28)); ok || !slices.Equal(dropped, []string{"idle", "used"}) {
		t.Errorf("found %v, dropped %q", ok, dropped)
	}
}

func TestAFullMapDropsTheLeastRecentlyUsed(t *testing.T) {
	m := &Map[string, int]{Max: 2, TTL: time.Hour}
	m.Set("a", 0, at(0))
	m.Set("b", 0, at(1))
	m.Get("a", at(2))
	m.Set("c", 0, at(3))
	m.Set("c", 1, at(4))
	wantKeys(t, m, at(4), "a", "c")
}

func TestBusyEntriesStayButNeverBreakTheBound(t *testing.T) {
	m := &Map[string, int]{Max: 2, TTL: time.Second, Busy: func(v int) bool { return v > 0 }}
	m.Set("busy", 1, at(0))
	m.Set("idle", 0, at(99))
	m.Set("new", 1, at(99))
	wantKeys(t, m, at(999), "busy", "new")
	if m.Set("third", 1, at(999)); m.Len() != 2 {
		t.Errorf("%d entries, want 2", m.Len())
	}
}
