package console_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
	"github.com/weir/weir/store/redisstore"
)

func TestLockoutIsSeenAndLiftedFromAnotherReplica(t *testing.T) {
	onEveryStore(t, func(t *testing.T, open func() backend) {
		const limit = "2/day sliding_log lockout=48h"
		serving, d := newDesk(t, false).limit(open(), limit, false), newDesk(t, true).limit(open(), limit, false)
		serving.call("192.0.2.7", 3)

		page := d.post("?page=key", "key", "192.0.2.7").want(200, "Locked out", "2 of 2")
		page = page.press("Unblock").press("Yes, unblock").want(200, "The key was unblocked.", "2 of 2").lacks("Locked out")
		page = page.press("Reset").press("Yes, reset").want(200, "0 of 2")
		if got := d.call("192.0.2.7", 1); got != 200 {
			t.Errorf("status %d after the reset", got)
		}
		page.press("Block").want(200, "Block this key for 15 min?").press("Yes, block").want(200, "Blocked for another", "1 of 2")
		if got := serving.call("192.0.2.7", 1); got != 429 {
			t.Errorf("status %d after the block", got)
		}
		if n := serving.overview().Degraded.Total + d.overview().Degraded.Total; n > 0 {
			t.Errorf("%d decisions were degraded", n)
		}
	})
}

func TestKeyPageShowsSlotsAndSpendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, false).limit(nil, "1000/hour fixed_window", true)
		uploads := must(ratelimit.NewCap(ratelimit.CapConfig{Name: "uploads", Max: 3}))
		d.WatchCap(uploads)
		defer must(uploads.Acquire(t.Context(), "acme")).Release()
		d.call("acme", 1)
		time.Sleep(90 * time.Second)
		for _, typed := range []string{"acme", " acme\t", "\u200bacme\u00a0"} {
			d.post("?page=key", "key", typed).want(200, "1 of 1,000 999 58 min 30 s", "uploads Slots in use: 1 of 3")
		}
		d.get("?page=key&key=acme&in=uploads").want(200, "1 of 3").lacks("1,000")
		d.get("?page=key&key=acme&format=json").want(200, `"used":1,"remaining":999,"reset_seconds":3510`, `"slots":{"held":1,"max":3}`)
	})
}

func TestAddressInAnotherFormLeadsToItsKey(t *testing.T) {
	d := newDesk(t, false).limit(nil, "5/min", false)
	for typed, key := range map[string]string{
		"2001:DB8:3:4::5": "2001:db8:3:4::/64", "[2001:db8:3:4::5]:443": "2001:db8:3:4::/64",
		"192.0.2.7:50123": "192.0.2.7", "::ffff:192.0.2.7": "192.0.2.7",
	} {
		d.post("?page=key", "key", typed).want(200, "has the key "+key)
	}
	d.post("?page=key", "key", "192.0.2.7").lacks("has the key")
}

func TestNothingChangesWithoutLeaveAPostTheSameOriginAndConfirmation(t *testing.T) {
	fields := url.Values{"in": {"api"}, "key": {"acme"}, "action": {"reset"}, "confirm": {"yes"}}
	with := func(name, value string) *http.Request {
		r := form("?page=key", fields)
		r.Header.Set(name, value)
		return r
	}
	readOnly, d := newDesk(t, false).limit(nil, "1/day", true), newDesk(t, true).limit(nil, "1/day", true)
	readOnly.call("acme", 1)
	d.call("acme", 1)

	readOnly.get("?page=key&key=acme").want(200, "read-only").lacks(`name="action"`)
	readOnly.send(form("?page=key", fields)).want(403, "read-only")
	d.get("?page=key&"+fields.Encode()).want(400, "must be a POST")
	d.send(with("Sec-Fetch-Site", "cross-site")).want(403, "another site")
	d.send(with("Sec-Fetch-Site", "same-site")).want(403)
	d.send(with("Origin", "https://other.example")).want(403)
	d.send(with("Content-Type", "application/json")).want(415, "x-www-form-urlencoded")
	d.send(form("", fields)).want(400, "page=key")
	d.post("?page=key&confirm=yes", "in", "api", "key", "acme", "action", "reset").want(200, "Reset this key?").press("Cancel").want(200, "1 of 1")
	d.post("?page=key&format=json", "in", "api", "key", "acme", "action", "reset").want(428, "confirm=yes")
	d.post("?page=key", "key", "acme", "action", "reset", "confirm", "yes").want(400, `Say in "in"`)
	d.post("?page=key", "in", "apj", "key", "acme", "action", "reset", "confirm", "yes").want(404, `does not watch "apj"`)
	d.post("?page=key", "in", "api", "action", "reset", "confirm", "yes").want(400, "Give the key")
	d.post("?page=key", "in", "api", "key", "acme", "action", "wipe", "confirm", "yes").want(400, "reset, block and unblock")
	for _, bad := range []string{"", "15", "-1h", "soon"} {
		d.post("?page=key", "in", "api", "key", "other", "action", "block", "for", bad, "confirm", "yes").want(400, "24h, 15m")
	}
	if a, b := readOnly.call("acme", 1), d.call("acme", 1); a != 429 || b != 429 || readOnly.log.Len()+d.log.Len() > 0 {
		t.Fatalf("statuses %d and %d, want 429; logs %q and %q, want none", a, b, &readOnly.log, &d.log)
	}

	d.send(with("Sec-Fetch-Site", "same-origin")).want(200, "The key was reset.")
	if got := d.call("acme", 1); got != 200 || !strings.Contains(d.log.String(), `action=reset by=192.0.2.1:1234 in=api`) {
		t.Errorf("status %d, want 200; log %q", got, &d.log)
	}
}

func TestStoreThatCannotAnswerIsAnErrorAndNoZero(t *testing.T) {
	d := newDesk(t, true).limit(struct{ store.Limiter }{memstore.New(memstore.Config{})}, "5/min", true)
	d.get("?page=key&key=acme").want(503, "usage").lacks("0 of 5")
	d.post("?page=key", "in", "api", "key", "acme", "action", "block", "for", "1 H", "confirm", "yes").want(503, "may not have been done")
	if !strings.Contains(d.log.String(), "an action failed") {
		t.Errorf("log %q", &d.log)
	}
}

type backend interface {
	store.Limiter
	store.Records
}

// onEveryStore runs test with a way to open one more replica's handle on the same data.
func onEveryStore(t *testing.T, test func(t *testing.T, open func() backend)) {
	t.Run("memory", func(t *testing.T) {
		st := memstore.New(memstore.Config{})
		test(t, func() backend { return st })
	})
	t.Run("postgres", func(t *testing.T) {
		db := pgtest.New(t)
		test(t, func() backend { return db.Store(t) })
	})
	for name, start := range map[string]func(*testing.T) string{
		"miniredis": func(t *testing.T) string { return miniredis.RunT(t).Addr() },
		"redis":     func(t *testing.T) string { return redistest.Start(t).Addr },
	} {
		t.Run(name, func(t *testing.T) {
			addr := start(t)
			test(t, func() backend {
				st := must(redisstore.New(redistest.Client(t, addr), redisstore.Config{}))
				t.Cleanup(func() { _ = st.Close() })
				return st
			})
		})
	}
}
