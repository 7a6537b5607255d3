package retryclient

import (
	"hash/maphash"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/pace"
)

// A Transport is an http.RoundTripper that retries, paces and fails over. It is
// safe for concurrent use, and has nothing to close.
type Transport struct {
	cfg       Config
	epoch     time.Time
	seed      maphash.Seed
	targets   atomic.Pointer[targetSet]
	hosts     hosts
	pacers    *pace.Set
	bulkheads bulkheads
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
	budget, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	t := &Transport{cfg: cfg, epoch: time.Now(), seed: maphash.MakeSeed(), pacers: pace.NewSet(cfg.MaxHosts)}
	t.hosts.init(cfg.MaxHosts, budget)
	if err := t.SetTargets(cfg.Targets); err != nil {
		return nil, err
	}
	return t, nil
}

// RoundTrip sends req as often as the rules allow. When it gives up it returns
// the last response, with its body unread, or else an [*Error]. A response that is
// passed over is read, up to 256 KiB and 500 ms, so that its connection is reused.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	c := new(call)
	defer c.cleanUp()
	if c.err = c.prepare(t, req); c.err != nil {
		return nil, c.failure()
	}
	return c.finish(c.run())
}

// now is the budgets' clock.
func (t *Transport) now() time.Duration { return time.Since(t.epoch) }

// CloseIdleConnections passes the call on to Config.Transport and to each target's
// Transport, if they have the method.
func (t *Transport) CloseIdleConnections() {
	closeIdle(t.cfg.Transport)
	for _, to := range t.targets.Load().all {
		closeIdle(to.Transport)
	}
}

func closeIdle(inner http.RoundTripper) {
	if inner, ok := inner.(interface{ CloseIdleConnections() }); ok {
		inner.CloseIdleConnections()
	}
}
