package idempotency

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// Config configures a Runner. The zero value keeps records in this process.
type Config struct {
	// Name is the runner's namespace in the store, and names it in events and
	// logs. Replicas share records by using the same name. It is required with Store.
	Name string

	// Store keeps the records. Nil means a memory store of the runner's own.
	Store store.Records

	// Timeout bounds one call to the store. Zero means 1 s.
	Timeout time.Duration

	// TTL is how long a record is kept after its last attempt ends. Zero means 24 h.
	TTL time.Duration

	// Lease is how long a claim outlasts a holder that has died. It is renewed each
	// third of its length, so it does not bound the work. Zero means 15 s.
	Lease time.Duration

	// MaxRun bounds the work: its context then ends, and its lease is no longer
	// renewed. Zero means 5 min.
	MaxRun time.Duration

	// MaxWait is how long a duplicate waits for work that is running. Zero means
	// 10 s, and a negative value that it does not wait. Keep it below an HTTP
	// server's WriteTimeout.
	MaxWait time.Duration

	// MaxWaiters bounds the duplicates that wait in this runner. One key may take
	// a tenth of the places, or 100 if that is more, but of 100 or fewer only three
	// quarters. The keys of one scope may take three quarters of those that other
	// scopes leave. Zero means 10,000.
	MaxWaiters int

	// MaxBytesInFlight bounds the memory of calls that run or wait: their payloads,
	// and their results until those are saved. Past it, new work is refused with
	// ErrUnavailable, and no result is dropped. One scope may take three quarters
	// of what other scopes leave. Zero means 256 MiB.
	MaxBytesInFlight int64

	// MaxSave is how long the runner goes on trying to save an outcome that the
	// store did not take, and holds the claim meanwhile. Zero means 1 min.
	MaxSave time.Duration

	// AtMostOnce says what follows work that failed, panicked or died, and so may
	// have had its effect. False lets one later call run it again. True never does:
	// later calls get ErrUnknown.
	AtMostOnce bool

	// RunUnprotected runs the work with no claim while the store is down, so that
	// a duplicate can run it again. False returns ErrUnavailable. It does not apply
	// to a store that is full, busy or may lose records, nor to a key that is
	// known to have a record. It cannot be set with AtMostOnce.
	RunUnprotected bool

	// RecordsMayBeLost accepts a store that is set up to lose records, after which
	// a key runs again: a Redis that evicts or, under AtMostOnce, one with no
	// append-only file. False returns ErrUnavailable, and the log names the mend.
	RecordsMayBeLost bool

	// Hooks receive every event, in this order. Nil means none.
	Hooks []Hook

	// Logger is told when the store fails or recovers, and when a lease or a
	// result is lost. Nil means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

// longest keeps every sum of two durations within an int64, and within a Lua number.
const longest = 100 * 365 * 24 * time.Hour

// resolve checks c and fills in its defaults.
func (c *Config) resolve() error {
	if err := c.resolveDurations(); err != nil {
		return err
	}
	switch {
	case c.MaxWaiters < 0:
		return fmt.Errorf("idempotency: Config.MaxWaiters is %d; use 0 for the default, or a negative MaxWait for no waiting", c.MaxWaiters)
	case c.MaxBytesInFlight < 0:
		return fmt.Errorf("idempotency: Config.MaxBytesInFlight is %d; use 0 for the default of 256 MiB", c.MaxBytesInFlight)
	case c.AtMostOnce && c.RunUnprotected:
		return errors.New("idempotency: Config.RunUnprotected can run a key twice, which Config.AtMostOnce forbids; set only one")
	case slices.ContainsFunc(c.Hooks, func(h Hook) bool { return h == nil }):
		return errors.New("idempotency: Config.Hooks holds a nil hook; leave it out")
	}
	c.MaxWaiters = cmp.Or(c.MaxWaiters, 10_000)
	c.MaxBytesInFlight = cmp.Or(c.MaxBytesInFlight, 256<<20)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.Hooks = slices.Clone(c.Hooks)
	return c.resolveStore()
}

func (c *Config) resolveDurations() error {
	for _, d := range []struct {
		name     string
		value    *time.Duration
		fallback time.Duration
	}{
		{"Timeout", &c.Timeout, time.Second},
		{"TTL", &c.TTL, 24 * time.Hour},
		{"Lease", &c.Lease, 15 * time.Second},
		{"MaxRun", &c.MaxRun, 5 * time.Minute},
		{"MaxSave", &c.MaxSave, time.Minute},
	} {
		// Under a millisecond it is most likely a number whose unit was left out.
		if *d.value != 0 && *d.value < time.Millisecond {
			return fmt.Errorf("idempotency: Config.%s is %v; use 1ms or more, or 0 for the default of %v", d.name, *d.value, d.fallback)
		}
		*d.value = min(cmp.Or(*d.value, d.fallback), longest)
	}
	c.MaxWait = min(cmp.Or(c.MaxWait, 10*time.Second), longest)
	return nil
}

func (c *Config) resolveStore() error {
	if c.Store == nil {
		c.Store = memstore.New(memstore.Config{Logger: c.Logger})
		return nil
	}
	if v := reflect.ValueOf(c.Store); v.Kind() == reflect.Pointer && v.IsNil() {
		return fmt.Errorf("idempotency: Config.Store is a nil %T; pass a store, or leave the field out for memory", c.Store)
	}
	if c.Name == "" {
		return errors.New(`idempotency: Config.Name is empty; a runner with a Store needs a name for its records, such as "payments"`)
	}
	if checker, ok := c.Store.(store.RecordChecker); ok {
		if err := checker.CheckRecords(); err != nil {
			return fmt.Errorf("idempotency: Config.Store cannot keep records: %w", err)
		}
	}
	return nil
}
