package refusal

import (
	"encoding/json"
	"net/http"
	"strconv"
	"time"
)

// WriteProblem writes e as RFC 9457 problem details.
func WriteProblem(w http.ResponseWriter, r *http.Request, e *Error) {
	p := problem(e.complete())
	p.write(w, r, e.RetryAfter)
}

func problem(e *Error) reply {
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
		Limit  string `json:"limit,omitempty"`
		Error  nested `json:"error"`
	}{"about:blank", http.StatusText(e.Status), e.Status, e.Message, e.Code, e.Limit, nested{e.Code, e.Message}})
	return reply{e.Status, [1]string{"application/problem+json"}, append(body, '\n')}
}

// WriteOpenAI writes e in the shape that OpenAI's clients read.
func WriteOpenAI(w http.ResponseWriter, r *http.Request, e *Error) {
	type nested struct {
		Message string  `json:"message"`
		Type    string  `json:"type"`
		Param   *string `json:"param"`
		Code    string  `json:"code"`
		Limit   string  `json:"limit,omitempty"`
	}
	e = e.complete()
	kind := "invalid_request_error"
	switch {
	case e.Status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case e.Status == http.StatusUnauthorized:
		kind = "authentication_error"
	case e.Status >= 500:
		kind = "server_error"
	}
	body, _ := json.Marshal(map[string]nested{"error": {e.Message, kind, nil, e.Code, e.Limit}}) // strings cannot fail
	p := reply{e.Status, [1]string{"application/json"}, append(body, '\n')}
	p.write(w, r, e.RetryAfter)
}

// A reply is a status and body ready to send.
type reply struct {
	status      int
	contentType [1]string
	body        []byte
}

func (p *reply) write(w http.ResponseWriter, r *http.Request, wait time.Duration) {
	h := w.Header()
	setHeader(h, wait)
	h["Content-Type"], h["X-Content-Type-Options"] = p.contentType[:], noSniff[:]
	// With a length, the client has its whole answer while the drain goes on.
	if r != nil && mayBeSending(r) && h["Content-Encoding"] == nil {
		h["Content-Length"] = []string{strconv.Itoa(len(p.body))}
	}
	w.WriteHeader(p.status)
	_, _ = w.Write(p.body) // the client has gone; nobody is left to tell
}
