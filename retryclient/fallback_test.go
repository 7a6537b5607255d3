package retryclient_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/cookiejar"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/breaker"
)

// pair is the API, and a spare on another host.
func pair() []retryclient.Target {
	return []retryclient.Target{
		{Name: "main", URL: "https://api.test/v1", Fallbacks: []string{"spare"}},
		{Name: "spare", URL: "https://spare.test/api/v2/"},
	}
}

func urls(s *script) []string { return each(s, func(a arrival) string { return a.URL.String() }) }

func TestFallbacksExpandDepthFirstWithoutRepeats(t *testing.T) {
	var targets []retryclient.Target
	for name, fallbacks := range map[string][]string{"api": {"b", "c", "api"}, "b": {"d", "api"}, "c": {"d", "e"}, "d": {"b"}, "e": nil} {
		targets = append(targets, retryclient.Target{Name: name, URL: "https://" + name + ".test", Fallbacks: fallbacks})
	}
	s := play(reply(503))
	want(t, "status", get(t.Context(), newClient(t, s, retryclient.Config{MaxAttempts: 1, Targets: targets})).status, 503)
	wantAll(t, "hosts", s.hosts(), "api.test", "b.test", "d.test", "c.test", "e.test")
}

func TestWhatFailsOver(t *testing.T) {
	for name, c := range map[string]struct {
		main      step
		attempts  int  // at main, of a GET
		get, post bool // whether a GET and a POST with an added key move
	}{
		"503":                  {reply(503), 2, true, false},
		"503 with Retry-After": {reply(503, "Retry-After: 1"), 2, true, false},
		"503 that ran nothing": {reply(503, "Weir-Not-Processed: true"), 2, true, true},
		"429 with a wait":      {reply(429, "Retry-After: 1"), 1, true, true},
		"401":                  {reply(401), 1, true, false},
		"403":                  {reply(403), 1, true, false},
		"404":                  {reply(404), 1, false, false},
		"should not retry":     {reply(503, "X-Should-Retry: false"), 1, true, false},
		"refused dial":         {fail(errRefused), 2, true, true},
		"timeout":              {hang, 2, true, false},
	} {
		virtual(t, name, func(t *testing.T) {
			s := play(byHost(map[string]step{"api.test": c.main}))
			client := newClient(t, s, retryclient.Config{MaxAttempts: 2, Targets: pair(), AddIdempotencyKey: true})
			want(t, "GET moved", get(t.Context(), client).status == 200, c.get)
			want(t, "attempts at main", strings.Count(strings.Join(s.hosts(), " "), "api.test"), c.attempts)
			want(t, "keyed POST moved", post(t.Context(), client).status == 200, c.post)
			want(t, "POST with the caller's key moved", post(t.Context(), client, "Idempotency-Key: k").status == 200, false)
			safe := retryclient.WithOptions(t.Context(), retryclient.Options{Safety: retryclient.Safe})
			want(t, "safe POST moved", post(safe, client).status == 200, c.get)
		})
	}
}

func TestOneAttemptThatMayHaveRunPinsAPaymentToItsTarget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(fail(errReset), reply(429, "Retry-After: 1"), fail(errRefused))
		post(t.Context(), newClient(t, s, retryclient.Config{Targets: pair()}), "Idempotency-Key: k")
		wantAll(t, "hosts", s.hosts(), "api.test", "api.test", "api.test", "api.test")
	})
}

func TestAHopThatIsOpenFullOrOutOfQuotaIsSkipped(t *testing.T) {
	for name, block := range map[string]func(*testing.T, *retryclient.Config) step{
		"open": func(t *testing.T, cfg *retryclient.Config) step {
			cfg.Breakers = newBreakers(t, breaker.Config{Failures: 1})
			return reply(500)
		},
		"full": func(_ *testing.T, cfg *retryclient.Config) step {
			cfg.Targets[0].MaxConcurrent = 1
			return reply(200)
		},
		"full in the fleet": func(t *testing.T, cfg *retryclient.Config) step {
			cfg.Targets[0].Cap = newCap(t, nil, 1)
			return reply(200)
		},
		"limited": func(t *testing.T, cfg *retryclient.Config) step {
			cfg.Targets[0].Limiter = newLimiter(t, nil, ratelimit.PerMinute(1))
			return reply(200)
		},
		"paced": func(_ *testing.T, cfg *retryclient.Config) step {
			cfg.Pace = true
			return reply(200, "RateLimit: limit=1, remaining=0, reset=30")
		},
	} {
		virtual(t, name, func(t *testing.T) {
			cfg := retryclient.Config{Targets: pair()}
			s := play(block(t, &cfg), reply(200))
			client := newClient(t, s, cfg)
			first, err := client.Do(request(t.Context(), "POST", api, nil))
			if err != nil {
				t.Fatal(err)
			}
			defer first.Body.Close()
			stream := request(t.Context(), "POST", api, &countedBody{Reader: strings.NewReader("pay")})
			stream.ContentLength = -1
			want(t, "status", do(client, stream).status, 200)
			wantAll(t, "hosts", s.hosts(), "api.test", "spare.test")
			wantAll(t, "bodies", s.bodies(), "", "pay")
			wantAll(t, "times", s.times(), 0, 0)
		})
	}
}

