package recorder

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
)

// A stored response is the result in a record. Its encoding is kept for ever. The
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
type stored struct {
	kind   byte
	status int // zero if a hijacked response had none
	body   string

	negotiated bool // the first request asked for the body's content coding
}

const version = 1

// Only a whole response has a body and changes.
const (
	kindWhole    = 'w'
	kindTooLarge = 'l'
	kindHijacked = 'h'
	kindInDoubt  = 'd'
)

// storedSize is about what a stored response with this header takes besides its body.
func (s snapshot) storedSize() int {
	size := 16
	if _, set := s.find("Content-Type"); !set {
		size += 48
	}
	for _, f := range s {
		size += len(f.name) + 3
		for _, v := range f.values {
			size += len(v) + 2
		}
	}
	return size
}

// encode ends the encoding in b, which is empty or holds the version and the body.
func (s stored) encode(b *strings.Builder, changes []change) string {
	meta := append(make([]byte, 0, 512), s.kind, 0)
	if s.negotiated {
		meta[1] = 1
	}
	meta = binary.AppendUvarint(meta, uint64(s.status))
	slices.SortFunc(changes, func(a, b change) int {
		return cmp.Or(strings.Compare(a.name, b.name), cmp.Compare(a.kind, b.kind))
	})
	for _, c := range changes {
		meta = binary.AppendUvarint(appendSized(append(meta, c.kind), c.name), uint64(len(c.values)))
		for _, v := range c.values {
			meta = appendSized(meta, v)
		}
	}
	if b.Len() == 0 {
		b.Grow(len(meta) + 5)
		b.WriteByte(version)
	}
	b.Write(binary.BigEndian.AppendUint32(meta, uint32(len(meta))))
	if b.Cap() > b.Len()+b.Len()/8+32 { // a memory store would hold the spare room, and not count it
		return strings.Clone(b.String())
	}
	return b.String()
}

func appendSized(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

// decodeHead reads all of text but its changes, which it leaves in d.
func decodeHead(text string) (s stored, d decoder) {
	if len(text) < 5 || text[0] != version {
		return s, decoder{bad: true}
	}
	end := len(text) - 4
	size := binary.BigEndian.Uint32([]byte(text[end:]))
	if uint64(size) > uint64(end-1) {
		return s, decoder{bad: true}
	}
	s.body, d.rest = text[1:end-int(size)], text[end-int(size):end]
	s.kind, s.negotiated, s.status = d.byte(), d.byte() == 1, d.number()
	return s, d
}

// decode reads text, whose bytes the result shares. It appends to changes.
func decode(text string, changes []change) (_ stored, _ []change, ok bool) {
	s, d := decodeHead(text)
	values := make([]string, 0, 2) // one allocation serves several fields
	for d.rest != "" && !d.bad {
		c, first := change{kind: d.byte(), field: field{name: d.text()}}, len(values)
		for n := d.number(); n > 0 && !d.bad; n-- {
			values = append(values, d.text())
		}
		if len(values) > first {
			c.values = slices.Clip(values[first:])
		}
		d.bad = d.bad || !slices.Contains([]byte{changeSet, changeAdd, changeDelete, changeTrailer}, c.kind)
		changes = append(changes, c)
	}
	known := slices.Contains([]byte{kindWhole, kindTooLarge, kindHijacked, kindInDoubt}, s.kind)
	return s, changes, !d.bad && known && s.status <= 999 && (s.status >= 100 || s.kind == kindHijacked)
}

// A decoder takes values from the front of rest. Past its end, it sets bad.
type decoder struct {
	rest string
	bad  bool
}

func (d *decoder) take(n int) (s string) {
	if n > len(d.rest) {
		d.bad = true
		return ""
	}
	s, d.rest = d.rest[:n], d.rest[n:]
	return s
}

func (d *decoder) byte() byte {
	if s := d.take(1); s != "" {
		return s[0]
	}
	return 0
}

func (d *decoder) number() int {
	n, size := binary.Uvarint([]byte(d.rest[:min(len(d.rest), 4)])) // so it fits an int
	if size <= 0 {
		d.bad = true
		return 0
	}
	d.take(size)
	return int(n)
}

func (d *decoder) text() string { return d.take(d.number()) }
