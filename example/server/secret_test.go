//go:build unix

package main

import (
	"strings"
	"testing"
)

func TestNoErrorHoldsThePasswordOfAURL(t *testing.T) {
	t.Parallel()
	var cases [][]string
	for _, flag := range []string{"-redis", "-redis-cluster", "-redis-sentinel"} {
		for _, url := range []string{
			"redis://:hunter2@127.0.0.1:port",
			"redis://:hunter2%zz@127.0.0.1:1",
			"redis://:1/hunter2@127.0.0.1:1",
			"redis://:1?hunter2@127.0.0.1:1",
			"redis://:1#hunter2@127.0.0.1:1",
			"hunter2:hunter2@127.0.0.1:1",
			" redis://:hunter2@127.0.0.1:1\n",
		} {
			cases = append(cases, []string{flag, url})
		}
	}
	for _, misplaced := range [][]string{{}, {"-addr"}, {"-limit"}, {"-policy"}, {"-trusted-proxies"}, {"-store-timeout"}} {
		cases = append(cases, append(misplaced, "redis://:hunter2@127.0.0.1:1"))
	}
	for _, args := range cases {
		out, err := command(t, args...).CombinedOutput()
		if err == nil || len(out) == 0 || strings.Contains(string(out), "hunter2") {
			t.Errorf("%q: got %v and %q, want an error without the password", args, err, out)
		}
	}
}
