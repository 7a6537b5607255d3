package rpc

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/headers"
)

// Domain is that of Weir's own errors.
const Domain = "weir"

// A Message is a protobuf message in its binary form, as in google.protobuf.Any.
type Message struct {
	Type  string `json:"type"`
	Value []byte `json:"value"`
}

// A Result is how a call ends: with a Reply if Code is OK, and otherwise with a status.
type Result struct {
	Code    Code      `json:"-"`
	Message string    `json:"message"`
	Details []Message `json:"details,omitempty"`

	Reply           Message     `json:"-"`
	Header, Trailer http.Header `json:"-"` // the handler's metadata

	// These are set for a refusal, as the makings of an ErrorInfo in Domain and a RetryInfo.
	Reason     string            `json:"-"`
	About      map[string]string `json:"-"`
	RetryAfter time.Duration     `json:"-"`
}

// A Result is given to the wrappers, and so kept in idempotency records, as a
// response with these fields. Its body is the reply's bytes, or else the Result in JSON.
const (
	codeField     = "Weir-Rpc-Code"
	typeField     = "Weir-Rpc-Type" // absent if the reply could not be encoded
	headerPrefix  = "Weir-Rpc-Header-"
	trailerPrefix = "Weir-Rpc-Trailer-"

	// cookieField goes under its own name, by which a record knows to leave it out.
	cookieField = "Set-Cookie"
)

// encode puts r in h, and returns the body.
func (r *Result) encode(h http.Header) []byte {
	for prefix, metadata := range map[string]http.Header{headerPrefix: r.Header, trailerPrefix: r.Trailer} {
		for name, values := range metadata {
			switch name = http.CanonicalHeaderKey(name); name {
			case headers.NotProcessed:
			case cookieField:
				h[name] = slices.Concat(h[name], values)
			default:
				h[prefix+name] = slices.Clone(values)
			}
		}
	}
	body := r.Reply.Value
	if r.Code != OK {
		body, _ = json.Marshal(r) // strings and bytes cannot fail
	} else if r.Reply.Type != "" {
		h.Set(typeField, r.Reply.Type)
	}
	h.Set("Content-Type", "application/octet-stream")
	h.Set("Content-Length", strconv.Itoa(len(body)))
	return body
}

// decode reads a replay.
func decode(h http.Header, body []byte) *Result {
	code, err := strconv.ParseUint(h.Get(codeField), 10, 32)
	r := &Result{Code: Code(code), Header: http.Header{}, Trailer: http.Header{}}
	if r.Code == OK {
		r.Reply = Message{h.Get(typeField), body}
	} else {
		err = cmp.Or(err, json.Unmarshal(body, r))
	}
	if err != nil || r.Code == OK && r.Reply.Type == "" {
		h.Set(shouldRetry, "false")
		return &Result{Code: AlreadyExists, Reason: "IDEMPOTENCY_RESPONSE_NOT_KEPT",
			Message: "The first call with this key has run, and will not run again. Its reply could not be kept."}
	}
	for name, values := range h {
		if name, ok := strings.CutPrefix(name, headerPrefix); ok {
			r.Header[name] = values
		} else if name, ok := strings.CutPrefix(name, trailerPrefix); ok {
			r.Trailer[name] = values
		}
	}
	return r
}

// decodeRefusal reads what a wrapper wrote in place of the handler. Both of Weir's
// error writers put the code and message under "error".
func decodeRefusal(status int, h http.Header, body []byte) *Result {
	var problem struct {
		Limit string
		Error struct{ Code, Message, Limit string }
	}
	_ = json.Unmarshal(body, &problem) // of any other body, the status must do
	wait, waits := headers.ParseRetryAfter(h, time.Now())
	r := &Result{
		Code: codeOf(status, waits), Message: cmp.Or(problem.Error.Message, http.StatusText(status)+"."),
		Reason: strings.ToUpper(problem.Error.Code), RetryAfter: wait,
	}
	if limit := cmp.Or(problem.Limit, problem.Error.Limit); limit != "" {
		r.About = map[string]string{"limit": limit}
	}
	return r
}

// isMetadata is false for the fields that describe the HTTP form of a Result.
func isMetadata(name string) bool {
	switch name {
	case "Cache-Control", "X-Content-Type-Options", "Connection", "Keep-Alive", "Transfer-Encoding", "Trailer", "Upgrade":
		return false
	}
	return !strings.HasPrefix(name, "Content-") && !strings.HasPrefix(name, "Weir-Rpc-")
}
