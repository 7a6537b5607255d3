package ratelimit_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ratelimit"
)

func TestShownKeyMasksWhatMayBeACredential(t *testing.T) {
	for key, want := range map[string]string{
		"203.0.113.7": "203.0.113.7", "2001:db8::/64": "2001:db8::/64", "global": "global",
		"": "…", "hunter2": "…", "sk_live_0123456789": "sk…89", strings.Repeat("s", 5000): "ssss…ssss",
		"fe80::1%a-secret": "fe…et", "10.0.0.1/asecret": "10…et", "éééééééé€": "é…\uFFFD",
	} {
		if got := (&ratelimit.Refusal{Key: key}).ShownKey(); got != want {
			t.Errorf("ShownKey of %.40q = %q, want %q", key, got, want)
		}
	}
	if got := (&ratelimit.Refusal{Key: strings.Repeat("k", 5000), ShowKey: true}).ShownKey(); got != strings.Repeat("k", 200)+"…" {
		t.Errorf("a long key is shown in %d bytes", len(got))
	}
}

func TestTheLogOfRefusalsExplainsOneAndIsBoundedInAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		hook := ratelimit.LogRefusals(logTo(&log))
		refuse := func(key string) {
			hook(t.Context(), ratelimit.Refusal{Name: "api", Rule: "/v1/", Plan: "free", Key: key, ShowKey: true, Limit: ratelimit.PerMinute(5), Wait: 12 * time.Second})
		}
		for range 10_000 {
			refuse("flood")
		}
		refuse("quiet\nforged=line")
		if want := `key="quiet\nforged=line" rule=/v1/ plan=free limit=5/min wait=12s`; strings.Count(log.String(), "\n") != 2 ||
			!strings.Contains(log.String(), want) || !strings.Contains(log.String(), "skipped=9999") {
			t.Errorf("want a line for each key, the second with %s, in:\n%s", want, &log)
		}
		for i := range 18_000 {
			refuse(fmt.Sprint(i))
			time.Sleep(10 * time.Millisecond)
		}
		if got := strings.Count(log.String(), "\n"); got != 180 {
			t.Errorf("three minutes of distinct keys left %d lines, want 180", got)
		}
	})
}
