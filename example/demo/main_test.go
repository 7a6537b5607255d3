package main

import (
	"os/exec"
	"regexp"
	"testing"
)

func TestShowsAPaymentItsReplaysAndARefusal(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "run", ".").CombinedOutput()
	const want = `(?s)^201 .*\{"payment":1\}\n(201 .*Replayed: true\n  \{"payment":1\}\n){2}429 .*Retry-After: \d+.*Payments made: 1\n$`
	if err != nil || !regexp.MustCompile(want).Match(out) {
		t.Errorf("got %v, and:\n%s", err, out)
	}
}
