package main

import (
	"testing"

	"github.com/weir/weir/idempotency"
)

// These two are for profiles. The command gives the comparison.

func BenchmarkReplay(b *testing.B) {
	run := replayer(weirCaller(&idempotency.Config{}), true, newKeys(replayedKeys))
	b.ResetTimer()
	run(0, b.N)
}

func BenchmarkFirstCall(b *testing.B) {
	run := firstCaller(func() caller { return weirCaller(&idempotency.Config{}) }, newKeys(20_000))
	b.ResetTimer()
	run(0, b.N)
}
