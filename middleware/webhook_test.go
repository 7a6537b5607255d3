package middleware_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
)

// serveRecipes serves the documented routes, whose handlers echo the body.
func serveRecipes(b *idemBed, githubSecret string) *idemAPI {
	var routes http.Handler
	a := b.serve(idemSetup{outer: func(http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { routes.ServeHTTP(w, r) })
	}}, nil)
	echo := http.HandlerFunc(idemEcho)
	routes = webhookRoutes(a.runner, "whsec_1", githubSecret, echo, echo)
	return a
}

func TestStripeRecipeHandlesEachSignedEventOnce(t *testing.T) {
	const first, again = `{"data":{"id":"pi_1"},"id":"evt_1","pending_webhooks":2}`, `{"data":{"id":"pi_1"},"id":"evt_1","pending_webhooks":1}`
	overEveryWire(t, func(b *idemBed) {
		a, now := serveRecipes(b, ""), time.Now()
		deliver := func(body, signature string) idemReply {
			return a.send(a.request("POST /webhooks/stripe", body, "Stripe-Signature: "+signature))
		}
		for _, forged := range []string{
			"", "t=,v1=", stripeSignature("a guess", first, now), stripeSignature("whsec_1", again, now),
			stripeSignature("whsec_1", first, now.Add(-6*time.Minute)), strings.Replace(stripeSignature("whsec_1", first, now), "v1=", "v0=", 1),
			stripeSignature("whsec_1", first, now.Add(-time.Hour)) + fmt.Sprint(",t=", now.Unix()),
		} {
			a.want(deliver(first, forged), "401 bad signature")
		}
		a.want(deliver(first, stripeSignature("whsec_1", first, now)), "200 "+first)
		rolled := stripeSignature("whsec_0", again, now) + "," + strings.Split(stripeSignature("whsec_1", again, now), ",")[1] + ",v0=00"
		a.want(deliver(again, rolled), "200 replayed "+first)
		a.want(deliver(again, ""), "401 bad signature")
		next := strings.Replace(first, "evt_1", "evt_2", 1)
		a.want(deliver(next, stripeSignature("whsec_1", next, now)), "200 "+next)
	})
}

func TestGitHubRecipeHandlesEachSignedDeliveryOnce(t *testing.T) {
	// The secret, payload and signature are the test values in GitHub's "Validating webhook deliveries".
	const signed = "X-Hub-Signature-256: sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
	overEveryWire(t, func(b *idemBed) {
		a := serveRecipes(b, "It's a Secret to Everybody")
		deliver := func(body string, fields ...string) idemReply {
			return a.send(a.request("POST /webhooks/github", body, fields...))
		}
		a.want(deliver("forged", "X-GitHub-Delivery: 1", signed), "401 bad signature")
		a.want(deliver("Hello, World!", "X-GitHub-Delivery: 1"), "401 bad signature")
		a.want(deliver("Hello, World!", "X-GitHub-Delivery: 1", signed), "200 Hello, World!")
		a.want(deliver("Hello, World!", "X-GitHub-Delivery: 1", signed), "200 replayed Hello, World!")
		a.want(deliver("Hello, World!", "X-GitHub-Delivery: 2", signed), "200 Hello, World!")
		a.want(deliver("Hello, World!", signed), "400 idempotency_key_missing")

		a = serveRecipes(b, "") // a variable that was never set
		a.want(deliver("{}", "X-GitHub-Delivery: 1", "X-Hub-Signature-256: sha256="+hexMAC("", "", []byte("{}"))), "401 bad signature")
	})
}

func TestWebhookKeepsOnlyA2xx(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		a := b.serve(idemSetup{config: middleware.Webhook(middleware.ByJSONField("id"))}, idemStatus)
		for status, retry := range map[int]string{
			200: "200 replayed 1", 202: "202 replayed 1", 204: "204 replayed", 401: "201 1", 429: "201 1",
			302: "201 2", 400: "201 2", 404: "201 2", 409: "201 2", 422: "201 2", 500: "201 2",
		} {
			event := fmt.Sprintf(`{"id": %d}`, status)
			if got := a.send(a.request("POST /hook", event, fmt.Sprint("Answer: ", status))); got.StatusCode != status {
				a.Errorf("got %v, want %d", got, status)
			}
			a.want(a.send(a.request("POST /hook", event, "Answer: 201")), retry)
		}
	})
}

func TestWebhookComparesNoPayloadAndKeepsEndpointsApart(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		strip := func(next http.Handler) http.Handler {
			mux := http.NewServeMux()
			mux.Handle("/a/", http.StripPrefix("/a", next))
			mux.Handle("/b/", http.StripPrefix("/b", next))
			return mux
		}
		a := b.serve(idemSetup{config: middleware.Webhook(middleware.ByJSONField("id")), outer: strip}, idemAttempt)
		a.want(a.send(a.request("POST /a/hook?try=1", `{"id":"e","try":1}`)), "201 1")
		a.want(a.send(a.request("POST /a/h%6Fok?try=2", `{"try":2,"id":"e"}`, "Idempotency-Key: other")), "201 replayed 1")
		a.want(a.send(a.request("POST /b/hook", `{"id":"e"}`)), "201 1")
		a.want(a.send(a.request("POST /a/hook", `{"event":"e"}`)), "400 idempotency_key_missing")
		if record, err := a.runner.Lookup(a.Context(), "/a/hook", "e"); err != nil || record.ExpiresIn < 30*24*time.Hour {
			a.Errorf("the record is kept for %v (error %v), want longer than Stripe can send the event", record.ExpiresIn, err)
		}
	})
}

func TestWebhookTakesALargerBody(t *testing.T) {
	h := middleware.Idempotency(idemRunner(t, idempotency.Config{}), middleware.Webhook(middleware.ByJSONField("id")))(
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			n, _ := io.Copy(io.Discard, r.Body)
			fmt.Fprint(w, n)
		}))
	for size, want := range map[int]string{25_000_000: "200 25000000", 25<<20 + 1: "413 request_too_large"} {
		const ends = len(`{"pad":"","id":1}`)
		if got := idemServe(h, idemKeyed("/", `{"pad":"`+strings.Repeat("x", size-ends)+`","id":1}`)).String(); got != want {
			t.Errorf("an event of %d bytes got %q, want %q", size, got, want)
		}
	}
	wantSetupPanic(t, "ByJSONField", func() { middleware.Webhook(nil) })
}
