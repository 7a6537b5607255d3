package policy_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/retry"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// A network answers in place of every host: 503 for down.test, and else 200.
type network struct{ sent []string }

func (n *network) RoundTrip(r *http.Request) (*http.Response, error) {
	n.sent = append(n.sent, strings.TrimSpace(r.URL.Host+r.URL.Path+" "+r.Header.Get("Authorization")))
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Request: r, ContentLength: -1, Body: unread{strings.NewReader("ok")}}
	if r.URL.Host == "down.test" {
		resp.StatusCode = http.StatusServiceUnavailable
	}
	return resp, nil
}

type unread struct{ *strings.Reader }

func (unread) Close() error { return nil }

// A caller is a rig with a client.
type caller struct {
	*rig
	network
	client *retryclient.Transport
}

func targets(lines ...string) string {
	return "version: 1\ntargets:\n  " + strings.Join(lines, "\n  ") + "\n"
}

func newCaller(t *testing.T, text string, own ...retryclient.Target) *caller {
	t.Helper()
	c := new(caller)
	var err error
	c.client, err = retryclient.NewTransport(retryclient.Config{Transport: &c.network, Targets: own})
	must(t, err)
	c.rig = newRig(t, text, func(cfg *policy.Config) { cfg.Transport = c.client })
	return c
}

// call checks where a GET is sent. Its body stays open until the result is called.
func (c *caller) call(url string, want ...string) (done func()) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	must(c.t, err)
	c.sent = nil
	resp, err := c.client.RoundTrip(r)
	if !slices.Equal(c.sent, want) {
		c.t.Errorf("%s: sent to %q (error %v), want %q", url, c.sent, err, want)
	}
	return func() {
		if cancel(); err == nil {
			_ = resp.Body.Close()
		}
	}
}

func TestTargetRetriesAndFallsBackAsTheFileSays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCaller(t, targets("main: {url: 'http://down.test/v1', fallbacks: SPARE, retry: {max_attempts: 2}}", "Spare: {url: 'http://spare.test'}"))
		c.call("http://down.test/v1/a", "down.test/v1/a", "down.test/v1/a", "spare.test/a")()
		c.reload(targets("main: {url: 'http://down.test/v1', retry: {max_attempts: 1}}"))
		c.call("http://down.test/v1/a", "down.test/v1/a")()
	})
}

func TestTargetKeepsItsLimitsAndSlotsOverAReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCaller(t, targets("a: {url: 'http://a.test', limits: 2/day}", "b: {url: 'http://b.test', concurrency: 1}"))
		c.call("http://a.test", "a.test")()
		first := c.call("http://b.test", "b.test")
		c.reload(targets("b: {url: 'http://b.test', concurrency: 2}", "a: {url: 'http://a.test', limits: [9/h, 2/day]}"))
		c.call("http://a.test", "a.test")()
		c.call("http://a.test")()
		defer c.call("http://b.test", "b.test")()
		c.call("http://b.test")()
		first()
		c.call("http://b.test", "b.test")()
		if got := slices.Compact(c.charged()); !slices.Equal(got, []string{"target a"}) {
			t.Errorf("the limiter's hook got %q, want the target's name", got)
		}

		before := c.client.Targets()
		must(t, c.Reload())
		if after := c.client.Targets(); after[0].Cap != before[0].Cap || after[1].Limiter != before[1].Limiter {
			t.Error("an unchanged target got a new Cap or Limiter, so its waiters can be overtaken")
		}
	})
}

func TestShutdownFreesATargetsSlotsAlsoFromBeforeAReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCaller(t, targets("a: {url: 'http://a.test', concurrency: 1}"))
		defer c.call("http://a.test", "a.test")()
		first := c.client.Targets()[0].Cap
		c.reload(targets("a: {url: 'http://a.test', concurrency: 2}"))
		c.reload(targets("a: {url: 'http://a.test', concurrency: 3}"))
		defer c.call("http://a.test", "a.test")()
		must(t, c.Shutdown(t.Context()))
		if before, now := first.InFlight(), c.client.Targets()[0].Cap.InFlight(); before != 0 || now != 0 {
			t.Errorf("got %d slots held under the first cap and %d under the latest, want none", before, now)
		}
	})
}

func TestFileIsLaidOverTheProgramsTargets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sign := func(out, _ *http.Request) error { out.Header.Set("Authorization", "signed"); return nil }
		c := newCaller(t, targets("main: {retry: {max_attempts: 1}, fallbacks: [spare], provider: ACME}"),
			retryclient.Target{Name: "Main", URL: "http://down.test", Rewrite: sign, MaxAttempts: 2},
			retryclient.Target{Name: "Spare", URL: "http://spare.test", Provider: "Acme"})
		c.call("http://down.test", "down.test signed", "spare.test")()
		if got := c.client.Targets()[0]; got.Name != "Main" || got.Provider != "Acme" {
			t.Errorf("got %q of %q, want the program's spelling", got.Name, got.Provider)
		}
		c.reload("version: 1\ntargets: {}")
		c.call("http://down.test", "down.test signed", "down.test signed")()
	})
}

func TestMalformedTargetKeepsItsLastGoodValue(t *testing.T) {
	c := newCaller(t, targets("bad: {provider: old}", "good: {provider: old}", "gone: {provider: old}", "first: {provider: old}"))
	c.reloadBroken(targets("first: {provider: new, fallbacks: second}", "second: {fallbacks: third}", "third: {limits: lots}",
		"new: {provider: new, fallbacks: bad}", "good: {provider: new}", "bad: {provider: new, retry: 3}"))
	var got []string
	for _, target := range c.client.Targets() {
		got = append(got, target.Name+" "+target.Provider)
	}
	if want := []string{"bad old", "good new", "gone old", "first old", "new new"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTargetsWithNoClientAreReported(t *testing.T) {
	if log := newRig(t, targets("a: {}")).logged(); !strings.Contains(log, "Config.Transport") {
		t.Errorf("got the log %q, want a warning", log)
	}
}

// A fleetLog remembers the names that have joined, as a shared store does.
type fleetLog struct {
	*memstore.Store
	store.Fleet
	names map[string]bool
}

func (f fleetLog) Join(name string) { f.names[name] = true }

func TestRulesAndPlansLeaveNoNamesInTheStore(t *testing.T) {
	fleet := fleetLog{Store: memstore.New(memstore.Config{}), names: map[string]bool{}}
	g := newRig(t, rules("/a: {limits: 1/s, concurrency: 1}"), func(c *policy.Config) { c.Name, c.Store = "api", fleet })
	g.reload(rules("/b: {limits: 1/s, concurrency: 1}") + plans)
	if len(fleet.names) != 1 || !fleet.names["api"] {
		t.Errorf("got the names %v, want the Policy's alone", fleet.names)
	}
}

func TestTargetNamesAProfileAndTheSettingsForStreams(t *testing.T) {
	c := newCaller(t, targets("a: {records: eu, retry: {profile: Bulk, hedge_after: 50ms, first_byte_timeout: 2s, body_idle_timeout: 3s, resume: true}}"))
	c.reloadBroken(targets("a: {retry: {profile: standard}}"))
	got := c.client.Targets()[0]
	if got.Records != "eu" || got.Profile != retry.Bulk || got.Hedge.After != 50*time.Millisecond ||
		got.FirstByteTimeout != 2*time.Second || got.BodyIdleTimeout != 3*time.Second || !got.Resume {
		t.Errorf("got %+v, want the first file's settings", got)
	}
}
