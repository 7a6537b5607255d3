package policy

import (
	"slices"
	"strings"

	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient"
)

// outbound keeps a client's targets in step with the file. Policy.mu guards it.
type outbound struct {
	env   *environment
	inUse map[string]equipped

	replaced []*ratelimit.Cap // each is kept until a reload finds that it holds no slot
}

// equipped is a target with the Limiter and Cap that were made for it, if any. They
// are kept while their values stay, and so is the order of those who wait at them.
type equipped struct {
	*target
	limiter *ratelimit.Limiter
	cap     *ratelimit.Cap
}

// apply gives the client the program's targets and those of s, in one step or not at
// all. It comes before s is in force.
func (o *outbound) apply(s *snapshot) error {
	if o.env.Transport == nil {
		if len(s.targets) > 0 {
			o.env.Logger.Warn("policy: the policy file has targets, but nothing uses them; set policy.Config.Transport")
		}
		return nil
	}
	order := slices.Clone(o.env.targetOrder)
	byID, inUse := map[string]retryclient.Target{}, map[string]equipped{}
	for _, id := range order {
		byID[id] = o.env.targets[id]
	}
	for _, id := range s.targetOrder {
		e, err := o.equip(id, s.targets[id])
		if err != nil {
			return err
		}
		if _, own := byID[id]; !own {
			order = append(order, id)
		}
		byID[id], inUse[id] = e.ready(), e
	}
	targets := make([]retryclient.Target, len(order))
	for i, id := range order {
		targets[i] = byID[id]
		targets[i].Fallbacks = nil
		for _, name := range byID[id].Fallbacks {
			targets[i].Fallbacks = append(targets[i].Fallbacks, byID[strings.ToLower(name)].Name)
		}
	}
	if err := o.env.Transport.SetTargets(targets); err != nil {
		return err
	}
	o.replaced = slices.DeleteFunc(o.replaced, func(c *ratelimit.Cap) bool { return c.InFlight() == 0 })
	for id, last := range o.inUse {
		if last.cap != nil && last.cap != inUse[id].cap {
			o.replaced = append(o.replaced, last.cap)
		}
	}
	o.inUse = inUse
	return nil
}

// caps returns those that may hold slots.
func (o *outbound) caps() []*ratelimit.Cap {
	caps := slices.Clone(o.replaced)
	for _, e := range o.inUse {
		if e.cap != nil {
			caps = append(caps, e.cap)
		}
	}
	return caps
}

func (o *outbound) equip(id string, t *target) (e equipped, err error) {
	e.target = t
	if last, ok := o.inUse[id]; ok && last.onOutage == t.onOutage {
		if slices.Equal(last.limits, t.limits) {
			e.limiter = last.limiter
		}
		if last.concurrency == t.concurrency {
			e.cap = last.cap
		}
	}
	name := o.env.Name + " target " + id
	if e.limiter == nil && t.limits != nil {
		if e.limiter, err = ratelimit.New(o.env.limiterConfig(name, t.limits, t.onOutage)); err != nil {
			return e, err
		}
	}
	if e.cap == nil && t.concurrency != noCap {
		e.cap, err = o.env.newCap(name, t.concurrency, t.onOutage)
	}
	return e, err
}

func (e equipped) ready() retryclient.Target {
	t := e.Target
	if e.limiter != nil {
		t.Limiter = e.limiter
	}
	if e.cap != nil {
		t.Cap = e.cap
	}
	return t
}
