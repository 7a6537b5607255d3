package quota

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// A stored Book is an entry for each Meter and then one for the lock, if any:
//
//	ID=UNTIL,A,B,C,TAIL;
//	k=UNTIL,LOCKED UNTIL,ITS LENGTH,BLOCKED UNTIL,WATCHED UNTIL;
//
// UNTIL is when the entry can go. TAIL is a sliding log's times, 16 digits each,
// or leases as ID:AMOUNT:FROM:TO with spaces between. Lua reads and writes the
// same text.
const (
	lockID      = "k"
	stampDigits = 16
)

// ErrUnreadable reports stored text that is not a Book.
var ErrUnreadable = errors.New("a rate-limit key holds something that Weir did not write")

// Append appends b as it is stored. A Book that holds nothing is empty.
func (b *Book) Append(text []byte) []byte {
	b.tidy()
	head := func(id string, until int64, s State) {
		text = appendInts(append(text, id...), '=', until)
		text = append(appendInts(text, ',', s.A, s.B, s.C), ',')
	}
	for i := range b.Meters {
		m := &b.Meters[i]
		head(m.Rule.ID, m.keepUntil(), m.State)
		for _, t := range m.log {
			text = fmt.Appendf(text, "%0*d", stampDigits, t)
		}
		for j, l := range m.leases {
			if j > 0 {
				text = append(text, ' ')
			}
			text = appendInts(append(text, l.id...), ':', l.amount, l.at, l.to)
		}
		text = append(text, ';')
	}
	if l := b.lock; l != (lock{}) {
		head(lockID, l.keepUntil(), State{l.lockedUntil, l.length, l.blockedUntil})
		text = append(strconv.AppendInt(text, l.watchedUntil, 10), ';')
	}
	return text
}

func appendInts(text []byte, before byte, ns ...int64) []byte {
	for _, n := range ns {
		text = strconv.AppendInt(append(text, before), n, 10)
	}
	return text
}

// ParseBook reads what Append wrote. Its error is ErrUnreadable.
func ParseBook(stored []byte) (Book, error) {
	var b Book
	for text := string(stored); text != ""; {
		entry, rest, ended := strings.Cut(text, ";")
		if !ended || !b.parseEntry(entry) || len(b.Meters) > maxMeters {
			return Book{}, ErrUnreadable
		}
		text = rest
	}
	return b, nil
}

func (b *Book) parseEntry(entry string) bool {
	id, rest, _ := strings.Cut(entry, "=")
	fields := strings.Split(rest, ",")
	var until int64
	var m Meter
	if len(fields) != 5 || !parseInts(fields, &until, &m.State.A, &m.State.B, &m.State.C) {
		return false
	}
	if id == lockID {
		b.lock = lock{lockedUntil: m.State.A, length: m.State.B, blockedUntil: m.State.C}
		return parseInts(fields[4:], &b.lock.watchedUntil)
	}
	if m.Rule = parseID(id); m.Rule == nil || !m.parseTail(fields[4]) {
		return false
	}
	b.Meters = append(b.Meters, m)
	return true
}

func (m *Meter) parseTail(tail string) bool {
	if m.Rule.Algorithm == SlidingLog {
		m.log = make([]int64, len(tail)/stampDigits)
		for i := range m.log {
			if !parseInts([]string{tail[i*stampDigits:][:stampDigits]}, &m.log[i]) {
				return false
			}
		}
		return len(tail)%stampDigits == 0
	}
	for row := range strings.FieldsSeq(tail) {
		fields := strings.Split(row, ":")
		l := lease{id: fields[0]}
		if len(fields) != 4 || !parseInts(fields[1:], &l.amount, &l.at, &l.to) {
			return false
		}
		m.leases = append(m.leases, l)
	}
	return true
}

var idText = regexp.MustCompile(`^([` + letters + `])(\d+)/(\d+)(?:/(\d+))?(?:d(\d\d?))?(?:@(.+))?$`)

// parseID returns a Rule that can keep a Meter and hand it on. It has no calendar to roll one.
func parseID(id string) *Rule {
	m := idText.FindStringSubmatch(id)
	if m == nil {
		return nil
	}
	letter := strings.Index(letters, m[1])
	v := Values{Algorithm: Algorithm(letter % 4), PerRequest: letter >= 4, Zone: m[6]}
	v.BillingDay, _ = strconv.Atoi(m[5]) // 0 if there is none
	if m[4] == "" {
		m[4] = m[2]
	}
	if !parseInts(m[2:], &v.Count, &v.Period, &v.Capacity) || v.checkRate() != nil {
		return nil
	}
	r := newRule(v)
	return &r
}

// parseInts reads the first fields as whole numbers below 2^53.
func parseInts(fields []string, into ...*int64) bool {
	for i, p := range into {
		n, err := strconv.ParseUint(fields[i], 10, 53)
		if err != nil {
			return false
		}
		*p = int64(n)
	}
	return true
}
