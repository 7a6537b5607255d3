package ratelimit_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/ratelimit"
)

func TestParseLimitReadsTheSharedCases(t *testing.T) {
	var cases []struct {
		Text, Algorithm string
		Count, Burst    int64
		PeriodMS        int64  `json:"period_ms"`
		ErrorNames      string `json:"error_names"`
	}
	text, err := os.ReadFile("../testdata/limit-text.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(text, &cases); err != nil {
		t.Fatal(err)
	}
	wording := map[string]string{
		"that it is empty":                       "it is empty",
		"the missing period":                     "the period is missing",
		"the negative count":                     "the count is negative",
		"the zero period":                        "the period is zero",
		"the fraction, and suggests 1/2s":        "0.5 is a fraction; write 1/2s",
		"the separator, which is ambiguous":      "000 is ambiguous",
		"that burst belongs to the token bucket": "a burst belongs to the token bucket",
		"the largest count allowed":              "the largest count allowed is 1000000000000000",
	}
	for _, c := range cases {
		got, err := ratelimit.ParseLimit(c.Text)
		if c.Text == "100/month" { // the file lists it as an error, for a parser with no calendar
			c.ErrorNames, c.Count, c.PeriodMS, c.Algorithm = "", 100, 30*24*3600*1000, "fixed_window"
		}
		if c.ErrorNames != "" {
			if want := wording[c.ErrorNames]; want == "" || err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("ParseLimit(%q): got %v, want an error that names %s", c.Text, err, c.ErrorNames)
			}
			continue
		}
		if c.Algorithm == "" {
			c.Algorithm = "token_bucket"
		}
		if err != nil || got.Count != c.Count || got.Burst != c.Burst || got.Period.Milliseconds() != c.PeriodMS || got.Algorithm.String() != c.Algorithm {
			t.Errorf("ParseLimit(%q) = %v, %v; want %+v", c.Text, got, err, c)
		}
	}
}

func TestParseLimitReadsTextAsPeopleTypeIt(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeff100/min\r\n":                    "100/min",
		"100 requests per minute":              "100/min",
		"100 req/sec,":                         "100/s",
		"10.0/s":                               "10/s",
		"+10/s burst:20":                       "10/s burst 20",
		"3 per 1 hour 30 minutes":              "3/90m",
		"3/1.5h":                               "3/90m",
		"1/0.5d":                               "1/12h",
		"2/week FixedWindow":                   "2/7d fixed_window",
		"1/250µs":                              "1/250us",
		"60/min per request Name = Requests":   "60/min per_request name=Requests",
		`5/s name="Paid API", burst 1`:         `5/s burst 1 name="Paid API"`,
		"1000 per Month":                       "1000/month",
		"1000/mo, Day 15, Zone: Europe/Berlin": "1000/month day=15 zone=Europe/Berlin",
		"1000/1 month fixed_window;":           "1000/month",
		"9/day\u00a0zone=\"America/Port-au-Prince\"\u200b": "9/day zone=America/Port-au-Prince",
		"9/24h zone=utc":                    "9/day zone=UTC",
		`9/day name="a zone=b"`:             `9/day name="a zone=b"`,
		"9/day name=zone zone=Etc/GMT+2":    "9/day zone=Etc/GMT+2 name=zone",
		"5/min lockout=15m..1h sliding_log": "5/min sliding_log lockout=15m..1h",
		"5/min lockout 1 minute to 1 day":   "5/min lockout=1m..1d",
		"5/min lockout=90s…1h30m":           "5/min lockout=90s..90m",
		"5/min, lockout: 15m":               "5/min lockout=15m",
		" Unlimited ":                       "unlimited",
	} {
		if got, err := ratelimit.ParseLimit(text); err != nil || got.String() != want {
			t.Errorf("ParseLimit(%q) = %v, %v; want %s", text, got, err, want)
		}
	}
}

