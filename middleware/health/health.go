package health

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

// A Check returns nil if something that the service needs is working.
type Check func(context.Context) error

// Config configures a Checker. The zero value is ready until draining starts.
type Config struct {
	// Checks must all pass for the process to be ready. Their names are shown
	// to whoever asks, and their errors only in the log. Nil means none.
	Checks map[string]Check

	// Timeout is how long a check may take before it counts as failed. Zero
	// means 500 ms, which is within the 1 s that Kubernetes gives a probe.
	Timeout time.Duration

	// CacheFor is how long a check's result is used again, so that probes
	// cannot overload what it checks. Zero means 1 s.
	CacheFor time.Duration

	// DrainDelay is how long [Checker.Serve] keeps accepting requests after
	// readiness has begun to fail. Make it as long as your load balancer takes
	// to notice, commonly 5 s. Zero means no delay.
	DrainDelay time.Duration

	// ShutdownTimeout is how long Serve then waits for requests in flight.
	// Zero means 15 s.
	ShutdownTimeout time.Duration

	// Logger is told when a check starts or stops failing. Nil means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

// A Checker answers liveness and readiness probes, and shuts a server down in
// order. It is safe for concurrent use.
type Checker struct {
	cfg      Config
	checks   []*check
	draining atomic.Bool
}

// New returns a Checker, or an error that names the field to mend.
func New(cfg Config) (*Checker, error) {
	for field, d := range map[string]time.Duration{
		"Timeout": cfg.Timeout, "CacheFor": cfg.CacheFor, "DrainDelay": cfg.DrainDelay, "ShutdownTimeout": cfg.ShutdownTimeout,
	} {
		if d < 0 {
			return nil, fmt.Errorf("health: Config.%s is %v; use a positive duration, or 0 for the default", field, d)
		}
	}
	cfg.Timeout = cmp.Or(cfg.Timeout, 500*time.Millisecond)
	cfg.CacheFor = cmp.Or(cfg.CacheFor, time.Second)
	cfg.ShutdownTimeout = cmp.Or(cfg.ShutdownTimeout, 15*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	c := &Checker{cfg: cfg}
	for _, name := range slices.Sorted(maps.Keys(cfg.Checks)) {
		if name == "" {
			return nil, errors.New("health: Config.Checks has a check with an empty name; name it")
		}
		if cfg.Checks[name] == nil {
			return nil, fmt.Errorf("health: Config.Checks[%q] is nil; give it a function or leave it out", name)
		}
		c.checks = append(c.checks, &check{name: name, call: cfg.Checks[name], cfg: &c.cfg})
	}
	return c, nil
}

// Live answers a liveness probe: always 200, draining or not. It runs no
// check, since restarting this process would not mend a dependency.
func (c *Checker) Live(w http.ResponseWriter, _ *http.Request) {
	report{Status: "ok"}.write(w)
}

// Ready answers a readiness probe: 200 if every check passes, and otherwise
// 503, as always once draining has started. The checks run at the same time.
// The body names each with "ok", "failed" or "timed_out".
func (c *Checker) Ready(w http.ResponseWriter, _ *http.Request) {
	answer := report{Status: "ok"}
	if !c.draining.Load() {
		runs := make([]context.Context, len(c.checks))
		for i, check := range c.checks {
			runs[i] = check.current()
		}
		answer.Checks = make(map[string]string, len(runs))
		for i, check := range c.checks {
			if answer.Checks[check.name] = check.result(runs[i]); answer.Checks[check.name] != "ok" {
				answer.Status = "failing"
			}
		}
	}
	if c.draining.Load() { // it may have started during the checks
		answer = report{Status: "draining"}
	}
	answer.write(w)
}

// Drain makes readiness fail from now on. [Checker.Serve] calls it, so it is
// for programs that shut their server down themselves.
func (c *Checker) Drain() { c.draining.Store(true) }

type report struct {
	Status string            `json:"status"`
	Checks map[string]string `json:"checks,omitempty"`
}

func (r report) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	if r.Status != "ok" {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(r) // the prober has gone; nobody is left to tell
}
