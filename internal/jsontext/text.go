// Package jsontext reads JSON in place. A decoder would allocate for each token,
// which for a body that a client chooses is many times the body's size.
package jsontext

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// A text is valid JSON. Its methods take and return offsets into it.
type text struct{ body []byte }

// char decodes one character of a string (RFC 8259, section 7). At its end, that is -1.
func (t text) char(i int) (c rune, next int) {
	switch rest := t.body[i:]; {
	case rest[0] == '"':
		return -1, i + 1
	case rest[0] != '\\':
		c, size := utf8.DecodeRune(rest)
		return c, i + size
	case rest[1] != 'u':
		return rune("\"\\/\b\f\n\r\t"[strings.IndexByte(`"\/bfnrt`, rest[1])]), i + 2
	}
	if c = t.codeUnit(i); utf16.IsSurrogate(c) && bytes.HasPrefix(t.body[i+6:], []byte(`\u`)) {
		return utf16.DecodeRune(c, t.codeUnit(i+6)), i + 12
	}
	return c, i + 6
}

func (t text) codeUnit(i int) rune {
	var unit [2]byte
	_, _ = hex.Decode(unit[:], t.body[i+2:i+6])
	return rune(binary.BigEndian.Uint16(unit[:]))
}

// skip passes spacing and separators.
func (t text) skip(i int) int {
	for i < len(t.body) && (t.body[i] <= ' ' || t.body[i] == ',' || t.body[i] == ':') {
		i++
	}
	return i
}

// pass returns the end of the value at i.
func (t text) pass(i int) int {
	for depth := 0; ; {
		switch c := t.body[i]; {
		case c == '"':
			for i++; t.body[i] != '"'; i++ {
				if t.body[i] == '\\' {
					i++
				}
			}
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		case depth == 0 && i+1 < len(t.body) && strings.IndexByte(",]} \t\r\n", t.body[i+1]) < 0:
			i++
			continue
		}
		if i++; depth == 0 {
			return i
		}
	}
}

// fold maps the cases of a letter, which Go's decoder takes for one, to one rune.
func fold(c rune) rune { return unicode.ToLower(unicode.ToUpper(c)) }

// named reports whether the string at i is name, and whether it is but for case.
func (t text) named(i int, name string) (same, alike bool) {
	c, i := t.char(i + 1)
	same = true
	for _, want := range name {
		if fold(c) != fold(want) {
			return false, false
		}
		same = same && c == want
		c, i = t.char(i)
	}
	return same && c < 0, c < 0
}

// Field returns the value, as it is written, of the member with this name in body,
// which is valid JSON or empty. Failing that, it follows the name's dots as a path.
// Ambiguous means that members whose names differ at most in case differ in value.
func Field(body []byte, name string) (value []byte, ambiguous bool) {
	if !bytes.HasPrefix(body, []byte{'{'}) {
		return nil, false
	}
	t := text{body}
	var last []byte
	for i := t.skip(1); body[i] != '}'; i = t.skip(i) {
		same, alike := t.named(i, name)
		start := t.skip(t.pass(i))
		if i = t.pass(start); alike {
			ambiguous, last = ambiguous || last != nil && !bytes.Equal(last, body[start:i]), body[start:i]
		}
		if same {
			value = last
		}
	}
	if first, rest, dotted := strings.Cut(name, "."); dotted && last == nil {
		if value, ambiguous = Field(body, first); !ambiguous {
			return Field(value, rest)
		}
	}
	return value, ambiguous
}