func TestATargetIsWaitedForWhenItsFallbacksAreOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		breakers := newBreakers(t, breaker.Config{Failures: 1})
		_ = breakers.Run(t.Context(), breaker.Target{Name: "spare"}, func(context.Context) error { return io.EOF })
		s := play(reply(429, "Retry-After: 1"), reply(401))
		a := get(t.Context(), newClient(t, s, retryclient.Config{Targets: pair(), Breakers: breakers}))
		wantAll(t, "hosts", s.hosts(), "api.test", "api.test")
		want(t, "the last real response", a.body, "Unauthorized")
	})
}

func TestAllHopsShareOneDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		targets := pair()
		targets[0].AttemptTimeout, targets[0].MaxAttempts = 3*time.Second, 1
		s := play(hang)
		get(t.Context(), newClient(t, s, retryclient.Config{Targets: targets, MaxElapsed: 5 * time.Second}))
		wantAll(t, "attempts", s.times(), 0, 3*time.Second)
		want(t, "took", time.Since(s.start), 5*time.Second)
	})
}

func TestCredentialsStayWithTheirHost(t *testing.T) {
	secrets := []string{"Authorization", "Cookie", "X-Api-Key", "Private-Token", "X-Tenant"}
	for name, c := range map[string]struct {
		spare retryclient.Target
		url   string
		kept  string
	}{
		"another host":   {spare: retryclient.Target{URL: "https://spare.test/v2"}, url: "https://spare.test/v2/a%2Fb?author=me"},
		"another port":   {spare: retryclient.Target{URL: "https://api.test:8443"}, url: "https://api.test:8443/a%2Fb?author=me"},
		"without TLS":    {spare: retryclient.Target{URL: "http://api.test/v1"}, url: "http://api.test/v1/a%2Fb?author=me"},
		"the same host":  {spare: retryclient.Target{URL: "https://api.test/v2"}, url: "https://me:pw@api.test/v2/a%2Fb?api_key=s&author=me&%6bey=s", kept: "sssss"},
		"moved by a hop": {spare: retryclient.Target{Rewrite: func(out, _ *http.Request) error { out.URL.Host = "spare.test"; return nil }}, url: "https://spare.test/v1/a%2Fb?author=me"},
		"passed on by a hop": {spare: retryclient.Target{URL: "https://spare.test", Rewrite: func(out, in *http.Request) error {
			out.Header.Set("Authorization", in.Header.Get("Authorization"))
			return nil
		}}, url: "https://spare.test/a%2Fb?author=me", kept: "s"},
		"its own": {spare: retryclient.Target{Rewrite: func(out, _ *http.Request) error {
			out.URL.Host = "spare.test"
			out.Header.Set("Authorization", "own")
			return nil
		}}, url: "https://spare.test/v1/a%2Fb?author=me", kept: "own"},
	} {
		t.Run(name, func(t *testing.T) {
			s, targets := play(reply(401), reply(200)), pair()
			targets[1], targets[1].Name = c.spare, "spare"
			req := request(t.Context(), "GET", "https://me:pw@api.test/v1/a%2Fb?api_key=s&author=me&%6bey=s", nil, "Idempotency-Key: k", "Accept: a")
			for _, name := range secrets {
				req.Header.Set(name, "s")
			}
			do(newClient(t, s, retryclient.Config{Targets: targets, Credentials: []string{"x-tenant"}}), req)
			got, kept := s.seen[1], ""
			for _, name := range secrets {
				kept += got.Header.Get(name)
			}
			want(t, "URL", got.URL.String(), c.url)
			want(t, "credentials", kept, c.kept)
			want(t, "other fields", got.Header.Get("Idempotency-Key")+got.Header.Get("Accept"), "ka")
			want(t, "Host is the caller's", got.Host == "api.test", c.kept == "sssss")
			want(t, "the caller's fields", len(req.Header), 7)
		})
	}
}

func TestAFallbacksCookiesAreNotFiledUnderTheCallersHost(t *testing.T) {
	client := newClient(t, play(reply(401), reply(200, "Set-Cookie: a=b")), retryclient.Config{Targets: pair()})
	client.Jar, _ = cookiejar.New(nil)
	req := request(t.Context(), "GET", api, nil)
	want(t, "status", do(client, req).status, 200)
	want(t, "cookies", len(client.Jar.Cookies(req.URL)), 0)
}

func TestAFallbacksRedirectDoesNotGetTheCallersCredentials(t *testing.T) {
	s := play(reply(401), reply(302, "Location: https://spare.test/b"), reply(302, "Location: /c"), reply(302, "Location: "+api), reply(200))
	get(t.Context(), newClient(t, s, retryclient.Config{Targets: pair()}), "X-Api-Key: s")
	wantAll(t, "hosts", s.hosts(), "api.test", "spare.test", "spare.test", "spare.test", "api.test")
	wantAll(t, "credentials", s.field("X-Api-Key"), "s", "", "", "", "s")
	want(t, "Referer", s.field("Referer")[2], "")
}

