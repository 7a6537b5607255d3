package middleware

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/idempotency"
)

// replay answers a duplicate from its record.
func (h *idempotentHandler) replay(w http.ResponseWriter, r *http.Request, record string) {
	s, ok := readStored(record, make([]headerChange, 0, 8))
	if !ok {
		h.cfg.Logger.ErrorContext(r.Context(), "middleware: an idempotency record holds no response that this version can read")
		h.refuseRun(w, r, idempotency.ErrUnavailable)
		return
	}
	if s.kind != storedWhole {
		h.refuseReplay(w, r, s.status, http.StatusGone, "idempotency_response_not_kept", map[byte]string{
			storedTooLarge: "was too large to keep",
			storedHijacked: "took over the connection and was not kept",
			storedInDoubt:  "may have been cut short and was not kept",
		}[s.kind])
		return
	}
	if coding := s.coding(); coding != "" && s.body != "" && !acceptsCoding(r.Header, coding) {
		if plain := gunzipped(coding, s.body); plain != nil {
			s.changes = slices.DeleteFunc(s.changes, describesEncodedBody)
			s.sendHeader(w, h.cfg.ReplayCookies)
			_, _ = io.Copy(w, plain) // the client has gone; nobody is left to tell
			return
		}
		if s.negotiated { // else the handler sends this coding to every client
			h.refuseReplay(w, r, s.status, http.StatusNotAcceptable, "idempotency_encoding_not_accepted",
				"is kept in the content coding "+strconv.Quote(coding)+", which this request does not accept")
			return
		}
	}
	s.sendHeader(w, h.cfg.ReplayCookies)
	writeBody(w, s.body)
}

// refuseReplay tells a duplicate that the handler ran, and why its response cannot be had.
func (h *idempotentHandler) refuseReplay(w http.ResponseWriter, r *http.Request, original, status int, code, why string) {
	response := "Its response"
	if original != 0 {
		response = fmt.Sprintf("Its response, with status %d,", original)
		w.Header().Set("Idempotent-Original-Status", strconv.Itoa(original))
	}
	w.Header().Set("X-Should-Retry", "false")
	h.refuse(w, r, status, code, fmt.Sprintf("The first request with this %s has run, and will not run again. %s %s.", h.cfg.Header, response, why))
}

func (s *storedResponse) sendHeader(w http.ResponseWriter, cookies bool) {
	h := w.Header()
	var trailers headerList
	for _, c := range s.changes {
		switch {
		case !cookies && c.name == "Set-Cookie": // kept while ReplayCookies was on
		case c.kind == changeSet:
			h[c.name] = c.values
		case c.kind == changeAdd:
			h[c.name] = slices.Concat(h[c.name], c.values)
		case c.kind == changeDelete:
			delete(h, c.name)
		default:
			trailers = append(trailers, c.headerField)
		}
	}
	trailers.sendAround(w, s.status)
}

// coding returns the content coding that the handler gave the body, or "".
func (s *storedResponse) coding() string {
	for _, c := range s.changes {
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

// acceptsCoding follows RFC 9110, section 12.5.3, except that a request with no
// Accept-Encoding accepts none: clients that send none decode none.
func acceptsCoding(h http.Header, coding string) bool {
	anyCoding := false
	for item := range listItems(h["Accept-Encoding"]) {
		name, params, _ := strings.Cut(item, ";")
		wanted := true
		if _, weight, found := strings.Cut(params, "="); found {
			q, err := strconv.ParseFloat(strings.TrimSpace(weight), 64)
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

func describesEncodedBody(c headerChange) bool {
	switch http.CanonicalHeaderKey(strings.TrimPrefix(c.name, http.TrailerPrefix)) {
	case "Content-Encoding", "Content-Length", "Content-Digest", "Content-Md5", "Digest", "Repr-Digest":
		return true
	}
	return false
}
