//go:build unix

package main

import (
	"net/http"
	"testing"

	"github.com/weir/weir/internal/rig/pgtest"
)

func TestOnPostgresTwoProcessesShareOnePaymentWhichOutlivesThem(t *testing.T) {
	t.Parallel()
	args := []string{"-postgres", pgtest.New(t).URL, "-limit", noLimit}
	servers := []*server{start(t, args...), start(t, args...)}
	answers := atOnce(20, func(i int) answer { return servers[i%2].pay("k") })
	for _, s := range servers {
		s.terminate()
		if err := s.cmd.Wait(); err != nil {
			t.Errorf("the server ended with %v, want status 0", err)
		}
	}
	next := start(t, args...)
	for _, a := range append(answers, next.pay("k")) {
		if a.status != http.StatusCreated || a.body != answers[0].body {
			t.Errorf("got %d %s, want 201 %s", a.status, a.body, answers[0].body)
		}
	}
	if got := next.payments(); got != 1 {
		t.Errorf("the table has %d payments, want 1", got)
	}
}
