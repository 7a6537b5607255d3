package retryclient_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/retry"
)

const second = time.Second

func saying(body string, answer step) step {
	return func(req *http.Request) (*http.Response, error) {
		resp, err := answer(req)
		resp.Body, resp.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
		return resp, err
	}
}

func TestTheWaitsThatRealAPIsMean(t *testing.T) {
	const message = `{"message":"You have exceeded a secondary rate limit. Please wait a few minutes before you try again."}`
	primary := []string{"X-RateLimit-Remaining: 4000", "X-RateLimit-Reset: 3000"}
	minutes := []time.Duration{0, time.Minute, 3 * time.Minute, 7 * time.Minute}
	for name, c := range map[string]struct {
		answer step
		times  []time.Duration
	}{
		"a reset alone":        {reply(429, "X-RateLimit-Reset: 7"), []time.Duration{0, 7 * second}},
		"a reset, with room":   {reply(429, "X-RateLimit-Remaining: 3", "X-RateLimit-Reset: 7"), []time.Duration{0, 7 * second}},
		"but only on a 429":    {reply(503, "X-RateLimit-Remaining: 3", "X-RateLimit-Reset: 7"), []time.Duration{0, 100 * ms}},
		"in RateLimit":         {reply(429, `RateLimit: "a";r=2;t=7`), []time.Duration{0, 7 * second}},
		"in microseconds":      {reply(429, "X-RateLimit-Reset: 946684807000000"), []time.Duration{0, 7 * second}},
		"the first window":     {reply(429, "X-RateLimit-Limit: 1, 15000", "X-RateLimit-Remaining: 0, 900", "X-RateLimit-Reset: 1, 1419704"), []time.Duration{0, second}},
		"the second window":    {reply(429, "X-RateLimit-Limit: 1, 15000", "X-RateLimit-Remaining: 1, 0", "X-RateLimit-Reset: 1, 40"), []time.Duration{0, 40 * second}},
		"one without a limit":  {reply(429, "X-RateLimit-Limit: 50, 0", "X-RateLimit-Remaining: 0, 0", "X-RateLimit-Reset: 1, 1419704"), []time.Duration{0, second}},
		"rounded down":         {reply(429, "Retry-After: 0"), []time.Duration{0, 100 * ms, second}},
		"a redirect":           {reply(307, "Location: /b", "Retry-After: 7"), []time.Duration{0, 7 * second}},
		"GitHub's 403":         {saying(message, reply(403, primary...)), minutes},
		"GitHub's 429":         {saying(message, reply(429, primary...)), minutes},
		"GitHub's, with a say": {saying(message, reply(403, "Retry-After: 7")), []time.Duration{0, 7 * second}},
		"the quota nearest its end": {reply(429,
			"X-RateLimit-Limit-Requests: 100", "X-RateLimit-Remaining-Requests: 90", "X-RateLimit-Reset-Requests: 1s",
			"X-RateLimit-Limit-Tokens: 90000", "X-RateLimit-Remaining-Tokens: 500", "X-RateLimit-Reset-Tokens: 7s"), []time.Duration{0, 7 * second}},
	} {
		virtual(t, name, func(t *testing.T) {
			s := play(c.answer)
			get(t.Context(), newClient(t, s, retryclient.Config{Backoff: exact}))
			wantAll(t, "attempts", s.times()[:min(s.count(), len(c.times))], c.times...)
		})
	}
}

func TestAnother403KeepsItsBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, body := new(script), strings.Repeat("no ", 9000)
		s.steps = []step{saying(body, reply(403, "X-GitHub-Request-Id: 1"))}
		want(t, "the body is whole", get(t.Context(), newClient(t, s, retryclient.Config{})).body == body, true)
		want(t, "attempts", s.count(), 1)
	})
}

func TestARedirectThatAsksForTooLongAWaitIsNotFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(reply(303, "Location: /b", "Retry-After: 600"))
		e := doubtful(post(t.Context(), newClient(t, s, retryclient.Config{})))
		want(t, "RetryAfter", e.RetryAfter, 10*time.Minute)
		want(t, "attempts", s.count(), 1)
	})
}

