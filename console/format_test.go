package console

import (
	"testing"
	"time"
)

func TestSpanIsNeverShownTooShort(t *testing.T) {
	for d, want := range map[time.Duration]string{
		0: "0 s", time.Millisecond: "1 s", 59 * time.Second: "59 s", time.Minute: "1 min", 90*time.Second + 1: "1 min 31 s",
		2*time.Hour - time.Second: "2 h", time.Hour + time.Second: "1 h 1 min", 30*24*time.Hour + 3*time.Hour: "30 d 3 h",
	} {
		if got := span(d).String(); got != want {
			t.Errorf("%v is %q, want %q", d, got, want)
		}
	}
}
