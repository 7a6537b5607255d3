package clients

import (
	"bufio"
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"

	"github.com/weir/weir/retryclient"
)

// A limitedServer starts a server that admits two requests a second.
type limitedServer func(*testing.T) (url string)

func serveBehind(t *testing.T, limit func(http.Handler) http.Handler) string {
	server := httptest.NewServer(limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	t.Cleanup(server.Close)
	return server.URL
}

func startHTTPRate(t *testing.T) string {
	return serveBehind(t, httprate.LimitBy(2, time.Second, httprate.Key("all")))
}

func startThrottled(t *testing.T) string {
	store, err := memstore.NewCtx(1)
	if err != nil {
		t.Fatal(err)
	}
	limiter, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerSec(2), MaxBurst: 1})
	if err != nil {
		t.Fatal(err)
	}
	return serveBehind(t, (&throttled.HTTPRateLimiterCtx{RateLimiter: limiter}).RateLimit)
}

func express(style string) limitedServer {
	return func(t *testing.T) string {
		cmd := command(t, "node", "express.js")
		if _, err := cmd.StdinPipe(); err != nil {
			t.Fatal(err)
		}
		out, err := cmd.StdoutPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
		url, err := bufio.NewReader(out).ReadString('\n')
		if err != nil {
			t.Fatal(err)
		}
		return strings.TrimSpace(url) + "/" + style
	}
}

// sendUntilSlowed sends requests, all of which must succeed, until the limit has
// delayed two. It returns how many attempts were refused.
func sendUntilSlowed(t *testing.T, url string, pace bool) (refused int) {
	slowed := 0
	client, err := retryclient.New(retryclient.Config{Pace: pace, Hooks: []retryclient.Hook{func(_ context.Context, e retryclient.Event) {
		switch {
		case e.Kind == retryclient.KindAttempt && e.Status == http.StatusTooManyRequests:
			refused++
		case e.Kind == retryclient.KindRetry && e.Duration >= time.Second, e.Kind == retryclient.KindHold:
			slowed++
		}
	}}})
	if err != nil {
		t.Fatal(err)
	}
	for sent := 0; slowed < 2; sent++ {
		resp, err := client.Get(url)
		if err != nil {
			t.Fatal(err)
		}
		if resp.Body.Close(); resp.StatusCode != http.StatusOK || sent == 100 {
			t.Fatalf("request %d: %s, after %d delays", sent, resp.Status, slowed)
		}
	}
	return refused
}

func TestRetryclientGetsThroughOtherLimiters(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]limitedServer{
		"httprate": startHTTPRate, "throttled": startThrottled,
		"express legacy": express("legacy"), "express draft 6": express("draft-6"), "express draft 7": express("draft-7"), "express draft 8": express("draft-8"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if sendUntilSlowed(t, start(t), false) == 0 {
				t.Error("nothing was refused")
			}
		})
		t.Run(name+", paced", func(t *testing.T) {
			t.Parallel()
			// httprate's reset is its window's end, when the window before still counts in full.
			if refused := sendUntilSlowed(t, start(t), true); refused > 0 && name != "httprate" {
				t.Errorf("%d attempts were refused", refused)
			}
		})
	}
}
