//go:build unix

package main

import (
	"strings"
	"testing"
)

func TestNoErrorHoldsThePasswordOfAURL(t *testing.T) {
	t.Parallel()
	var cases [][]string
	for _, flag := range []string{"-redis", "-redis-cluster", "-redis-sentinel", "-postgres"} {
		for _, url := range []string{
			"redis://:hunter2@127.0.0.1:port",
			"redis://:hunter2%zz@127.0.0.1:1",
			"redis://:1/hunter2@127.0.0.1:1",
			"redis://:1?hunter2@127.0.0.1:1",
			"redis://:1#hunter2@127.0.0.1:1",
			"hunter2:hunter2@127.0.0.1:1",
			" redis://:hunter2@127.0.0.1:1\n",
		} {
			if flag == "-postgres" {
				url = strings.Replace(url, "redis://", "postgres://weir", 1)
			}
			cases = append(cases, []string{flag, url})
		}
	}
	for _, url := range []string{"postgres://weir:hunter2@127.0.0.1:1", "postgres://127.0.0.1:1?password=hunter2&sslmode=no", "redis://:hunter2@127.0.0.1:1?a=b"} {
		cases = append(cases, []string{"-postgres", url}) // none of them has a server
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