func TestALongHoldIsCheckedWithAProbe(t *testing.T) {
	for name, word := range map[string]step{"a reset": left(0, 60_000), "a wait": reply(429, "Retry-After: 999999")} {
		virtual(t, name+" that is false", func(t *testing.T) {
			s := play(word, reply(200))
			client := newClient(t, s, retryclient.Config{Pace: true})
			for range 5 {
				get(t.Context(), client)
				time.Sleep(30 * second)
			}
			wantAll(t, "attempts", s.times(), 0, 90*second, 120*second)
		})
	}
	virtual(t, "that is true", func(t *testing.T) {
		s := play(reply(429, "Retry-After: 3000"))
		client := newClient(t, s, retryclient.Config{Pace: true})
		for range 100 {
			together(8, func(i int) { time.Sleep(time.Duration(i)); get(t.Context(), client) })
			time.Sleep(10*second - 7)
		}
		wantAll(t, "attempts", s.times(), 0, 90*second, 270*second, 630*second)
	})
	virtual(t, "for which a bulk job waits", func(t *testing.T) {
		s := play(left(0, 9_000_000), reply(200))
		want(t, "lost", runJob(t, newClient(t, s, retryclient.Config{Profile: retry.Bulk}), 8, 100), 0)
		want(t, "took", time.Since(s.start), 90*second)
	})
}

// isHeld reports whether pacing keeps a request back for over a second.
func isHeld(t *testing.T, client *http.Client, url string, fields ...string) bool {
	return errors.Is(do(client, request(within(t, second), "GET", url, nil, fields...)).err, retryclient.ErrNoQuota)
}

func TestHeadersFromACachePaceNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for age, held := range map[string]bool{"300": false, "0": true} {
			client := newClient(t, reply(200, "Age: "+age, "RateLimit: limit=10, remaining=0, reset=30"), retryclient.Config{Pace: true})
			get(t.Context(), client)
			want(t, "held after Age "+age, isHeld(t, client, api), held)
		}
	})
}

func TestQuotasAreKeptApartByResource(t *testing.T) {
	for _, base := range []string{"https://api.test", "https://api.test/api/v3"} {
		virtual(t, base, func(t *testing.T) {
			spent := map[string]bool{"search": true}
			client := newClient(t, step(func(req *http.Request) (*http.Response, error) {
				resource, left := "core", 4000
				if _, rest, ok := strings.Cut(req.URL.Path, "/search/"); ok {
					resource = strings.NewReplacer("code", "code_search", "issues", "search", "users", "search").Replace(rest)
				}
				if spent[resource] {
					left = 0
				}
				return reply(200, "X-RateLimit-Resource: "+resource, fmt.Sprint("X-RateLimit-Remaining: ", left), "X-RateLimit-Reset: 50")(req)
			}), retryclient.Config{Pace: true})
			held := func(paths ...string) (got []bool) {
				for _, path := range paths {
					got = append(got, isHeld(t, client, base+path))
				}
				return got
			}
			wantAll(t, "held", held("/search/code", "/search/issues", "/search/issues", "/repos/a", "/search/code", "/users/b"), false, false, true, false, false, false)
			spent["core"] = true
			wantAll(t, "held once core is spent", held("/repos/c", "/repos/d", "/users/e", "/search/code"), false, true, true, false)
		})
	}
}

func TestCostIsNotChargedToAQuotaOfOutputTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quota := func(kind string, left int) step {
			return reply(200, fmt.Sprintf("Anthropic-Ratelimit-%s-Tokens-Remaining: %d", kind, left), "Anthropic-Ratelimit-"+kind+"-Tokens-Reset: 6")
		}
		s := play(quota("Output", 100), quota("Output", 0), quota("Input", 100))
		client := newClient(t, s, retryclient.Config{Pace: true})
		for range 4 {
			get(retryclient.WithOptions(t.Context(), retryclient.Options{Cost: 5000}), client)
		}
		wantAll(t, "attempts", s.times(), 0, 0, 6*second, 12*second)
	})
}

