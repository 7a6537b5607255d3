package console

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/ratelimit"
)

type keyView struct {
	Subject subject  `json:"-"`
	In      string   `json:"-"`
	Choices []string `json:"-"`

	Key string `json:"key"`
	// AddressKey is what ByIP would make of the key, if it is an address in another form.
	AddressKey string     `json:"address_key,omitempty"`
	Places     []standing `json:"places"`
}

// A standing is where a key stands in one place.
type standing struct {
	Name       string      `json:"name"`
	Allowances []allowance `json:"allowances"`
	Error      string      `json:"error,omitempty"`
	Changeable bool        `json:"-"`
}

// An allowance is the limits and slots of a Limiter, a Cap, a rule or a plan.
type allowance struct {
	Rules     []string     `json:"rules,omitempty"`
	Shadow    bool         `json:"shadow,omitempty"`
	Plan      string       `json:"plan,omitempty"`
	Limits    []limitUsage `json:"limits,omitempty"`
	Slots     *slots       `json:"slots,omitempty"`
	LockedOut span         `json:"locked_out_seconds"`
	Blocked   span         `json:"blocked_seconds"`
}

type limitUsage struct {
	Limit      string    `json:"limit"`
	Unlimited  bool      `json:"unlimited,omitempty"`
	Capacity   int64     `json:"capacity"`
	Used       int64     `json:"used"`
	Remaining  int64     `json:"remaining"`
	ResetAfter span      `json:"reset_seconds"`
	ResetAt    time.Time `json:"reset_at,omitzero"`
}

type slots struct {
	Held int `json:"held"`
	Max  int `json:"max"`
}

func allowanceOf(usage []ratelimit.Usage) (a allowance) {
	for _, u := range usage {
		row := limitUsage{Limit: u.Limit.String(), Unlimited: u.Limit.IsUnlimited()}
		if !row.Unlimited {
			row.Capacity, row.Used, row.Remaining, row.ResetAfter, row.ResetAt = u.Limit.Capacity(), u.Used, u.Remaining, span(u.ResetAfter), u.ResetAt
		}
		a.Limits, a.LockedOut, a.Blocked = append(a.Limits, row), span(u.LockedOutFor), span(u.BlockedFor)
	}
	return a
}

func (c *Console) keyPage(v visit, p *page) {
	who, err := c.subjectOf(v.form)
	view := &keyView{Subject: who, In: v.form.Get("in"), Key: who.Shown, AddressKey: addressKey(who.Typed), Places: []standing{}}
	places := c.places()
	for _, pl := range places {
		if !slices.Contains(view.Choices, pl.name) {
			view.Choices = append(view.Choices, pl.name)
		}
	}
	if view.In != "" {
		places = slices.DeleteFunc(places, func(pl place) bool { return pl.name != view.In })
	}

	switch p.Key = view; {
	case err != nil:
		p.fail(http.StatusGone, sentence(err))
		return
	case view.In != "" && len(places) == 0:
		p.fail(http.StatusNotFound, fmt.Sprintf("The console does not watch %.100q. Give it to WatchLimiter, WatchCap or WatchPolicy.", view.In))
		return
	case who.raw == "":
		p.askFor(v, "key")
		return
	case v.form.Has("action"):
		if c.changeKey(v, p, places); p.Confirm != nil {
			return
		}
	}
	for _, pl := range places {
		s := standing{Name: pl.name, Changeable: pl.keys != nil}
		if s.Allowances, err = pl.read(v.Context(), who.raw); err != nil {
			s.Allowances, s.Error = []allowance{}, errorText(err)
			p.partlyFailed()
		}
		view.Places = append(view.Places, s)
	}
	slices.SortStableFunc(view.Places, func(a, b standing) int { return b.urgency() - a.urgency() })
}

// urgency puts first the place that refuses the key, and then those that it uses.
func (s *standing) urgency() (most int) {
	for _, a := range s.Allowances {
		if a.LockedOut > 0 || a.Blocked > 0 || slices.ContainsFunc(a.Limits, func(u limitUsage) bool { return u.Used > 0 && u.Remaining == 0 }) {
			return 2
		}
		if a.Slots != nil && a.Slots.Held > 0 || slices.ContainsFunc(a.Limits, func(u limitUsage) bool { return u.Used > 0 }) {
			most = 1
		}
	}
	return most
}

// changeKey takes the visit's action in each of places, which share one name.
func (c *Console) changeKey(v visit, p *page, places []place) {
	who, in := p.Key.Subject, p.Key.In
	places = slices.DeleteFunc(slices.Clone(places), func(pl place) bool { return pl.keys == nil })
	a := action{name: v.form.Get("action"), about: []string{"in", in, "key", masked(who.raw)}}
	var change func(operator) error
	switch ctx := v.Context(); a.name {
	case "reset":
		a.question, a.done = "Reset this key?", "The key was reset."
		a.effect = "It gets its whole allowance back on every replica, and any lockout or block ends. What it has used is forgotten, so a quota that you bill on starts again."
		change = func(o operator) error { return o.Reset(ctx, who.raw) }
	case "unblock":
		a.question, a.done = "Unblock this key?", "The key was unblocked."
		a.effect = "Its lockout and its block end on every replica. It keeps what it has used, so a limit that is spent still refuses it."
		change = func(o operator) error { return o.Unblock(ctx, who.raw) }
	case "block":
		d, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(v.form.Get("for")), "")))
		if err != nil || d <= 0 {
			a.wrong = `Say in "for" how long to block the key, in hours, minutes or seconds: 24h, 15m or 1h30m.`
		}
		a.question, a.done = "Block this key for "+span(d).String()+"?", "The key was blocked for "+span(d).String()+"."
		a.effect, a.about = "Every replica refuses it with 429 until then, or until you unblock it.", append(a.about, "for", d.String())
		change = func(o operator) error { return o.Block(ctx, who.raw, d) }
	default:
		a.wrong = "The actions on a key are reset, block and unblock."
	}
	if in == "" || len(places) == 0 {
		a.wrong = `Say in "in" which limiter, or which of a policy's keys, the action is for.`
	}
	c.act(v, p, a, func() error {
		for _, pl := range places {
			if err := change(pl.keys); err != nil {
				return err
			}
		}
		return nil
	})
}
