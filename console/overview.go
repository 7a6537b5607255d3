package console

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

type overview struct {
	Allowed  chart          `json:"allowed"`
	Refused  chart          `json:"refused"`
	Degraded chart          `json:"degraded"`
	Shed     chart          `json:"shed"`
	Step     span           `json:"step_seconds"`
	Keys     []refusedRow   `json:"most_refused"`
	Store    storeHealth    `json:"store"`
	Policies []policyStatus `json:"policies"`
	Breakers []openBreaker  `json:"open_breakers"`
}

type chart struct {
	Title string       `json:"-"`
	Total int64        `json:"total"`
	Steps [steps]int64 `json:"steps"` // oldest first
}

type storeHealth struct {
	// State is "failing" within two steps of a failed call or a degraded decision,
	// "recovered" while the charts still show one, and otherwise "healthy".
	State         string    `json:"state"`
	FailedCalls   int64     `json:"failed_calls"`
	LastError     string    `json:"last_error,omitempty"`
	LastErrorIn   string    `json:"last_error_in,omitempty"`
	LastErrorAt   time.Time `json:"last_error_at,omitzero"`
	RecordsLostAt time.Time `json:"records_lost_at,omitzero"`
}

type openBreaker struct {
	Name     string    `json:"name"`
	Provider bool      `json:"is_provider"`
	State    string    `json:"state"`
	Since    time.Time `json:"since"`
}

func (c *Console) overview() *overview {
	o := &overview{
		Allowed: c.chart("Allowed", allowed), Refused: c.chart("Refused", refused),
		Degraded: c.chart("Degraded", degraded), Shed: c.chart("Shed", shedded),
		Step: span(step), Keys: c.mostRefused(5), Policies: []policyStatus{},
	}
	for _, p := range c.parts().policies {
		o.Policies = append(o.Policies, statusOf(p))
	}

	failed := c.chart("", storeFailed)
	o.Store = storeHealth{State: "healthy", FailedCalls: failed.Total}
	if failed.lately()+o.Degraded.lately() > 0 {
		o.Store.State = "failing"
	} else if failed.Total+o.Degraded.Total > 0 {
		o.Store.State = "recovered"
	}

	t := &c.trouble
	t.mu.Lock()
	defer t.mu.Unlock()
	if o.Store.RecordsLostAt = t.recordsLostAt; t.failure != nil {
		o.Store.LastError, o.Store.LastErrorIn, o.Store.LastErrorAt = errorText(t.failure), t.failedIn, t.failedAt
	}
	o.Breakers = slices.AppendSeq([]openBreaker{}, maps.Values(t.breakers))
	slices.SortFunc(o.Breakers, func(a, b openBreaker) int { return cmp.Compare(a.Name, b.Name) })
	return o
}

func (c *Console) chart(title string, s series) chart {
	ch := chart{Title: title, Steps: c.tally.read(s)}
	for _, n := range ch.Steps {
		ch.Total += n
	}
	return ch
}

func (ch chart) lately() int64 { return ch.Steps[steps-1] + ch.Steps[steps-2] }

// Peak is the count of the busiest step.
func (ch chart) Peak() int64 { return slices.Max(ch.Steps[:]) }

// Bars is an SVG path in a box of 600 by 100. A count above zero always shows.
func (ch chart) Bars() string {
	var path strings.Builder
	peak := ch.Peak()
	for i, n := range ch.Steps {
		if n > 0 {
			fmt.Fprintf(&path, "M%d 100h8v-%dh-8z", i*10+1, max(n*100/peak, 4))
		}
	}
	return path.String()
}