func TestACredentialThatIsSignedAnewSharesOnePacer(t *testing.T) {
	for _, form := range []string{ // WHO is the account, and NEW differs each time
		"Authorization: AWS4-HMAC-SHA256 Credential=WHO/2026010NEW/eu-west-1/s3/aws4_request, SignedHeaders=host, Signature=NEW\nX-Amz-Security-Token: NEW",
		`Authorization: OAuth oauth_consumer_key="app", oauth_nonce="NEW", oauth_signature="NEW", oauth_token="WHO"`,
		`Authorization: Digest username="WHO", realm="r", nonce="NEW", response="NEW"`,
		`Authorization: Hawk id="WHO", ts="NEW", nonce="NEW", mac="NEW"`,
		"Authorization: SharedKey WHO:NEW",
		"Authorization: Bearer JWT",
		"Authorization: Bearer WHO\nX-Session-Id: NEW\nX-Page-Token: NEW\nX-Routing-Key: NEW",
		"X-Api-Key: WHO\nX-Api-Signature: NEW\nX-Auth-Nonce: NEW",
		"X-Vault-Token: WHO\nX-Csrf-Token: NEW",
	} {
		virtual(t, form, func(t *testing.T) {
			client := newClient(t, left(0, 30), retryclient.Config{Pace: true})
			held := func(who, fresh string) bool {
				claims := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"sub":%q,"iat":%s}`, who, fresh))
				return isHeld(t, client, api, strings.Split(strings.NewReplacer("WHO", who, "NEW", fresh, "JWT", "eyJhbGciOiJFUzI1NiJ9."+claims+"."+fresh).Replace(form), "\n")...)
			}
			wantAll(t, "held", []bool{held("ann", "1"), held("ann", "2"), held("bob", "3")}, false, true, false)
		})
	}
}

func TestWhenEveryTargetMustWaitTheOneThatIsReadyFirstIsTaken(t *testing.T) {
	limited := func(period time.Duration) *ratelimit.Limiter {
		limiter, _ := ratelimit.New(ratelimit.Config{Limits: []ratelimit.Limit{{Count: 1, Period: period}}})
		return limiter
	}
	for host, periods := range map[string][2]time.Duration{"api.test": {2 * second, time.Hour}, "spare.test": {time.Minute, 2 * second}} {
		virtual(t, "by the Limiter, at "+host, func(t *testing.T) {
			s, targets := play(reply(200)), pair()
			targets[0].Limiter, targets[1].Limiter = limited(periods[0]), limited(periods[1])
			want(t, "lost", runJob(t, newClient(t, s, retryclient.Config{Targets: targets}), 1, 3), 0)
			wantAll(t, "hosts", s.hosts(), "api.test", "spare.test", host)
			want(t, "took", time.Since(s.start), 2*second)
		})
		virtual(t, "by 429s, at "+host, func(t *testing.T) {
			s := play(reply(429, fmt.Sprint("Retry-After: ", periods[0].Seconds())), reply(429, fmt.Sprint("Retry-After: ", periods[1].Seconds())), reply(200))
			want(t, "status", post(t.Context(), newClient(t, s, retryclient.Config{Targets: pair(), Backoff: exact})).status, 200)
			wantAll(t, "hosts", s.hosts(), "api.test", "spare.test", host)
			want(t, "took", time.Since(s.start), 2*second)
		})
	}
}

func TestAnAttemptThatNeverReachedAServerIsRefunded(t *testing.T) {
	for perRequest, remaining := range map[bool]int64{false: 90, true: 99} {
		virtual(t, fmt.Sprint("PerRequest ", perRequest), func(t *testing.T) {
			limit := ratelimit.Limit{Count: 100, Period: 24 * time.Hour, Algorithm: ratelimit.FixedWindow, PerRequest: perRequest}
			limiter, _ := ratelimit.New(ratelimit.Config{Limits: []ratelimit.Limit{limit}})
			client := newClient(t, play(fail(errRefused), fail(errReset), fail(errRefused)), retryclient.Config{Limiter: limiter})
			get(retryclient.WithOptions(t.Context(), retryclient.Options{Cost: 10}), client)
			d, _ := limiter.Peek(t.Context(), "api.test")
			want(t, "remaining", d.Remaining, remaining)
		})
	}
}

func TestAProxysRefusalOfATunnelIsFinal(t *testing.T) {
	for status, tries := range map[string]int32{
		"403 Forbidden": 1, "403 URLBlocked": 1, "403 Access Violation": 1, "407 Proxy Authentication Required": 1,
		"407 Proxy Authentication Required ( Access to the Web Proxy filter is denied. )": 1,
		"502 Bad Gateway": 4, "503 Service Unavailable": 4,
	} {
		virtual(t, status, func(t *testing.T) {
			var connects atomic.Int32
			_, transport := serve(t, false, func(w http.ResponseWriter, _ *http.Request) {
				connects.Add(1)
				conn, _, _ := http.NewResponseController(w).Hijack()
				defer conn.Close()
				fmt.Fprintf(conn, "HTTP/1.1 %s\r\nContent-Length: 0\r\n\r\n", status)
			})
			transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: "proxy.test"})
			a := post(t.Context(), newClient(t, transport, retryclient.Config{}))
			want(t, fmt.Sprint("CONNECTs, with ", a.err), connects.Load(), tries)
			want(t, "MaybeProcessed", doubtful(a) != nil, false)
		})
	}
}
