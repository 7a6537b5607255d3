package middleware

import (
	"cmp"
	"net/http"
	"net/url"
	"time"

	"github.com/weir/weir/idempotency"
)

// Webhook returns the settings with which [Idempotency] handles each event once.
// The function id finds an event's id, as ByJSONField("id") or ByHeader does.
//
//   - Only a 2xx is kept, since a sender retries after any other status.
//   - No payload is compared, since a sender may change a delivery count in it.
//   - An event with no id is refused with 400, and a body may be 25 MiB.
//   - Records are kept for 31 days: Stripe can send an event again for 30.
//   - The scope is the request's path, so each endpoint handles an event that goes
//     to several. If senders that choose their own ids share a path, set Scope.
//
// Check the sender's signature outside the wrapper, or a forged event can use up
// the id of a real one. Webhook panics if id is nil.
func Webhook(id KeyFunc) IdempotencyConfig {
	if id == nil {
		panic(`middleware: Webhook needs a function that finds an event's id, such as ByJSONField("id")`)
	}
	return IdempotencyConfig{
		Scope: byEndpoint, Key: id, Required: true, AnyPayload: true, Outcome: webhookOutcome,
		MaxRequestBytes: 25 << 20, MinTTL: 31 * 24 * time.Hour,
	}
}

// byEndpoint returns the path as the sender has it, before any http.StripPrefix.
func byEndpoint(r *http.Request) (string, error) {
	sent, err := url.ParseRequestURI(r.RequestURI)
	if err != nil { // the request did not come through a server
		sent = r.URL
	}
	return cmp.Or(sent.Path, "/"), nil
}

func webhookOutcome(status int, header http.Header) idempotency.Outcome {
	if outcome := OutcomeByStatus(status, header); status/100 == 2 || outcome == idempotency.OutcomeRefused {
		return outcome
	}
	return idempotency.OutcomeFailed
}
