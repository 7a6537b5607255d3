package main

import (
	"fmt"
	"log"

	"github.com/gofiber/fiber/v3"
	fiberidem "github.com/gofiber/fiber/v3/middleware/idempotency"

	"github.com/weir/weir/bench/internal/compare"
	"github.com/weir/weir/idempotency"
)

// replayedKeys is how many records the replays go round.
const replayedKeys = 1000

func newKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("00000000-0000-4000-8000-%012d", i)
	}
	return keys
}

// The bare and the wrapped form of each side. Fiber is also timed with a scope,
// which Weir always has; the target is against the faster of the two.
var sides = []struct {
	name    string
	wrapped bool
	open    func() caller
}{
	{"net/http", false, func() caller { return weirCaller(nil) }},
	{"Weir", true, func() caller { return weirCaller(&idempotency.Config{}) }},
	{"Fiber alone", false, func() caller { return fiberCaller(nil) }},
	{"Fiber", true, func() caller { return fiberCaller(&fiberidem.Config{}) }},
	{"Fiber with KeyScope", true, func() caller {
		return fiberCaller(&fiberidem.Config{KeyScope: func(fiber.Ctx) string { return account }})
	}},
}

func inMemory() {
	// Replays go first: Fiber's stores cannot be closed, so first calls leave a large heap.
	keys := newKeys(20_000)
	var replays, firsts []compare.Contender
	for _, side := range sides {
		replays = append(replays, compare.Contender{Name: side.name, Run: replayer(side.open(), side.wrapped, keys[:replayedKeys])})
		firsts = append(firsts, compare.Contender{Name: side.name, Run: firstCaller(side.open, keys)})
	}
	report("A replay", compare.Run(compare.Plan{Rounds: 21}, replays...))
	report("A first call", compare.Run(compare.Plan{Rounds: 11}, firsts...))
}

func replayer(c caller, wrapped bool, keys []string) func(int, int) {
	for _, key := range keys {
		c.send(key)
	}
	return func(_, n int) {
		for i := range n {
			c.send(keys[i%len(keys)])
		}
		if wrapped && *c.runs != len(keys) {
			log.Fatalf("%d keys ran the handler %d times", len(keys), *c.runs)
		}
	}
}

// firstCaller starts on an empty store each time that it has used every key.
func firstCaller(open func() caller, keys []string) func(int, int) {
	c, used := open(), 0
	return func(_, n int) {
		for range n {
			if used == len(keys) {
				c, used = open(), 0
			}
			c.send(keys[used])
			used++
		}
		if *c.runs != used {
			log.Fatalf("%d keys ran the handler %d times", used, *c.runs)
		}
	}
}

func report(title string, r []compare.Result) {
	speed := compare.Print(title, r[1].Minus(r[0]), r[3].Minus(r[2]), r[4].Minus(r[2]))
	compare.Verdict(speed >= 1, "no slower than Fiber, with a fingerprint and a lease")
}
