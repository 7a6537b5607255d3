package middleware

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A KeyFunc says whose request this is. To refuse the request with a status of
// its own, it returns an [*Error]. Any other error gives 500, and its text
// stays out of the response.
type KeyFunc func(*http.Request) (string, error)

// An Error is a refusal as the client sees it. Wrappers hand one to their
// [ErrorWriter], and a function that a wrapper calls can return one.
type Error struct {
	// Status is the HTTP status. Anything outside 400 to 599 means 500.
	Status int
	// Code is a stable name for programs to match, such as "rate_limited".
	// Empty means the status's text in that form, such as "unauthorized".
	Code string
	// Message is for people, and is sent to the client. Empty means the status's text.
	Message string
	// RetryAfter is sent as Retry-After, rounded up to whole seconds. Zero sends none.
	RetryAfter time.Duration

	_ [0]func()
}

func (e *Error) Error() string { return e.Code + ": " + e.Message }

// complete returns a copy of e with what its zero fields mean filled in.
func (e Error) complete() *Error {
	if e.Status < 400 || e.Status > 599 {
		e.Status = http.StatusInternalServerError
	}
	if e.Code == "" || e.Message == "" {
		text := cmp.Or(http.StatusText(e.Status), "Error")
		e.Code, e.Message = cmp.Or(e.Code, strings.ToLower(strings.ReplaceAll(text, " ", "_"))), cmp.Or(e.Message, text+".")
	}
	return &e
}

// An ErrorWriter writes the status and body of a refusal. The wrapper has
// already set Retry-After and its other headers. It must not change the Error.
type ErrorWriter func(http.ResponseWriter, *http.Request, *Error)

// refuse sends e through write, which may be nil. Every wrapper's refusals end here.
func (write ErrorWriter) refuse(w http.ResponseWriter, r *http.Request, e *Error) {
	if write == nil {
		write = WriteProblem
	}
	e.setRetryAfter(w.Header())
	write(w, r, e.complete())
}

func (e *Error) setRetryAfter(h http.Header) {
	if e.RetryAfter > 0 {
		h["Retry-After"] = []string{strconv.FormatInt(int64((e.RetryAfter-1)/time.Second)+1, 10)}
	}
}

// publicError turns the error of a user's function into what the client may see.
func publicError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok && e != nil {
		return e
	}
	return &Error{Status: http.StatusInternalServerError, Code: "internal_error", Message: "The server could not process the request."}
}

// WriteProblem is the default [ErrorWriter]. It writes RFC 9457 problem details
// with a "code" member. The code and message stand again under "error", since
// some SDKs take a JSON body without that member for a success.
func WriteProblem(w http.ResponseWriter, _ *http.Request, e *Error) {
	e.write(w, e.complete().problem())
}

func (e *Error) problem() *errorReply {
	type nested struct {
		Code    string `json:"code"`
		Message string `json:"message"`
	}
	body, _ := json.Marshal(struct { // strings and a number cannot fail
		Type   string `json:"type"`
		Title  string `json:"title,omitempty"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
		Code   string `json:"code"`
		Error  nested `json:"error"`
	}{"about:blank", http.StatusText(e.Status), e.Status, e.Message, e.Code, nested{e.Code, e.Message}})
	return e.reply("application/problem+json", body)
}

// WriteOpenAIError is an [ErrorWriter] for the shape that OpenAI's clients read.
func WriteOpenAIError(w http.ResponseWriter, _ *http.Request, e *Error) {
	var reply struct {
		Error struct {
			Message string  `json:"message"`
			Type    string  `json:"type"`
			Param   *string `json:"param"`
			Code    string  `json:"code"`
		} `json:"error"`
	}
	e = e.complete()
	reply.Error.Message, reply.Error.Code = e.Message, e.Code
	switch status := e.Status; {
	case status == http.StatusTooManyRequests:
		reply.Error.Type = "rate_limit_error"
	case status == http.StatusUnauthorized:
		reply.Error.Type = "authentication_error"
	case status >= 500:
		reply.Error.Type = "server_error"
	default:
		reply.Error.Type = "invalid_request_error"
	}
	body, _ := json.Marshal(reply) // strings cannot fail
	e.write(w, e.reply("application/json", body))
}

func (e *Error) write(w http.ResponseWriter, reply *errorReply) {
	h := w.Header()
	e.setRetryAfter(h) // for a handler that calls the writer itself
	values := []string{"nosniff", "no-store"}
	h["X-Content-Type-Options"], h["Cache-Control"] = values[:1:1], values[1:]
	reply.send(w, h)
}

// An errorReply is a status and body ready to send, to any number of requests.
type errorReply struct {
	status      int
	contentType [1]string // Header's methods never write into a full slice
	body        []byte
}

func (e *Error) reply(contentType string, body []byte) *errorReply {
	return &errorReply{e.Status, [1]string{contentType}, append(body, '\n')}
}

func (p *errorReply) send(w http.ResponseWriter, h http.Header) {
	delete(h, "Content-Length")
	h["Content-Type"] = p.contentType[:]
	w.WriteHeader(p.status)
	_, _ = w.Write(p.body) // the client has gone; nobody is left to tell
}
