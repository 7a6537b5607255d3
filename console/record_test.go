package console_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
)

func TestRecordIsShownWithoutItsBodyAndCanBeForgotten(t *testing.T) {
	onEveryStore(t, func(t *testing.T, open func() backend) {
		d, runs := newDesk(t, true), 0
		cfg := idempotency.Config{Name: "payments", Store: open(), Timeout: time.Minute}
		api := middleware.Idempotency(must(idempotency.New(cfg)), middleware.IdempotencyConfig{Scope: byHeader})(
			http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				runs++
				d.post("?page=record", "scope", credential, "key", "order-1").want(200, "State running", "Lease left")
				w.Header().Set("Location", "/receipts/private")
				w.WriteHeader(http.StatusCreated)
				_, _ = io.WriteString(w, "card 4242")
			}))
		pay := func() {
			r := httptest.NewRequest(http.MethodPost, "/", nil)
			r.Header = http.Header{"X-Key": {credential}, "Idempotency-Key": {"order-1"}}
			api.ServeHTTP(httptest.NewRecorder(), r)
		}
		cfg.Store = open()
		d.WatchRunner(must(idempotency.New(cfg)))

		pay()
		d.post("?page=record", "scope", "someone else", "key", "order-1").want(200, "There is no record")
		d.post("?page=record&format=json", "scope", credential, "key", "order-1").
			want(200, `"state":"done","attempts":1,"status":201`).lacks("4242", "private", credential)
		question := d.post("?page=record", "scope", credential, "key", ` "order-1" `).
			want(200, "State done Attempts 1 Status 201").lacks("4242", "private").
			press("Forget").want(200, "it happens twice")
		if pay(); runs != 1 {
			t.Fatalf("it ran %d times before the confirmation", runs)
		}
		question.press("Yes, forget").want(200, "The key was forgotten.", "There is no record")
		if pay(); runs != 2 || !strings.Contains(d.log.String(), "action=forget") || strings.Contains(d.log.String(), credential) {
			t.Errorf("%d runs, want 2; log %q", runs, &d.log)
		}
	})
}

func TestRecordPageSaysWhatIsMissingOrInDoubt(t *testing.T) {
	d := newDesk(t, false)
	jobs := must(idempotency.New(idempotency.Config{Name: "jobs"}))
	d.WatchRunner(jobs)
	d.WatchRunner(must(idempotency.New(idempotency.Config{Name: "mail"})))
	_, _ = jobs.Do(t.Context(), idempotency.Request{Scope: "acme", Key: "7"}, func(context.Context) (string, error) { return "", errors.New("down") })

	d.post("?page=record", "in", "jobs", "scope", "acme", "key", "7").want(200, "State failed", "may have had its effect", "read-only").lacks("Status")
	d.post("?page=record", "in", "jobs", "scope", "acme", "key", "7", "action", "forget", "confirm", "yes").want(403)
	d.post("?page=record", "scope", "acme", "key", "7").want(404, `["jobs" "mail"]`)
	d.post("?page=record", "in", "jobs", "key", "7").want(400, "Give the scope")
}
