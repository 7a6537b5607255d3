package fingerprint

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// JSON returns the same bytes for bodies that differ only in how their JSON is spelt.
func JSON(body []byte) []byte {
	if json.Valid(body) { // which also bounds its depth
		c := jsonCanon{tokens: json.NewDecoder(bytes.NewReader(body))}
		c.tokens.UseNumber()
		if canonical := c.appendValue([]byte{'j'}); !c.lossy {
			return canonical
		}
	}
	return append([]byte{'b'}, body...)
}

// A jsonCanon gives each JSON value one spelling.
type jsonCanon struct {
	tokens *json.Decoder
	lossy  bool // decoding may have made different texts the same
}

func (c *jsonCanon) next() json.Token {
	token, err := c.tokens.Token()
	// Invalid UTF-8 and unpaired surrogates all decode to U+FFFD.
	if text, _ := token.(string); err != nil || strings.ContainsRune(text, utf8.RuneError) {
		c.lossy = true
	}
	return token
}

func (c *jsonCanon) appendValue(b []byte) []byte {
	switch token := c.next().(type) {
	case string:
		return appendSized(append(b, '"'), token)
	case json.Number:
		return appendSized(append(b, '#'), string(token))
	case bool:
		return strconv.AppendBool(b, token)
	case json.Delim:
		if token == '{' {
			return c.appendObject(b)
		}
		for b = append(b, '['); !c.lossy && c.tokens.More(); {
			b = c.appendValue(b)
		}
		c.next()
		return append(b, ']')
	}
	return append(b, "null"...)
}

// appendObject appends a digest, so that deep nesting is not copied at each level.
func (c *jsonCanon) appendObject(b []byte) []byte {
	type member struct {
		folded string
		text   []byte
	}
	var members []member
	for !c.lossy && c.tokens.More() {
		name, _ := c.next().(string)
		members = append(members, member{strings.ToLower(strings.ToUpper(name)), c.appendValue(appendSized(nil, name))})
	}
	c.next()
	// Of two names that differ at most in case, Go's decoder takes the last, so they keep their order.
	slices.SortStableFunc(members, func(a, b member) int { return strings.Compare(a.folded, b.folded) })
	hash := sha256.New()
	for _, m := range members {
		hash.Write(m.text)
	}
	return hash.Sum(append(b, '{'))
}
