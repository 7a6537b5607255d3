package middleware

import (
	"net/http"

	"github.com/weir/weir/internal/refusal"
)

// An Error is a refusal as the client sees it. Wrappers hand one to their
// [ErrorWriter], and a function that a wrapper calls can return one. Its fields:
//
//	Status     int           // outside 400 to 599, it means 500
//	Code       string        // for programs, such as "rate_limited"; empty means the status's text in that form
//	Message    string        // for people, and sent to the client; empty means the status's text
//	RetryAfter time.Duration // sent as Retry-After, rounded up to whole seconds; zero sends none
//	Limit      string        // the limit that refused; empty sends none
type Error = refusal.Error

// An ErrorWriter is a func(http.ResponseWriter, *http.Request, *Error) that writes
// the status and body of a refusal. It must not change the Error.
//
// The wrapper has already set Retry-After, "Cache-Control: no-store" and, if its
// handler has not run, "Weir-Not-Processed: true". A wrapper cannot see work done
// before it was called. So where a handler does some and then calls a wrapped
// handler, give that wrapper an ErrorWriter that deletes the field.
//
// Afterwards the wrapper discards a body that is still arriving, so that the answer
// is not lost in a connection reset: up to 8 MiB, for up to 5 s, or until the client
// has been silent for 1 s.
type ErrorWriter = refusal.Writer

// WriteProblem is the default [ErrorWriter]. It writes RFC 9457 problem details
// with a "code" member. The code and message stand again under "error", since
// some SDKs take a JSON body without that member for a success.
//
// A handler can call it too. It never says that the request was not processed.
func WriteProblem(w http.ResponseWriter, r *http.Request, e *Error) { refusal.WriteProblem(w, r, e) }

// WriteOpenAIError is an [ErrorWriter] for the shape that OpenAI's clients read.
func WriteOpenAIError(w http.ResponseWriter, r *http.Request, e *Error) { refusal.WriteOpenAI(w, r, e) }
