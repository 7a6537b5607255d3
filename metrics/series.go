package metrics

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	other    = "other"
	maxNames = 1000
)

// A table holds the series of each value of one label, so that a hook finds them
// in one look-up. It is bounded, since a policy file or SetTargets can bring new
// names for as long as the process runs: past max, all share the label "other".
type table[K comparable, S any] struct {
	max   int
	label func(K) string
	// create makes a label's series, at zero. Without that, increase() would miss
	// the first of a rare event, which is the one to alert on.
	create func(key K, label string) S

	known    atomic.Pointer[map[K]S] // replaced, never changed
	mu       sync.Mutex              // held to replace it
	overflow func() S
}

func newTable[K comparable, S any](most int, label func(K) string, create func(K, string) S) *table[K, S] {
	t := &table[K, S]{max: most, label: label, create: create, overflow: sync.OnceValue(func() S { return create(*new(K), other) })}
	t.known.Store(&map[K]S{})
	return t
}

// byName is a table of the names that a program gave.
func byName[S any](create func(label string) S) *table[string, S] {
	return newTable(maxNames, strings.Clone, func(_, label string) S { return create(label) })
}

func (t *table[K, S]) get(key K) S {
	known := *t.known.Load()
	if s, ok := known[key]; ok {
		return s
	}
	if len(known) < t.max && t.add(key) {
		return t.get(key)
	}
	return t.overflow()
}

func (t *table[K, S]) add(key K) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	known := maps.Clone(*t.known.Load())
	if _, ok := known[key]; ok || len(known) >= t.max {
		return ok
	}
	known[key] = t.create(key, validLabel(t.label(key)))
	t.known.Store(&known)
	return true
}

// onUse puts off making a series that most programs never need.
func onUse[S any](f Family[S], values ...string) func() S {
	return sync.OnceValue(func() S { return f.With(values...) })
}

// validLabel mends text on which the Prometheus client would panic.
func validLabel(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// byWord makes a series for each of words, as the label that follows those given.
func byWord[W ~string](f Family[Counter], labels []string, words ...W) map[W]Counter {
	series := map[W]Counter{}
	for _, word := range words {
		series[word] = f.With(slices.Concat(labels, []string{string(word)})...)
	}
	return series
}
