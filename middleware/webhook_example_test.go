package middleware_test

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
)

func webhookRoutes(runner *idempotency.Runner, stripeSecret, githubSecret string, onStripe, onGitHub http.Handler) http.Handler {
	mux := http.NewServeMux()

	once := middleware.Idempotency(runner, middleware.Webhook(middleware.ByJSONField("id")))
	mux.Handle("POST /webhooks/stripe", verified(signedByStripe, stripeSecret, once(onStripe)))

	once = middleware.Idempotency(runner, middleware.Webhook(middleware.ByHeader("X-GitHub-Delivery")))
	mux.Handle("POST /webhooks/github", verified(signedByGitHub, githubSecret, once(onGitHub)))
	return mux
}

func verified(signed func(http.Header, []byte, string) bool, secret string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 25<<20))
		if err != nil || secret == "" || !signed(r.Header, body, secret) {
			http.Error(w, "bad signature", http.StatusUnauthorized)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, r)
	})
}

func hexMAC(secret, prefix string, body []byte) string {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(prefix))
	mac.Write(body)
	return hex.EncodeToString(mac.Sum(nil))
}

func signedByGitHub(h http.Header, body []byte, secret string) bool {
	return hmac.Equal([]byte(h.Get("X-Hub-Signature-256")), []byte("sha256="+hexMAC(secret, "", body)))
}

// The header is "t=<seconds>,v1=<signature>", with one v1 for each secret in use.
func signedByStripe(h http.Header, body []byte, secret string) bool {
	items := strings.Split(h.Get("Stripe-Signature"), ",")
	var sent int64
	for _, item := range items {
		if t, ok := strings.CutPrefix(item, "t="); ok {
			sent, _ = strconv.ParseInt(t, 10, 64)
		}
	}
	want := []byte("v1=" + hexMAC(secret, fmt.Sprint(sent, "."), body))
	return time.Since(time.Unix(sent, 0)) < 5*time.Minute &&
		slices.ContainsFunc(items, func(item string) bool { return hmac.Equal([]byte(item), want) })
}

func stripeSignature(secret, body string, at time.Time) string {
	return fmt.Sprintf("t=%d,v1=%s", at.Unix(), hexMAC(secret, fmt.Sprintf("%d.", at.Unix()), []byte(body)))
}

// A forged event does not use up the id, and a second delivery is not handled.
func ExampleWebhook() {
	runner, err := idempotency.New(idempotency.Config{Name: "webhooks"})
	if err != nil {
		log.Fatal(err)
	}
	handled := 0
	handle := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { handled++ })
	routes := webhookRoutes(runner, "whsec_1", "", handle, http.NotFoundHandler())

	for pending, secret := range []string{"a guess", "whsec_1", "whsec_1"} {
		event := fmt.Sprintf(`{"id": "evt_1", "pending_webhooks": %d}`, pending)
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/webhooks/stripe", strings.NewReader(event))
		r.Header.Set("Stripe-Signature", stripeSignature(secret, event, time.Now()))
		routes.ServeHTTP(w, r)
		fmt.Println(w.Code, "handled:", handled)
	}
	// Output:
	// 401 handled: 0
	// 200 handled: 1
	// 200 handled: 1
}
