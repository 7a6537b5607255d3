package main

import "github.com/weir/weir/bench/internal/compare"

func inMemory() {
	for _, allowed := range []bool{true, false} {
		for _, keys := range []int{1, 10_000} {
			for _, cores := range []int{1, 2} {
				r := row{keys: keys, allowed: allowed, plan: compare.Plan{Callers: cores, Cores: cores}}
				limiters := []limiter{weir("Weir", nil, r.count())}
				for _, peer := range memoryPeers {
					limiters = append(limiters, peer(r.count()))
				}
				results := r.run(limiters...)
				speed := compare.Print("In memory, "+r.String(), results[0], results[1:]...)
				compare.Verdict(speed >= 1 && results[0].Allocs < 0.005, "%.2fx the best peer; want 1x and no allocation", speed)
			}
		}
	}
}
