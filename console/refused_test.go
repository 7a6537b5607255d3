package console_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ratelimit"
)

type refusedRow struct {
	Key, Link, Limit string
	Masked           bool
	Refusals         int64
}

func (d *desk) refused() []refusedRow {
	return decode[struct{ Refused []refusedRow }](d.get("?page=refused&format=json")).Refused
}

func TestHeavyKeysOutlastAFloodOfDistinctOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, false)
		refuse := func(key string) {
			d.ObserveRefusal(t.Context(), ratelimit.Refusal{Key: key, ShowKey: true, Limit: ratelimit.PerMinute(5)})
		}
		for range 300 {
			refuse("before")
		}
		for i := range 100_000 {
			if refuse(strconv.Itoa(i)); i%20 == 0 && i >= 50_000 {
				refuse("during")
			}
		}
		rows := d.refused()
		if len(rows) != 100 || rows[0].Key != "during" || rows[0].Refusals < 2000 || rows[0].Refusals > 2500 ||
			rows[1].Key != "before" || rows[1].Refusals != 300 || rows[2].Refusals != 1 {
			t.Errorf("got %d rows that start %+v, want 100 that start with about 2,500, 300 and 1", len(rows), rows[:3])
		}
	})
}

func TestOldRefusalsAreForgottenAndMakeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, false).limit(nil, "0/min", true)
		for i := range 3000 {
			d.call(fmt.Sprint("old", i), 10)
		}
		time.Sleep(10 * time.Minute)
		d.get("?page=refused").want(200, "refused nobody in 10 minutes")
		for range 15 {
			d.call("steady", 2)
			time.Sleep(time.Minute)
		}
		if rows := d.refused(); len(rows) != 1 || rows[0].Refusals != 18 {
			t.Errorf("got %+v, want one key with the 18 refusals of the last 9 whole minutes", rows)
		}
	})
}

func TestCredentialIsInNoPageLinkOrLogYetCanBeUnblocked(t *testing.T) {
	d := newDesk(t, true).limit(nil, "1/day sliding_log lockout=1h", false)
	d.call(credential, 3)
	middle := credential[5:27]
	for _, query := range []string{"", "?format=json", "?page=refused", "?page=refused&format=json"} {
		d.get(query).want(200, "sk_l…p7dc").lacks(middle)
	}
	d.get("").followKey().want(200, "Locked out").lacks(middle).
		press("Reset").want(200, "Reset this key?").lacks(middle).
		press("Yes, reset").want(200, "The key was reset.").lacks(middle, "Locked out")
	d.post("?page=key", "key", credential).press("Block").press("Yes, block").want(200, "Blocked")
	if log := d.log.String(); strings.Contains(log, middle) || strings.Count(log, "sk_l…p7dc") != 2 {
		t.Errorf("want two lines with the key masked, got %s", log)
	}
}

func TestSealedLinkOfAnotherReplicaSaysSo(t *testing.T) {
	d, other := newDesk(t, true).limit(nil, "0/day", false), newDesk(t, true).limit(nil, "0/day", false)
	d.call(credential, 1)
	other.get(d.refused()[0].Link).want(410, "another replica", "type the key")
	other.get("?page=key&ref=%21").want(410)
}

func TestKeysOfAnyTextStayTextAndCanBeReset(t *testing.T) {
	for _, key := range []string{
		`<script>alert(1)</script>`, `"><img src=x onerror=alert(1)>`, "a&in=b#c %41+", " padded ", "two\nlines", "\xff\xfe", "{{.}}", strings.Repeat("é", 300),
	} {
		d := newDesk(t, true).limit(nil, "1/day", true)
		d.call(key, 2)
		d.get("").followKey().want(200, "1 of 1").press("Reset").press("Yes, reset").want(200, "0 of 1")
		for _, s := range []sheet{d.get(""), d.get("").followKey(), d.get("").followKey().press("Block"), d.get("?format=json")} {
			if markup.MatchString(s.html) {
				t.Errorf("%q became markup: %s", key, s.html)
			}
		}
		if got := d.call(key, 1); got != 200 || strings.Count(d.log.String(), "\n") != 1 {
			t.Errorf("%q: status %d after the reset, want 200; log %q, want one line", key, got, d.log.String())
		}
	}
}

func TestKeyThatIsTooLongToKeepIsCountedWithNoLink(t *testing.T) {
	d := newDesk(t, false).limit(nil, "0/day", false)
	d.call(credential+strings.Repeat("x", 5000), 3)
	if rows := d.refused(); len(rows) != 1 || rows[0] != (refusedRow{Key: "sk_l…xxxx", Masked: true, Limit: "0/day", Refusals: 3}) {
		t.Errorf("got %+v", rows)
	}
}
