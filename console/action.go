package console

import (
	"cmp"
	"log/slog"
	"net/http"
	"net/url"
)

// An action is a change that a visit asks for.
type action struct {
	name                   string
	question, effect, done string
	wrong                  string   // why it makes no sense, if so
	about                  []string // names and values for the log, with no credential
}

// A confirmation asks for an action to be sent again with confirm=yes.
type confirmation struct {
	Question string     `json:"question"`
	Effect   string     `json:"effect"`
	Fields   url.Values `json:"-"`
}

// act is the one way by which the console changes anything. ServeHTTP has
// already turned away a POST from another site.
func (c *Console) act(v visit, p *page, a action, do func() error) {
	switch {
	case !c.cfg.Actions:
		p.fail(http.StatusForbidden, "This console is read-only. The program enables actions with console.Config{Actions: true}.")
	case v.Method != http.MethodPost:
		p.fail(http.StatusBadRequest, "An action must be a POST, so nothing was done.")
	case a.wrong != "":
		p.fail(http.StatusBadRequest, a.wrong)
	case v.PostForm.Get("confirm") != "yes":
		p.Confirm = &confirmation{Question: a.question, Effect: a.effect, Fields: url.Values{}}
		for _, name := range []string{"in", "scope", "key", "ref", "for"} {
			if value := v.form.Get(name); value != "" {
				p.Confirm.Fields.Set(name, value)
			}
		}
		p.Action = a.name
		if v.wantsJSON() { // a script must not take the question for success
			p.fail(http.StatusPreconditionRequired, "Nothing was done. Send it again with confirm=yes.")
		}
	default:
		attrs := []slog.Attr{slog.String("action", a.name), slog.String("by", c.cfg.Actor(v.Request))}
		for i := 0; i < len(a.about); i += 2 {
			attrs = append(attrs, slog.String(a.about[i], a.about[i+1]))
		}
		log := cmp.Or(c.cfg.Logger, slog.Default())
		if err := do(); err != nil {
			log.LogAttrs(v.Context(), slog.LevelError, "console: an action failed", append(attrs, slog.Any("error", err))...)
			p.fail(http.StatusServiceUnavailable, "That may not have been done, and is safe to try again: "+errorText(err))
			return
		}
		log.LogAttrs(v.Context(), slog.LevelWarn, "console: an action was taken", attrs...)
		p.Done = a.done
	}
}
