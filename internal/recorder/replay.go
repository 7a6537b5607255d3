package recorder

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/refusal"
)

// ErrUnreadable is Replay's error for a result that it cannot decode.
var ErrUnreadable = errors.New("an idempotency record holds no response that this version can read")

// Responses share this value, since Header's methods never write into a full slice.
var yes = [1]string{"true"}

// Status returns the status of the response in a record's result, or zero if it has none.
func Status(result string) int {
	if s, _, ok := decode(result, nil); ok {
		return s.status
	}
	return 0
}

// Blank reports whether result may be that of a handler that wrote nothing.
func Blank(result string) bool {
	s, _ := decodeHead(result)
	return s.kind == kindWhole && s.status == http.StatusOK && s.body == ""
}

// Replay answers r from a record's result. If it cannot, it sends nothing, and
// returns ErrUnreadable or the refusal to send.
func Replay(w http.ResponseWriter, r *http.Request, result string, cookies bool) error {
	s, changes, ok := decode(result, make([]change, 0, 8))
	if !ok {
		return ErrUnreadable
	}
	if s.kind != kindWhole {
		return s.refusal(w, http.StatusGone, "idempotency_response_not_kept", map[byte]string{
			kindTooLarge: "was too large to keep",
			kindHijacked: "took over the connection and was not kept",
			kindInDoubt:  "may have been cut short and was not kept",
		}[s.kind])
	}
	var plain io.Reader
	if coding := codingOf(changes); coding != "" && s.body != "" && !accepts(r.Header, coding) {
		// Unless it was negotiated, the handler sends this coding to every client.
		if plain = gunzipped(coding, s.body); plain == nil && s.negotiated {
			return s.refusal(w, http.StatusNotAcceptable, "idempotency_encoding_not_accepted",
				"is kept in the content coding "+strconv.Quote(coding)+", which this request does not accept")
		}
	}
	w.Header()["Idempotent-Replayed"] = yes[:]
	apply(w, slices.DeleteFunc(changes, func(c change) bool {
		return c.neverReplayed(cookies) || plain != nil && describesEncodedBody(c)
	}), s.status)
	if plain != nil {
		_, _ = io.Copy(w, plain) // the client has gone; nobody is left to tell
	} else {
		writeBody(w, s.body)
	}
	return nil
}

// refusal tells a duplicate that the handler ran, and why its response cannot be had.
func (s *stored) refusal(w http.ResponseWriter, status int, code, why string) error {
	if s.status != 0 {
		why = fmt.Sprintf("had status %d, and %s", s.status, why)
		w.Header().Set("Idempotent-Original-Status", strconv.Itoa(s.status))
	}
	w.Header().Set("X-Should-Retry", "false")
	return &refusal.Error{Status: status, Code: code, Message: "The first request with this key has run, and will not run again. Its response " + why + "."}
}

// codingOf returns the content coding that the handler gave the body, or "".
func codingOf(changes []change) string {
	for _, c := range changes {
		if c.kind == changeSet && strings.EqualFold(c.name, "Content-Encoding") {
			return normalCoding(strings.Join(c.values, ", "))
		}
	}
	return ""
}

func normalCoding(coding string) string {
	switch coding = strings.ToLower(strings.TrimSpace(coding)); coding {
	case "identity":
		return ""
	case "x-gzip": // RFC 9110, section 8.4.1.3
		return "gzip"
	}
	return coding
}

// accepts follows RFC 9110, section 12.5.3, except that a request with no
// Accept-Encoding accepts none: clients that send none decode none.
func accepts(h http.Header, coding string) bool {
	anyCoding := false
	for _, item := range listItems(h["Accept-Encoding"]) {
		name, params, _ := strings.Cut(item, ";")
		wanted := true
		if _, weight, found := strings.Cut(params, "="); found {
			q, err := strconv.ParseFloat(weight, 64)
			wanted = err == nil && q > 0
		}
		switch normalCoding(name) {
		case coding:
			return wanted
		case "*":
			anyCoding = wanted
		}
	}
	return anyCoding
}

// gunzipped returns the plain form of a body, or nil unless it is sound gzip. It
// reads the body through first, since a fault cannot be told once it is being sent.
func gunzipped(coding, body string) io.Reader {
	if coding != "gzip" {
		return nil
	}
	plain, err := gzip.NewReader(strings.NewReader(body))
	if err != nil {
		return nil
	}
	if _, err := io.Copy(io.Discard, plain); err != nil || plain.Reset(strings.NewReader(body)) != nil {
		return nil
	}
	return plain
}

func describesEncodedBody(c change) bool {
	switch http.CanonicalHeaderKey(strings.TrimPrefix(c.name, http.TrailerPrefix)) {
	case "Content-Encoding", "Content-Length", "Content-Digest", "Content-Md5", "Digest", "Repr-Digest":
		return true
	}
	return false
}
