package console

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A span is a duration: words on a page, and seconds in JSON.
type span time.Duration

func (s span) MarshalJSON() ([]byte, error) { return json.Marshal(time.Duration(s).Seconds()) }

// String gives the two largest units. It rounds up, so a wait is never too short.
func (s span) String() string {
	d := time.Duration(s)
	units := []struct {
		size time.Duration
		name string
	}{{24 * time.Hour, "d"}, {time.Hour, "h"}, {time.Minute, "min"}, {time.Second, "s"}}
	for i, large := range units[:3] {
		small := units[i+1]
		if d < large.size {
			continue
		}
		n, per := (d-1)/small.size+1, large.size/small.size
		if n%per == 0 {
			return fmt.Sprintf("%d %s", n/per, large.name)
		}
		return fmt.Sprintf("%d %s %d %s", n/per, large.name, n%per, small.name)
	}
	return fmt.Sprintf("%d s", (d+time.Second-1)/time.Second)
}

// count groups the digits of n, which is not negative.
func count(n int64) string {
	text := strconv.FormatInt(n, 10)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

func clock(t time.Time) string { return t.UTC().Format("2 Jan 15:04:05 UTC") }

func errorText(err error) string { return fmt.Sprintf("%.500s", err.Error()) }

// sentence is for errors of this package, which start with an ASCII letter.
func sentence(err error) string {
	text := err.Error()
	return strings.ToUpper(text[:1]) + text[1:] + "."
}
