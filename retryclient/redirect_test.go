package retryclient_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/weir/weir/internal/reqstate"
	"github.com/weir/weir/retryclient"
)

func TestRefererCarriesNoQueryToAFallback(t *testing.T) {
	s := play(reply(307, "Location: /v1/things/?api_key=SECRET"), reply(401), reply(200))
	do(newClient(t, s, retryclient.Config{Targets: pair()}), request(t.Context(), "GET", api+"?api_key=SECRET", nil))
	want(t, "host", s.hosts()[2], "spare.test")
	want(t, "the secret", strings.Contains(fmt.Sprint(s.seen[2].URL, s.seen[2].Header), "SECRET"), false)
}

func TestAFallbacksRedirectIsResolvedAtTheFallback(t *testing.T) {
	for location, url := range map[string]string{
		"/api/v2/receipts/7":           "https://spare.test/api/v2/receipts/7",
		"receipts/7":                   "https://spare.test/api/v2/receipts/7",
		"/outside":                     "https://spare.test/outside",
		"?page=2":                      "https://spare.test/api/v2/things?page=2",
		"//cdn.test/f?signature=their": "https://cdn.test/f?signature=their",
	} {
		s := play(reply(401), reply(303, "Location: "+location), reply(200))
		get(t.Context(), newClient(t, s, retryclient.Config{Targets: pair()}), "X-Api-Key: s")
		want(t, location, urls(s)[2], url)
		wantAll(t, "credentials", s.field("X-Api-Key"), "s", "", "")
	}
}

func TestARelativeURLTakesTheCallersCredentialsToItsFirstTargetOnly(t *testing.T) {
	byRewrite := pair()
	byRewrite[0].URL, byRewrite[0].Rewrite = "", func(out, _ *http.Request) error {
		out.URL.Scheme, out.URL.Host = "https", "api.test"
		return nil
	}
	for path, targets := range map[string][]retryclient.Target{"/chat": pair(), "chat": pair(), "/v1/chat": byRewrite} {
		ctx := retryclient.WithOptions(t.Context(), retryclient.Options{Target: "main"})
		s := play(reply(302, "Location: /v1/b"), reply(401), reply(200))
		do(newClient(t, s, retryclient.Config{Targets: targets}), request(ctx, "GET", path, nil, "Authorization: mine"))
		wantAll(t, path, urls(s)[:2], "https://api.test/v1/chat", "https://api.test/v1/b")
		wantAll(t, path, s.field("Authorization"), "mine", "mine", "")

		s = play(reply(401), reply(200))
		do(newClient(t, s, retryclient.Config{Targets: targets}), request(ctx, "GET", path, nil, "Authorization: mine"))
		wantAll(t, path+" with no redirect", s.field("Authorization"), "mine", "")
	}
}

func TestEachTargetSignsWithItsOwnTransport(t *testing.T) {
	s := play(reply(401), reply(302, "Location: /outside"), reply(302, "Location: https://cdn.test/"), reply(200))
	signer := func(token string) step {
		return func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.Header.Set("Authorization", token)
			return s.RoundTrip(req)
		}
	}
	targets := pair()
	targets[0].Transport, targets[1].Transport = signer("main"), signer("spare")
	get(t.Context(), newClient(t, s, retryclient.Config{Targets: targets}))
	wantAll(t, "hosts", s.hosts(), "api.test", "spare.test", "spare.test", "cdn.test")
	wantAll(t, "tokens", s.field("Authorization"), "main", "spare", "spare", "")
}

func TestTheInnerTransportIsToldOfEarlierAttemptsAcrossRedirects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(reply(503), reply(302, "Location: /b"), reply(503), reply(200))
		get(t.Context(), newClient(t, s, retryclient.Config{}))
		wantAll(t, "counts", each(s, func(a arrival) int { return reqstate.EarlierAttempts(a.Context()) }), 0, 1, 2, 3)
	})
}
