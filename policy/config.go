package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// Config holds what a file cannot: the store, the program's functions and its
// hooks. The zero value counts in this process.
type Config struct {
	// Name is the Policy's namespace in the store, and starts its names in events.
	// Replicas share limits by using the same one. It is required with Store;
	// without, empty means "policy".
	Name string

	// Store holds the state. For "concurrency" it must be a [store.Slots] too, as
	// all of Weir's are. Nil means a memory store of its own.
	Store store.Limiter

	// Timeout is as in [ratelimit.Config]. Zero means the store's own default.
	Timeout time.Duration

	// Plan names a request's plan, for rules with "plan: auto". A name that the file
	// lacks is refused with 503, and errors are treated as a [middleware.KeyFunc]'s
	// are. Nil means that such a rule is a problem in the file.
	Plan func(*http.Request) (string, error)

	// Keys are the program's own keys, by the names that a rule's "key" uses. The
	// names "ip" and "global" are built in, and can be replaced: behind a proxy, set
	// "ip" to a [middleware.ByIP] that trusts it. Nil means no others.
	Keys map[string]middleware.KeyFunc

	// Costs are the program's own costs, by the names that a rule's "cost" uses. Nil
	// means that a cost is always a number.
	Costs map[string]func(*http.Request) (int64, error)

	// HandlerReportsCost lets a handler replace a rule's cost by calling
	// [middleware.ReportCost]. False ignores those calls.
	HandlerReportsCost bool

	// Skip exempts a request from every rule, kill switches too.
	// [middleware.IsPreflight] is one. Nil means that none is exempt.
	Skip func(*http.Request) bool

	// Headers is the style of the rate-limit fields. Zero means X-RateLimit.
	Headers headers.Style

	// ErrorWriter writes every refusal. Nil means [middleware.WriteProblem].
	ErrorWriter middleware.ErrorWriter

	// Transport is given the file's targets. Those that it has already stay, and a target
	// of the same name in the file changes only the fields that it gives, so Rewrite
	// and credentials remain in the program. From Load on, the Policy alone may call
	// its SetTargets. Nil means that targets are checked, but not used.
	Transport *retryclient.Transport

	// Hooks are told of loads, kill switches and unknown plans.
	Hooks []Hook

	// LimitHooks and CapHooks are told of the decisions on limits and on concurrency.
	// An event's Name is the Policy's and then the rule's route, as in
	// "policy POST /login", or "target" and the target's name.
	LimitHooks []ratelimit.Hook
	CapHooks   []ratelimit.CapHook

	// RefusalHooks are told of each 429, with its rule, plan, key's name and key.
	// [ratelimit.LogRefusals] is one.
	RefusalHooks []ratelimit.RefusalHook

	// ShowKeys names the keys whose values are no credentials, such as "account", so
	// that logs and pages may show them whole. Nil masks all but IP addresses.
	ShowKeys []string

	// Shares are up to 4 percentages of a quota, such as 80 and 100. OnShare hears when
	// a key has used that much, once in each window, as in [ratelimit.Config]. Nil means none.
	Shares  []int
	OnShare func(context.Context, ShareEvent)

	// Logger is told of each reload, with its problems, and of the store's failures.
	// Nil means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

func (cfg *Config) check() error {
	switch v := reflect.ValueOf(cfg.Store); {
	case v.Kind() == reflect.Pointer && v.IsNil():
		return errors.New("Config.Store holds a nil pointer; pass a store, or leave the field out for one in memory")
	case cfg.Store != nil && cfg.Name == "":
		return errors.New(`Config.Name is required with a Store; give each service its own, such as "api"`)
	case cfg.Timeout < 0:
		return errors.New("Config.Timeout is negative; leave it zero for the store's default")
	case slices.ContainsFunc(cfg.Hooks, func(h Hook) bool { return h == nil }),
		slices.ContainsFunc(cfg.LimitHooks, func(h ratelimit.Hook) bool { return h == nil }),
		slices.ContainsFunc(cfg.CapHooks, func(h ratelimit.CapHook) bool { return h == nil }),
		slices.ContainsFunc(cfg.RefusalHooks, func(h ratelimit.RefusalHook) bool { return h == nil }):
		return errors.New("Config.Hooks, LimitHooks, CapHooks or RefusalHooks holds a nil hook; leave it out")
	}
	return nil
}

// An environment is what a file can refer to. It never changes.
type environment struct {
	Config             // with its defaults filled in, and the names of its Costs in lower case
	slots  store.Slots // nil if the store has none
	keys   map[string]*key

	targets     map[string]retryclient.Target // the program's own, by names in lower case
	targetOrder []string
}

func newEnvironment(cfg Config) (env *environment, err error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	cfg.Name, cfg.Logger = cmp.Or(cfg.Name, "policy"), cmp.Or(cfg.Logger, slog.Default())
	cfg.Hooks, cfg.LimitHooks, cfg.CapHooks = slices.Clone(cfg.Hooks), slices.Clone(cfg.LimitHooks), slices.Clone(cfg.CapHooks)
	cfg.RefusalHooks, cfg.ShowKeys = slices.Clone(cfg.RefusalHooks), slices.Clone(cfg.ShowKeys)
	if cfg.Store == nil {
		cfg.Store = memstore.New(memstore.Config{Logger: cfg.Logger})
	}
	if cfg.Costs, err = lowerNames("Config.Costs", cfg.Costs); err != nil {
		return nil, err
	}
	own, err := lowerNames("Config.Keys", cfg.Keys)
	if err != nil {
		return nil, err
	}
	env = &environment{Config: cfg, keys: map[string]*key{}}
	env.slots, _ = cfg.Store.(store.Slots)
	for _, keys := range []map[string]middleware.KeyFunc{{"ip": middleware.ByIP(middleware.IPConfig{Logger: cfg.Logger}), "global": middleware.Global()}, own} {
		for id, of := range keys {
			env.keys[id] = env.newKey(id, of)
		}
	}
	return env, env.adoptTargets(cfg.Transport)
}

func (env *environment) adoptTargets(client *retryclient.Transport) error {
	if client == nil {
		return nil
	}
	env.targets = map[string]retryclient.Target{}
	for _, t := range client.Targets() {
		id := strings.ToLower(t.Name)
		if _, twice := env.targets[id]; twice {
			return fmt.Errorf("Config.Transport has the target %q twice, since the file ignores letter case; rename one", id)
		}
		env.targets[id], env.targetOrder = t, append(env.targetOrder, id)
	}
	return nil
}

func (env *environment) limiterConfig(name string, limits []ratelimit.Limit, onOutage ratelimit.Outage) ratelimit.Config {
	return ratelimit.Config{Name: name, Store: env.Store, Limits: limits, Timeout: env.Timeout, OnOutage: onOutage, Hooks: env.LimitHooks, Logger: env.Logger}
}

func (env *environment) newCap(name string, most int, onOutage ratelimit.Outage) (*ratelimit.Cap, error) {
	return ratelimit.NewCap(ratelimit.CapConfig{
		Name: name, Store: env.slots, Timeout: env.Timeout, OnOutage: onOutage, Hooks: env.CapHooks, Logger: env.Logger,
		MaxFor: func(context.Context, string) (int, error) { return most, nil }, // Max cannot be 0
	})
}

func lowerNames[F ~func(*http.Request) (R, error), R any](field string, given map[string]F) (map[string]F, error) {
	lower := make(map[string]F, len(given))
	for name, f := range given {
		id := strings.ToLower(name)
		switch {
		case !isName(name) || !strings.ContainsFunc(name, unicode.IsLetter):
			return nil, fmt.Errorf(`%s has the name %q; use up to 64 letters, digits, "_", "-" and ".", with at least one letter`, field, name)
		case f == nil:
			return nil, fmt.Errorf("%s[%q] is nil; give a function, or leave it out", field, name)
		case lower[id] != nil:
			return nil, fmt.Errorf("%s has %q twice, since the file ignores letter case; rename one", field, id)
		}
		lower[id] = f
	}
	return lower, nil
}
