package middleware

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
)

// A storedResponse is the result in a record. Its encoding is kept for ever. The
// body comes first, so that it is written once, as it arrives:
//
//	version  1 byte
//	body
//	kind     1 byte
//	flags    1 byte: 1 if negotiated
//	status   number
//	changes  each: kind (1 byte), name, number of values, values
//	size     of kind to changes: 4 bytes, big-endian
//
// A number is a uvarint, and a name or value is its length and then its bytes.
type storedResponse struct {
	kind    byte
	status  int // zero if a hijacked response had none
	body    string
	changes []headerChange

	negotiated bool // the first request asked for the body's content coding
}

const storedVersion = 1

// Only a whole response has a body and changes.
const (
	storedWhole    = 'w'
	storedTooLarge = 'l'
	storedHijacked = 'h'
	storedInDoubt  = 'd'
)

// storedSize is about what a stored response with this header takes besides its body.
func (l headerList) storedSize() int {
	size := 16
	if _, set := l.find("Content-Type"); !set {
		size += 48
	}
	for _, f := range l {
		size += len(f.name) + 3
		for _, v := range f.values {
			size += len(v) + 2
		}
	}
	return size
}

// seal ends the encoding in b, which is empty or holds the version and the body.
func (s storedResponse) seal(b *strings.Builder) string {
	meta := append(make([]byte, 0, 512), s.kind, 0)
	if s.negotiated {
		meta[1] = 1
	}
	meta = binary.AppendUvarint(meta, uint64(s.status))
	slices.SortFunc(s.changes, func(a, b headerChange) int {
		return cmp.Or(strings.Compare(a.name, b.name), cmp.Compare(a.kind, b.kind))
	})
	for _, c := range s.changes {
		meta = binary.AppendUvarint(appendSized(append(meta, c.kind), c.name), uint64(len(c.values)))
		for _, v := range c.values {
			meta = appendSized(meta, v)
		}
	}
	if b.Len() == 0 {
		b.Grow(len(meta) + 5)
		b.WriteByte(storedVersion)
	}
	b.Write(binary.BigEndian.AppendUint32(meta, uint32(len(meta))))
	if b.Cap() > b.Len()+b.Len()/8+32 { // a memory store would hold the spare room, and not count it
		return strings.Clone(b.String())
	}
	return b.String()
}

// readStored decodes text for a replay. It appends to room the change that marks
// a replay, and then the stored ones. The result shares text's bytes.
func readStored(text string, room []headerChange) (s storedResponse, ok bool) {
	if len(text) < 5 || text[0] != storedVersion {
		return s, false
	}
	end := len(text) - 4
	size := binary.BigEndian.Uint32([]byte(text[end:]))
	if uint64(size) > uint64(end-1) {
		return s, false
	}
	d := storedReader{rest: text[end-int(size) : end]}
	s.body, s.changes = text[1:end-int(size)], room
	s.kind, s.negotiated, s.status = d.byte(), d.byte() == 1, d.number()
	values := append(make([]string, 0, 4), "true") // one allocation serves every field
	s.changes = append(s.changes, headerChange{changeSet, headerField{"Idempotent-Replayed", values[:1:1]}})
	for d.rest != "" && !d.bad {
		c, first := headerChange{kind: d.byte(), headerField: headerField{name: d.text()}}, len(values)
		for n := d.number(); n > 0 && !d.bad; n-- {
			values = append(values, d.text())
		}
		if len(values) > first {
			c.values = slices.Clip(values[first:])
		}
		d.bad = d.bad || !slices.Contains([]byte{changeSet, changeAdd, changeDelete, changeTrailer}, c.kind)
		s.changes = append(s.changes, c)
	}
	known := slices.Contains([]byte{storedWhole, storedTooLarge, storedHijacked, storedInDoubt}, s.kind)
	return s, !d.bad && known && s.status <= 999 && (s.status >= 100 || s.kind == storedHijacked)
}

// A storedReader takes values from the front of rest. Past its end, it sets bad.
type storedReader struct {
	rest string
	bad  bool
}

func (d *storedReader) take(n int) (s string) {
	if n > len(d.rest) {
		d.bad = true
		return ""
	}
	s, d.rest = d.rest[:n], d.rest[n:]
	return s
}

func (d *storedReader) byte() byte {
	if s := d.take(1); s != "" {
		return s[0]
	}
	return 0
}

func (d *storedReader) number() int {
	n, size := binary.Uvarint([]byte(d.rest[:min(len(d.rest), 4)])) // so it fits an int
	if size <= 0 {
		d.bad = true
		return 0
	}
	d.take(size)
	return int(n)
}

func (d *storedReader) text() string { return d.take(d.number()) }