func TestParseLimitNamesWhatIsWrong(t *testing.T) {
	for text, want := range map[string]string{
		"100/":                           "the period is missing",
		"100/60":                         "needs a unit",
		"10/-1s":                         "the period is negative",
		"1 000/min":                      "ambiguous",
		"10/1.500s":                      "ambiguous",
		"10/s burst 1,000":               "ambiguous",
		"2,5/min":                        "write 5/2m",
		"10k/day":                        "whole count",
		"10/s burst 0":                   "the burst is zero",
		"10/s burst 2 burst 3":           "given twice",
		"10/s sliding_log fixed_window":  "given twice",
		"10/s leaky":                     `cannot read "leaky"`,
		"10/s, 100/min":                  `write them as a list, ["10/s", "100/min"]`,
		"100/fortnight":                  `"fortnight" is not a unit; the units are us, ms, s, m, h, d and w`,
		"100/3 months":                   "a limit can be for one month",
		"1.5/month":                      "1.5 is a fraction",
		"1/month day=0":                  "from 1 to 31",
		"1/month day=32":                 "from 1 to 31",
		"1/month day=1 day=2":            "given twice",
		"1/day day=3":                    "a billing day belongs to a month",
		"1/30d fixed_window day=3":       "a billing day belongs to a month",
		"1/month burst 5":                "a burst belongs to the token bucket",
		"1/month sliding_window":         "is a fixed window",
		"1/day zone=UTC token_bucket":    "is a fixed window",
		"1/hour zone=Europe/Berlin":      "a zone belongs to a month or a day",
		"1/month zone=Europe/Atlantis":   `"Europe/Atlantis" is unknown`,
		"1/month zone=europe/berlin":     "with its capitals",
		"1/month zone=Local":             `"Local" is unknown`,
		"1/month zone=../etc/passwd":     "is unknown",
		`1/month zone=""`:                "the zone is empty",
		"1/month zone=UTC zone=CET":      "given twice",
		"5/min lockout=1h..15m":          "from its first length up to its longest",
		"5/min lockout=15":               "the lockout needs a unit",
		"5/min lockout=15m..":            "the lockout needs a unit",
		"5/min lockout=0s":               "the lockout is zero",
		"5/min lockout=-1m":              "the lockout is negative",
		"unlimited zone=UTC":             "has other values set",
		"1/99999999999d":                 "10 years",
		"10001/s sliding_log":            "use a sliding window",
		"1/365d burst 51":                "50 years",
		"1/s name=é":                     "printable ASCII",
		strings.Repeat("1", 1000) + "/s": "at most 512 bytes",
	} {
		if got, err := ratelimit.ParseLimit(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseLimit(%.40q) = %v, %v; want an error with %q", text, got, err, want)
		}
	}
}

func FuzzLimitSurvivesItsOwnText(f *testing.F) {
	for _, seed := range []string{"10/s burst 20", `1/333333333ns sliding_log per_request name="a \" b"`, "unlimited name=x", "0/7d name=name", "3/month day=31 zone=Asia/Tokyo lockout=1s..2d", `1/s name="a;b"`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		limit, err := ratelimit.ParseLimit(text)
		if err != nil {
			return
		}
		if again, err := ratelimit.ParseLimit(limit.String()); err != nil || again != limit {
			t.Errorf("%q is written as %q, which reads as %v, %v", text, limit, again, err)
		}
	})
}

func TestLimitWorksAsAFlagAndAJSONField(t *testing.T) {
	var config struct {
		Limit    ratelimit.Limit
		OnOutage ratelimit.Outage
	}
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.TextVar(&config.Limit, "limit", ratelimit.PerMinute(20), "")
	if err := flags.Parse([]string{"-limit", "5/15m"}); err != nil || config.Limit != (ratelimit.Limit{Count: 5, Period: 15 * time.Minute}) {
		t.Errorf("got %v, %v; want 5/15m", config.Limit, err)
	}
	if err := json.Unmarshal([]byte(`{"limit": "10 per second", "onOutage": "Refuse"}`), &config); err != nil {
		t.Fatal(err)
	}
	if text, err := json.Marshal(config); err != nil || string(text) != `{"Limit":"10/s","OnOutage":"refuse"}` {
		t.Errorf("got %s, %v", text, err)
	}
	if err := json.Unmarshal([]byte(`{"limit": "ten"}`), &config); err == nil || config.Limit != ratelimit.PerSecond(10) {
		t.Errorf("bad text gave %v and left %v; want an error and the old limit", err, config.Limit)
	}
}

func TestParseLimitGivesItsReasonApartFromTheText(t *testing.T) {
	_, err := ratelimit.ParseLimit("-5/s")
	if e, ok := errors.AsType[*ratelimit.ParseError](err); !ok || e.Text != "-5/s" || e.Err.Error() != "the count is negative" {
		t.Errorf("got %#v; want a ParseError with the text and the bare reason", err)
	}
}

func TestParseLimitsReadsSeveralInOneText(t *testing.T) {
	for text, want := range map[string]string{
		"50/hour;2/day":                          "[50/h 2/day]",
		"50 per hour, 2 per day":                 "[50/h 2/day]",
		"50 PER HOUR and 2 requests per day;":    "[50/h 2/day]",
		"10/s,100/min\r\n1_000/month\n":          "[10/s 100/min 1000/month]",
		"10/s, burst=20, 9/month, day=3":         "[10/s burst 20 9/month day=3]",
		"9/day zone=Europe/Berlin;1/s name=Fast": "[9/day zone=Europe/Berlin 1/s name=Fast]",
		`1/s name="a, 2/s; b", 3/min`:            `[1/s name="a, 2/s; b" 3/min]`,
		"10/s":                                   "[10/s]",
		"10/s, 10,500/day":                       "ambiguous",
		"10/s,10,500/day":                        "ambiguous",
		"10/s burst 20,100/min":                  "ambiguous",
		"10/s; ten/min":                          `limit "ten/min"`,
		";":                                      "it is empty",
		strings.Repeat("1/s;", 17):               "at most 16 limits",
	} {
		limits, err := ratelimit.ParseLimits(text)
		if got := fmt.Sprint(limits); err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("ParseLimits(%q) = %s, %v; want %s", text, got, err, want)
		}
	}
}
