package ratelimit

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/weir/weir/internal/quota"
)

const nextLimit = `\s*\d[\d.,_' ]*(?:r|reqs?|requests?)?\s*(?:/|per\b)`

// listMark matches a separator as its group, and quoted text or a name so as to pass over it.
// A comma or line break counts only before a limit, since an option may follow
// one too. A comma between two digits is part of a number.
var listMark = regexp.MustCompile(`(?i)` + quotedText + `|name\s*[=:]\s*(?:[^\s,";]*;\pL)+|\d,\d|(;)|(,?\s+and\s|[,\n])` + nextLimit)

// ParseLimits reads one limit as [ParseLimit] does, or up to 16 with a semicolon,
// a comma, "and" or a line break between them, as in "50/hour; 2/day". The error
// is a [ParseError], for the part that is wrong.
func ParseLimits(text string) ([]Limit, error) {
	if most := quota.MaxLimits * maxLimitText; len(text) > most {
		return nil, &ParseError{text, fmt.Errorf("a limit is at most %d bytes long, and a list %d, not %d", maxLimitText, most, len(text))}
	}
	parts := splitList(strings.Map(plainSpace, text))
	if len(parts) > quota.MaxLimits {
		return nil, &ParseError{text, fmt.Errorf("a key takes at most %d limits, not %d", quota.MaxLimits, len(parts))}
	}
	limits := make([]Limit, len(parts))
	for i, part := range parts {
		l, err := parseLimit(part)
		if err == nil {
			err = l.check()
		}
		if err != nil {
			if len(parts) > 1 {
				text = part
			}
			return nil, &ParseError{text, err}
		}
		limits[i] = l
	}
	return limits, nil
}

// plainSpace replaces the odd spaces and invisible characters that come along with pasted text.
func plainSpace(r rune) rune {
	if r != '\n' && unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) {
		return ' '
	}
	return r
}

// splitList returns at least one part, which is empty only if all are.
func splitList(text string) (parts []string) {
	add := func(part string) {
		if part = strings.TrimSpace(part); part != "" {
			parts = append(parts, part)
		}
	}
	from := 0
	for _, m := range listMark.FindAllStringSubmatchIndex(text, -1) {
		if end := max(m[3], m[5]); end >= 0 {
			add(text[from:m[0]])
			from = end
		}
	}
	if add(text[from:]); parts == nil {
		return []string{""}
	}
	return parts
}

// listString writes limits as a list that is both JSON and YAML.
func listString(limits []Limit) string {
	texts := make([]string, len(limits))
	for i, l := range limits {
		texts[i] = strconv.Quote(l.String())
	}
	return "[" + strings.Join(texts, ", ") + "]"
}
