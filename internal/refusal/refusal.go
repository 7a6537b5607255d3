// Package refusal is the one way in which a wrapper turns a request away. It
// says whether anything ran, keeps the answer out of caches, and sees that it
// reaches a client that is still sending.
package refusal

import (
	"net/http"
	"strconv"
	"time"

	"github.com/weir/weir/headers"
)

// A Writer writes the status and body of a refusal. Nil means [WriteProblem].
// Users know it as middleware.ErrorWriter.
type Writer func(http.ResponseWriter, *http.Request, *Error)

// Before refuses a request whose handler has not run, and says so in
// headers.NotProcessed. It may wait for the request's body, so the caller should
// hold no slot or lock.
func Before(write Writer, w http.ResponseWriter, r *http.Request, e *Error) {
	w.Header()[headers.NotProcessed] = yes[:]
	send(write, w, r, e)
}

// After answers in place of a handler that has run, or may have. It takes back
// what the handler, or a wrapper inside it, said of an answer that was not sent.
func After(write Writer, w http.ResponseWriter, r *http.Request, e *Error) {
	for _, name := range []string{headers.NotProcessed, "Content-Disposition", "Content-Range", "Etag", "Last-Modified", "Location"} {
		delete(w.Header(), name)
	}
	send(write, w, r, e)
}

func send(write Writer, w http.ResponseWriter, r *http.Request, e *Error) {
	if write == nil {
		WriteProblem(w, r, e)
	} else {
		setHeader(w.Header(), e.RetryAfter)
		write(w, r, e.complete())
	}
	drain(w, r)
}

// A Prepared is a refusal whose default body is made once, since a flood is all
// the same 429. Any number of requests can share it.
type Prepared struct {
	refusal Error
	problem reply
}

// Prepare makes e ready to send. Its RetryAfter is ignored.
func Prepare(e Error) *Prepared {
	return &Prepared{e, problem(e.complete())}
}

// Before is [Before] with a RetryAfter of wait. With a nil Writer, and a
// Retry-After that the caller has set already, it allocates nothing.
func (p *Prepared) Before(write Writer, w http.ResponseWriter, r *http.Request, wait time.Duration) {
	if write != nil {
		e := p.refusal
		e.RetryAfter = wait
		Before(write, w, r, &e)
		return
	}
	w.Header()[headers.NotProcessed] = yes[:]
	p.problem.write(w, r, wait)
	drain(w, r)
}

// Responses share these values, since Header's methods never write into a full slice.
var (
	yes     = [1]string{"true"}
	noStore = [1]string{"no-store"}
	noSniff = [1]string{"nosniff"}
)

// setHeader sets the fields that every refusal has, whoever writes its body.
func setHeader(h http.Header, wait time.Duration) {
	h["Cache-Control"] = noStore[:]
	// A CDN obeys these two ahead of Cache-Control.
	delete(h, "Cdn-Cache-Control")
	delete(h, "Surrogate-Control")
	delete(h, "Content-Length")
	if wait <= 0 {
		return
	}
	var room [20]byte
	seconds := strconv.AppendInt(room[:0], int64((wait-1)/time.Second)+1, 10)
	if set := h["Retry-After"]; len(set) != 1 || set[0] != string(seconds) {
		h["Retry-After"] = []string{string(seconds)}
	}
}
