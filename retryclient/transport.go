package retryclient

import (
	"errors"
	"hash/maphash"
	"net/http"
	"sync/atomic"
	"time"
)

// A Transport is an http.RoundTripper that retries, paces and fails over. It is
// safe for concurrent use, and owns no goroutine.
type Transport struct {
	cfg        Config
	epoch      time.Time
	untargeted target // for requests that belong to no target
	noOptions  Options
	targets    atomic.Pointer[targetSet]
	hosts      hosts
	pacers     pacers
	bulkheads  bulkheads
	watchdog   watchdog
}

// New returns an http.Client whose Transport is [NewTransport]'s.
func New(cfg Config) (*http.Client, error) {
	t, err := NewTransport(cfg)
	if err != nil {
		return nil, err
	}
	return &http.Client{Transport: t}, nil
}

// NewTransport returns a Transport, or an error that names the field to mend.
func NewTransport(cfg Config) (*Transport, error) {
	rules, budget, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	t := &Transport{cfg: cfg, epoch: time.Now(), untargeted: target{rules: rules}}
	t.untargeted.chain = []*target{&t.untargeted}
	t.hosts.init(cfg.MaxHosts, budget)
	t.pacers.init(cfg.MaxHosts, cfg.MaxWaiters, maphash.MakeSeed())
	t.watchdog.init(t.epoch)
	t.bulkheads.maxWaiters = cfg.MaxWaiters
	if err := t.SetTargets(cfg.Targets); err != nil {
		return nil, err
	}
	return t, nil
}

// RoundTrip sends req as often as the rules allow. When it gives up it returns
// the last response, with its body unread, or else an [*Error].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	var c call // a literal would be built aside and copied
	c.t, c.req, c.ctx, c.options = t, req, req.Context(), &t.noOptions
	if req.Body != nil && req.Body != http.NoBody {
		c.body = newReplay(req, t.cfg.MaxBufferedBody)
	}
	defer c.cleanUp()
	if req.URL == nil {
		return nil, &Error{Err: errors.New("the request has no URL")}
	}
	if err := c.begin(); err != nil {
		return nil, &Error{Err: err, IdempotencyKey: keyOf(req)}
	}
	return c.finish(c.run())
}

// now is the time since the epoch, which is half the work of time.Now.
func (t *Transport) now() time.Duration { return time.Since(t.epoch) }

// CloseIdleConnections passes the call on to Config.Transport, if that has the method.
func (t *Transport) CloseIdleConnections() {
	if inner, ok := t.cfg.Transport.(interface{ CloseIdleConnections() }); ok {
		inner.CloseIdleConnections()
	}
}
