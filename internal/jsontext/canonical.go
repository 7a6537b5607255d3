package jsontext

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"hash"
	"io"
	"math"
	"slices"
	"unicode/utf16"
	"unicode/utf8"
)

// WriteCanonical writes the same bytes for bodies that differ only in how their JSON is
// spelt. To w, which must not fail, it writes "b" and a body that is not JSON, or
// "j" and its value:
//
//	string   '"', the length of its text as a uvarint, the text
//	number   '#', the same
//	literal  itself
//	array    '[', the values, ']'
//	object   '{', the SHA-256 of its members in order of name, without regard to
//	         case: each a length, a name and a value
//
// Records hold digests of this form, so it must never change.
func WriteCanonical(w io.Writer, body []byte) {
	d := document{text: text{body}}
	if uint64(len(body)) > math.MaxUint32 || !json.Valid(body) || !d.index() { // Valid also bounds the depth
		write(w, []byte{'b'}, body)
		return
	}
	write(w, []byte{'j'})
	d.writeValue(w, 0, 0)
}

func write(w io.Writer, parts ...[]byte) {
	for _, p := range parts {
		_, _ = w.Write(p)
	}
}

// A document is a text on its way to the canonical form.
type document struct {
	text
	members []member    // by object, and then by name
	hashes  []hash.Hash // one for each depth of objects
	room    [128]byte   // for what is being written
}

type member struct{ object, name uint32 }

// index finds and orders the members. It reports false if decoding may make different
// texts the same: invalid UTF-8 and unpaired surrogates all decode to U+FFFD.
func (d *document) index() bool {
	d.members = make([]member, 0, min(bytes.Count(d.body, []byte{':'}), len(d.body)/len(`"":0,`)))
	var open []uint32
	for i, name := 0, 0; i < len(d.body); i++ {
		switch d.body[i] {
		case '{':
			open = append(open, uint32(i))
		case '}':
			open = open[:len(open)-1]
		case ':':
			d.members = append(d.members, member{open[len(open)-1], uint32(name)})
		case '"':
			size, next := d.measure(i)
			if size < 0 {
				return false
			}
			name, i = i, next-1
		}
	}
	// Of two names that differ at most in case, Go's decoder takes the last, so they keep their order.
	slices.SortFunc(d.members, func(a, b member) int {
		if a.object != b.object {
			return cmp.Compare(a.object, b.object)
		}
		return cmp.Or(d.compareNames(int(a.name)+1, int(b.name)+1), cmp.Compare(a.name, b.name))
	})
	return true
}

func (d *document) compareNames(i, j int) int {
	var a, b rune
	for {
		a, i = d.char(i)
		b, j = d.char(j)
		if order := cmp.Compare(fold(a), fold(b)); order != 0 || a < 0 {
			return order
		}
	}
}

// measure returns the decoded length of the string at i, or -1 if it holds U+FFFD.
func (d *document) measure(i int) (size, next int) {
	c, next := d.char(i + 1)
	for ; c >= 0; c, next = d.char(next) {
		if c == utf8.RuneError || utf16.IsSurrogate(c) {
			return -1, next
		}
		size += utf8.RuneLen(c)
	}
	return size, next
}

func (d *document) writeText(w io.Writer, prefix string, i int) (next int) {
	size, next := d.measure(i)
	out := binary.AppendUvarint(append(d.room[:0], prefix...), uint64(size))
	for c, i := d.char(i + 1); c >= 0; c, i = d.char(i) {
		if out = utf8.AppendRune(out, c); len(out) > len(d.room)-utf8.UTFMax {
			write(w, out)
			out = out[:0]
		}
	}
	write(w, out)
	return next
}

func (d *document) writeValue(w io.Writer, i, depth int) (next int) {
	switch i = d.skip(i); d.body[i] {
	case '"':
		return d.writeText(w, `"`, i)
	case '{':
		return d.writeObject(w, i, depth)
	case '[':
		write(w, d.body[i:i+1])
		for i = d.skip(i + 1); d.body[i] != ']'; i = d.skip(i) {
			i = d.writeValue(w, i, depth)
		}
		write(w, d.body[i:i+1])
		return i + 1
	}
	token := d.body[i:d.pass(i)]
	if token[0] <= '9' {
		write(w, binary.AppendUvarint(append(d.room[:0], '#'), uint64(len(token))))
	}
	write(w, token)
	return i + len(token)
}

func (d *document) writeObject(w io.Writer, i, depth int) (next int) {
	if depth == len(d.hashes) {
		d.hashes = append(d.hashes, sha256.New())
	}
	h, end := d.hashes[depth], i+1
	h.Reset()
	m, _ := slices.BinarySearchFunc(d.members, uint32(i), func(m member, i uint32) int { return cmp.Compare(m.object, i) })
	for ; m < len(d.members) && d.members[m].object == uint32(i); m++ {
		end = max(end, d.writeValue(h, d.writeText(h, "", int(d.members[m].name)), depth+1))
	}
	write(w, h.Sum(append(d.room[:0], '{')))
	return d.skip(end) + 1
}
