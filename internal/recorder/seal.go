package recorder

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
)

// A Verdict says what a response leaves behind.
type Verdict uint8

// The verdicts. Only Seal gives Void.
const (
	Keep   Verdict = iota // a result to replay
	Fail                  // a failed attempt, which may have had its effect
	Refuse                // nothing
	Void                  // a failed attempt with no response to send
)

// Seal ends the recording of the response to r, once its handler has returned. The
// result is the response as a record holds it.
func (rec *Recorder) Seal(r *http.Request, cookies bool) (result string, v Verdict) {
	ended := rec.work.Err() != nil
	switch {
	case rec.state == hijacked:
		return bare(kindHijacked, cmp.Or(rec.status, rec.conn.status())), Keep
	case rec.state == spoilt, rec.status == 0 && ended:
		return "", Void
	case rec.status == 0:
		rec.WriteHeader(http.StatusOK)
		rec.state = silent
	}
	rec.fixContentType()
	v = rec.work.Judge(rec.status, rec.w.Header())
	noBody := rec.bodyless() || r.Method == http.MethodHead
	short := rec.written < rec.declared && !noBody
	// The handler may have stopped for its context or its client, and nothing shows whether it did.
	left := rec.watched.Load() && r.Context().Err() != nil
	inDoubt := (ended && rec.early || left) && rec.declared < 0 && !noBody || left && short
	switch {
	case v == Keep && (short || inDoubt) && !rec.work.Expose():
		return "", Void
	case v == Keep && short && !left:
		return "", Fail
	case rec.written > rec.limit:
		return bare(kindTooLarge, rec.status), v
	case inDoubt:
		return NotKept(rec.status), v
	}
	s := stored{kind: kindWhole, status: rec.status}
	changes := slices.DeleteFunc(rec.appendTrailers(rec.header.appendChanges(make([]change, 0, 8), rec.outer)), func(c change) bool {
		outer, _ := rec.outer.find(c.name)
		return c.neverReplayed(cookies) || rec.header.lists("Connection", c.name) || c.kind == changeTrailer && slices.Equal(outer, c.values)
	})
	if coding := codingOf(changes); coding != "" {
		s.negotiated = accepts(r.Header, coding)
	}
	return s.encode(&rec.kept, changes), v
}

// Silent reports whether the handler wrote nothing, and nothing has been written since.
func (rec *Recorder) Silent() bool { return rec.state == silent }

// NotKept returns the result for a response of which only the status is known.
func NotKept(status int) string { return bare(kindInDoubt, status) }

func bare(kind byte, status int) string {
	return stored{kind: kind, status: status}.encode(new(strings.Builder), nil)
}
