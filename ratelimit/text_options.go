package ratelimit

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/mend"
)

const quotedText = `"(?:[^"\\]|\\.)*"`

var (
	casedOption = regexp.MustCompile(`(?i)[\s,](name|zone)\s*[=:\s]\s*(` + quotedText + `|[^\s,"]+)`)
	optionText  = regexp.MustCompile(`^[ ,]+(?:(burst|day) ?[=:]? ?([-+]?\d(?:[\d._]|,\d)*)|(lockout) ?[=:]? ?|((?:token|fixed|sliding|per)[-_ ]?[a-z]+))`)
	rangeText   = regexp.MustCompile(`^ ?(?:\.{2,3}|[-–…]|to\b) ?`)
)

// cutCasedOptions takes out the name and the zone, which alone keep their letter case.
func (l *Limit) cutCasedOptions(text string) (rest string, err error) {
	seen := map[string]bool{}
	for _, m := range casedOption.FindAllStringSubmatch(text, -1) {
		option, value := strings.ToLower(m[1]), m[2]
		if value[0] == '"' {
			if value, err = strconv.Unquote(value); err != nil {
				return "", fmt.Errorf("the %s has a bad escape in its quotes", option)
			}
		}
		switch {
		case seen[option]:
			return "", fmt.Errorf("the %s is given twice", option)
		case option == "name":
			l.Name = value
		case value == "":
			return "", mend.New("the zone is empty", "leave it out for UTC")
		case strings.EqualFold(value, "UTC"):
			l.Zone = "UTC"
		default:
			l.Zone = value
		}
		seen[option] = true
	}
	return casedOption.ReplaceAllString(text, " "), nil
}

func (l *Limit) parseOptions(text string) error {
	seen := map[string]bool{}
	for text != "" {
		option, rest, err := l.cutOption(text)
		if err != nil {
			return err
		}
		if seen[option] {
			return fmt.Errorf("the %s is given twice", option)
		}
		seen[option], text = true, rest
	}
	return nil
}

// cutOption reads the option at the start of text, and says which it was.
func (l *Limit) cutOption(text string) (option, rest string, err error) {
	m := optionText.FindStringSubmatch(text)
	if m == nil {
		return "", "", unknownOption(text)
	}
	option, rest = squeeze(m[1]+m[3]+m[4]), text[len(m[0]):]
	switch option {
	case "burst":
		if l.Burst, err = parseCount("burst", m[2]); err == nil && l.Burst == 0 {
			err = mend.New("the burst is zero", "write 1 for no burst, or leave it out for a burst of the count")
		}
		return option, rest, err
	case "day":
		if l.BillingDay, err = strconv.Atoi(m[2]); err != nil || l.BillingDay == 0 {
			err = mend.New(fmt.Sprintf("the billing day is %s", m[2]), "it must be from 1 to 31")
		}
		return option, rest, err
	case "lockout":
		rest, err = l.cutLockout(rest)
		return option, rest, err
	case "perrequest":
		l.PerRequest = true
		return "per_request", rest, nil
	}
	for l.Algorithm = range SlidingLog + 1 {
		if option == squeeze(l.Algorithm.String()) {
			return "algorithm", rest, nil
		}
	}
	return "", "", unknownOption(text)
}

// cutLockout reads "15m" or "15m..1h" from the start of text.
func (l *Limit) cutLockout(text string) (rest string, err error) {
	if l.Lockout, rest, err = cutPeriod("lockout", text); err != nil {
		return "", err
	}
	dots := rangeText.FindString(rest)
	if dots != "" {
		l.MaxLockout, rest, err = cutPeriod("lockout", rest[len(dots):])
	}
	if err == nil && (l.Lockout == 0 || dots != "" && l.MaxLockout == 0) {
		err = mend.New("the lockout is zero", "leave it out for none")
	}
	return rest, err
}

func squeeze(word string) string { return strings.NewReplacer("-", "", "_", "", " ", "").Replace(word) }

func unknownOption(text string) error {
	return mend.New(fmt.Sprintf("cannot read %q", strings.TrimLeft(text, ", ")), "after the period may come burst N, token_bucket, fixed_window, sliding_window, "+
		"sliding_log, per_request, day=N, zone=AREA/CITY, lockout=FIRST..LONGEST and name=NAME")
}
