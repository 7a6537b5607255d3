package refusal

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"time"
)

// An Error is a refusal as the client sees it. Users know it as middleware.Error.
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
	// Limit names the limit that refused, and is sent as "limit". Empty sends none.
	Limit string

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

// Public turns the error of a user's function into what the client may see.
func Public(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok && e != nil {
		return e
	}
	return &Error{Status: http.StatusInternalServerError, Code: "internal_error", Message: "The server could not process the request."}
}
