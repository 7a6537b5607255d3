package retryclient_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/retry"
)

func TestADeadHostGetsLittleMoreThanItsLoad(t *testing.T) {
	const requests = 10_000
	for _, c := range []struct {
		callers int
		pause   time.Duration
	}{{1, 0}, {1, time.Second}, {100, 0}} {
		virtual(t, fmt.Sprint(c), func(t *testing.T) {
			s := play(func(*http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: http.StatusServiceUnavailable}, nil
			})
			transport, req := newClient(t, s, retryclient.Config{}).Transport, request(t.Context(), "GET", api, nil)
			together(c.callers, func(int) {
				for range requests / c.callers {
					_, _ = transport.RoundTrip(req)
					time.Sleep(c.pause)
				}
			})
			if load := float64(s.count()) / requests; load > 1.15 || load < 1.05 {
				t.Errorf("%.3f times the load, want 1.05 to 1.15", load)
			}
		})
	}
}

// spent returns a client whose reserve of 3 for api.test has been used.
func spent(t *testing.T, s *script, cfg retryclient.Config) (attempts func(url string) int) {
	cfg.Budget, cfg.Backoff = retry.Budget{Reserve: 3, Ratio: 0.001}, exact
	client := newClient(t, s, cfg)
	attempts = func(url string) int {
		before := s.count()
		do(client, request(t.Context(), "GET", url, nil))
		return s.count() - before
	}
	want(t, "attempts of a quiet client", attempts(api), 4)
	return attempts
}

func TestTheBudgetIsPerHostAndItsReserveComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempts := spent(t, play(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/ok" {
				return reply(200)(req)
			}
			return reply(503)(req)
		}), retryclient.Config{})
		want(t, "with the reserve spent", attempts(api), 1)
		want(t, "another spelling of the host", attempts("https://API.test:443/"), 1)
		want(t, "another host", attempts("https://other.test/"), 4)
		attempts("https://api.test/ok")
		want(t, "after one success", attempts(api), 2)
		time.Sleep(10 * time.Second)
		want(t, "after a quiet window", attempts(api), 4)
	})
}

func TestARetryAtTheTimeA429NamedIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for name, c := range map[string]struct {
			step step
			want int
		}{
			"429 with a wait": {reply(429, "Retry-After: 1"), 4},
			"429 with none":   {reply(429), 1},
			"503 with a wait": {reply(503, "Retry-After: 1"), 1},
		} {
			s := play(c.step)
			get(t.Context(), newClient(t, s, retryclient.Config{Budget: retry.Budget{Reserve: -1}}))
			want(t, name, s.count(), c.want)
		}
	})
}

func TestStatePerHostIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempts := spent(t, play(reply(503)), retryclient.Config{MaxHosts: 2})
		attempts("https://b.test/")
		want(t, "while remembered", attempts(api), 1)
		attempts("https://c.test/")
		attempts("https://d.test/")
		want(t, "once pushed out", attempts(api), 4)
	})
}