func TestAHopCanDropTheBody(t *testing.T) {
	s, body := play(reply(200)), &countedBody{Reader: strings.NewReader("x")}
	client := newClient(t, s, retryclient.Config{Targets: []retryclient.Target{
		{Name: "a", URL: api, Rewrite: func(out, _ *http.Request) error { out.Body = nil; return nil }},
	}})
	do(client, request(t.Context(), "PUT", api, body))
	wantAll(t, "bodies", s.bodies(), "")
	want(t, "closes", body.closes.Load(), 1)
}

func TestARedirectElsewhereLeavesANamedTargetBehind(t *testing.T) {
	sign := func(out, _ *http.Request) error { out.Header.Set("Authorization", "own"); return nil }
	for _, url := range []string{"", "https://api.test"} {
		s := play(reply(302, "Location: /b"), reply(302, "Location: https://cdn.test/c"), reply(302, "Location: /d"), reply(200))
		client := newClient(t, s, retryclient.Config{Targets: []retryclient.Target{{Name: "a", URL: url, Rewrite: sign}}})
		get(retryclient.WithOptions(t.Context(), retryclient.Options{Target: "a"}), client)
		wantAll(t, "hosts", s.hosts(), "api.test", "api.test", "cdn.test", "cdn.test")
		wantAll(t, "credentials", s.field("Authorization"), "own", "own", "", "")
	}
}

func TestAHopCanRewriteTheBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		targets := pair()
		targets[0].Rewrite = func(out, _ *http.Request) error {
			body, err := io.ReadAll(out.Body)
			body = append(body, " twice"...)
			out.Body, out.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
			return err
		}
		original := &countedBody{Reader: strings.NewReader("pay")}
		for _, body := range []io.Reader{strings.NewReader("pay"), original} {
			s := play(reply(503), reply(503), reply(200))
			do(newClient(t, s, retryclient.Config{Targets: targets, MaxAttempts: 2}), request(t.Context(), "PUT", api, body))
			wantAll(t, "bodies", s.bodies(), "pay twice", "pay twice", "pay")
			want(t, "the old GetBody is gone", s.seen[0].GetBody == nil, true)
		}
		want(t, "closes", original.closes.Load(), 1)
	})
}

func TestLastResortAnswersACallThatFailedEverywhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := retryclient.Config{Targets: pair(), LastResort: func(_ *http.Request, resp *http.Response, err error) *http.Response {
			if errors.Is(err, errReset) || resp != nil && resp.StatusCode == http.StatusBadGateway {
				return nil
			}
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("cached"))}
		}}
		call := func(ctx context.Context, s step) answer { return get(ctx, newClient(t, s, cfg)) }
		want(t, "after responses", call(t.Context(), reply(503)).body, "cached")
		want(t, "after errors", call(t.Context(), fail(errRefused)).body, "cached")
		want(t, "declined, with a response", call(t.Context(), reply(502)).body, "Bad Gateway")
		want(t, "declined, with an error", errors.Is(call(t.Context(), fail(errReset)).err, errReset), true)
		want(t, "after a plain answer", call(t.Context(), reply(404)).status, 404)
		cancelled, cancel := context.WithCancel(t.Context())
		time.AfterFunc(ms, cancel)
		want(t, "after cancellation", errors.Is(call(cancelled, hang).err, context.Canceled), true)
	})
}

func TestARequestBelongsToTheTargetWithTheLongestPath(t *testing.T) {
	var got []string
	client := newClient(t, play(reply(200)), retryclient.Config{
		Targets: []retryclient.Target{
			{Name: "root", URL: "https://api.test"}, {Name: "v1", URL: " HTTPS://API.test:443/v1/ "}, {Name: "twin", URL: "https://api.test/v1"},
		},
		Hooks: []retryclient.Hook{func(_ context.Context, e retryclient.Event) { got = append(got, e.Target) }},
	})
	for _, url := range []string{api, "https://api.test/v1", "https://api.test/v10", "http://api.test/v1"} {
		do(client, request(t.Context(), "GET", url, nil))
	}
	get(retryclient.WithOptions(t.Context(), retryclient.Options{Target: "twin"}), client)
	wantAll(t, "targets", got, "v1", "v1", "root", "", "twin")
}

func TestTargetsChangeWhileRunningAndKeepTheirStateByName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(byHost(map[string]step{"api.test": after(time.Second, reply(500))}))
		client := newClient(t, s, retryclient.Config{Targets: pair(), Breakers: newBreakers(t, breaker.Config{Failures: 1})})
		transport := client.Transport.(*retryclient.Transport)
		time.AfterFunc(ms, func() {
			targets := transport.Targets()
			targets[1].URL = "https://new.test"
			want(t, "error", transport.SetTargets(targets), nil)
			want(t, "a bad set is refused", transport.SetTargets([]retryclient.Target{{}}) != nil, true)
		})
		get(t.Context(), client)
		get(t.Context(), client)
		wantAll(t, "URLs", urls(s), api, "https://spare.test/api/v2/things", "https://new.test/things")
	})
}
