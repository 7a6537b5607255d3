package console

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/recorder"
	"github.com/weir/weir/store"
)

// A recordView has all of a record but its result and fingerprint.
type recordView struct {
	Choices []string `json:"-"`
	Scope   string   `json:"-"`

	In        string `json:"runner"`
	Key       string `json:"key"`
	State     string `json:"state,omitempty"`
	Meaning   string `json:"-"`
	Attempts  int    `json:"attempts"`
	Status    int    `json:"status,omitempty"`
	LeaseLeft span   `json:"lease_seconds"`
	ExpiresIn span   `json:"expires_seconds"`
}

func (c *Console) recordPage(v visit, p *page) {
	view := &recordView{In: v.form.Get("in"), Scope: trim(v.form.Get("scope")), Key: trim(v.form.Get("key"))}
	p.Record = view
	runners := c.parts().runners
	for _, r := range runners {
		view.Choices = append(view.Choices, r.Name())
	}
	if view.In == "" && len(runners) == 1 {
		view.In = view.Choices[0]
	}
	at := slices.Index(view.Choices, view.In)
	switch {
	case view.Key == "" || view.Scope == "":
		p.askFor(v, "scope and the key")
		return
	case at < 0:
		p.fail(http.StatusNotFound, fmt.Sprintf(`Say in "in" which Runner to ask. WatchRunner was given %q.`, view.Choices))
		return
	}

	runner, ctx := runners[at], v.Context()
	rec, err := runner.Lookup(ctx, view.Scope, view.Key)
	// A key that was copied from a header may have its quotes.
	if bare, _ := headers.ParseIdempotencyKey([]string{view.Key}); err == nil && rec.State == store.RecordNone && bare != "" && bare != view.Key {
		view.Key = bare
		rec, err = runner.Lookup(ctx, view.Scope, view.Key)
	}
	if v.form.Has("action") {
		a := action{
			name: v.form.Get("action"), about: []string{"in", view.In, "scope", masked(view.Scope), "key", masked(view.Key)},
			question: "Forget this idempotency key?", done: "The key was forgotten.",
			effect: "The next request with this key runs the handler again. If the first had its effect, such as a payment, it happens twice.",
		}
		if a.name != "forget" {
			a.wrong = "The only action on an idempotency key is forget."
		}
		c.act(v, p, a, func() error {
			_, err = runner.Forget(ctx, view.Scope, view.Key)
			rec = store.Record{}
			return err
		})
	}
	switch {
	case p.Error != "":
	case errors.Is(err, idempotency.ErrUnavailable):
		p.fail(http.StatusServiceUnavailable, errorText(err))
	case err != nil:
		p.fail(http.StatusBadRequest, errorText(err))
	default:
		view.State, view.Meaning, view.Attempts = rec.State.String(), meaningOf(&rec), rec.Attempts
		view.Status, view.LeaseLeft, view.ExpiresIn = recorder.Status(rec.Result), span(rec.LeaseLeft), span(rec.ExpiresIn)
	}
}

func meaningOf(rec *store.Record) string {
	const retry = " A retry runs it again or, under AtMostOnce, is told that the outcome is unknown."
	switch {
	case rec.State == store.RecordNone:
		return "There is no record, so a request with this key would run. If you expected one, check that the scope is what your Scope function returns; or it has expired."
	case rec.State == store.RecordDone:
		return "The result is kept, and each duplicate gets it."
	case rec.State == store.RecordRunning && rec.LeaseLeft > 0:
		return "An attempt is running, and duplicates wait for it."
	case rec.State == store.RecordRunning:
		return "The attempt's holder has gone, and may have had its effect." + retry
	case rec.State == store.RecordFailed:
		return "The last attempt failed, and may have had its effect." + retry
	}
	return "An attempt may have had its effect, and no other will run. Find out what happened before you forget the key."
}
