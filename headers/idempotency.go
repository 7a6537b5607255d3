package headers

import (
	"errors"
	"fmt"
	"strings"

	"github.com/dunglas/httpsfv"
)

const maxIdempotencyKey = 255

var (
	errIdempotencyKeyEmpty   = errors.New("the key is empty")
	errIdempotencyKeyLong    = fmt.Errorf("the key is longer than %d characters", maxIdempotencyKey)
	errIdempotencyKeyASCII   = errors.New("the key has a character that is not printable ASCII")
	errIdempotencyKeyQuotes  = errors.New("the key starts with a quote but is not one quoted string")
	errIdempotencyKeysDiffer = errors.New("there are two different keys (quote a key that holds a comma and a space)")
)

// ParseIdempotencyKey returns the key in the lines of an Idempotency-Key field,
// or "" if there are no lines.
//
// A key is 1 to 255 printable ASCII characters. It may be bare, as most clients
// send it, or a quoted string (RFC 9651, section 3.3.3); both give the same key.
// It may be repeated, on several lines or joined with ", " as a proxy would
// (RFC 9110, section 5.3). An error names the cause and never holds the key.
func ParseIdempotencyKey(lines []string) (string, error) {
	var key string
	for _, line := range lines {
		for more := true; more; {
			var text string
			text, line, more = cutIdempotencyKey(line)
			next, err := unquoteIdempotencyKey(trimIdempotencyKey(text))
			if err != nil {
				return "", err
			}
			if key != "" && next != key {
				return "", errIdempotencyKeysDiffer
			}
			key = next
		}
	}
	return key, nil
}

func trimIdempotencyKey(s string) string {
	return strings.TrimFunc(s, func(r rune) bool { return r == ' ' || r == '\t' })
}

// cutIdempotencyKey cuts the first key from line. A bare key may hold a comma
// that no space follows.
func cutIdempotencyKey(line string) (text, rest string, found bool) {
	line = trimIdempotencyKey(line)
	if !strings.HasPrefix(line, `"`) {
		return strings.Cut(line, ", ")
	}
	end := 1
	for ; end < len(line) && line[end] != '"'; end++ {
		if line[end] == '\\' && end+1 < len(line) {
			end++
		}
	}
	text, rest, found = strings.Cut(line[end:], ",")
	return line[:end+len(text)], rest, found
}

func unquoteIdempotencyKey(key string) (string, error) {
	for i := range len(key) {
		if key[i] < ' ' || key[i] > '~' {
			return "", errIdempotencyKeyASCII
		}
	}
	if strings.HasPrefix(key, `"`) {
		if len(key) > 4*maxIdempotencyKey { // too long however it is escaped
			return "", errIdempotencyKeyLong
		}
		item, err := httpsfv.UnmarshalItem([]string{key})
		if err != nil {
			return "", errIdempotencyKeyQuotes
		}
		key, _ = item.Value.(string)
	}
	switch {
	case key == "":
		return "", errIdempotencyKeyEmpty
	case len(key) > maxIdempotencyKey:
		return "", errIdempotencyKeyLong
	}
	return key, nil
}
