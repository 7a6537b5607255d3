package middleware

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/bridge"
	"github.com/weir/weir/internal/fingerprint"
	"github.com/weir/weir/internal/recorder"
	"github.com/weir/weir/internal/refusal"
	"github.com/weir/weir/internal/relay"
	"github.com/weir/weir/internal/throttle"
)

var errDoubtfulBody = errors.New("a duplicate's body has no declared length, and seems to have been read before Idempotency; " +
	"restore r.Body in the wrapper that reads it")

type idempotentHandler struct {
	runner      *idempotency.Runner
	cfg         IdempotencyConfig
	next        http.Handler
	fingerprint func(io.Writer, *http.Request) error
	faults      *throttle.Line
	buffers     sync.Pool // for request bodies
	lookups     singleflight.Group
}

func (h *idempotentHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !slices.Contains(h.cfg.Methods, r.Method) || r.Proto == bridge.Stream {
		h.next.ServeHTTP(w, r)
		return
	}
	var body *fingerprint.Body // opened this early only if the key may be in it
	if h.cfg.Key != nil {
		body = fingerprint.Open(r, h.cfg.MaxRequestBytes, &h.buffers)
		defer body.Release()
	}
	key, err := h.key(r, body)
	held, inside := r.Context().Value(heldKeyOf{h.runner}).(string)
	switch {
	case key != "" && key != held: // another key is another request, such as one item of a batch
		err = h.serveKeyed(w, r, key, body)
	case err == nil, isAbsent(err) && (inside || !h.cfg.Required):
		h.pass(w, r, body)
		return
	}
	if err != nil {
		refusal.Before(h.cfg.ErrorWriter, w, r, h.public(r, err))
	}
}

const codeNoKey = "idempotency_key_missing"

func isAbsent(err error) bool {
	e, _ := errors.AsType[*Error](err)
	return e != nil && e.Code == codeNoKey
}

// key returns r's key, or "" and why it has none.
func (h *idempotentHandler) key(r *http.Request, body *fingerprint.Body) (string, error) {
	if h.cfg.Key == nil {
		key, err := headers.ParseIdempotencyKey(r.Header[h.cfg.Header])
		if err != nil {
			return "", &Error{Status: http.StatusBadRequest, Code: "idempotency_key_invalid", Message: fmt.Sprintf("The %s header is invalid: %v.", h.cfg.Header, err)}
		} else if key == "" && h.cfg.Required {
			return "", &Error{Status: http.StatusBadRequest, Code: codeNoKey, Message: "The request needs the " + h.cfg.Header + " header."}
		}
		return key, nil
	}
	key, err := fingerprint.Peek(body, r, h.cfg.Key)
	switch e, _ := errors.AsType[*Error](err); {
	case e != nil && e.Code == codeMissingKey:
		return "", &Error{Status: http.StatusBadRequest, Code: codeNoKey, Message: e.Message}
	case err != nil:
		return "", fmt.Errorf("finding the key: %w", err)
	case key == "":
		return "", &Error{Status: http.StatusBadRequest, Code: codeNoKey, Message: "The request has no id by which to tell a duplicate."}
	}
	return key, nil
}

// pass hands r on with no claim.
func (h *idempotentHandler) pass(w http.ResponseWriter, r *http.Request, body *fingerprint.Body) {
	if body == nil || body.Size() == 0 {
		h.next.ServeHTTP(w, r)
		return
	}
	copied := *r
	copied.Body = body
	relay.ServeCopy(h.next, w, &copied, r)
}

// serveKeyed answers r, or returns why nothing has run for it or for a duplicate.
func (h *idempotentHandler) serveKeyed(w http.ResponseWriter, r *http.Request, key string, body *fingerprint.Body) (err error) {
	req := idempotency.Request{Key: key, MinTTL: h.cfg.MinTTL}
	if body != nil {
		req.Scope, err = fingerprint.Peek(body, r, h.cfg.Scope.required)
	} else {
		req.Scope, err = h.cfg.Scope.required(r)
		body = fingerprint.Open(r, h.cfg.MaxRequestBytes, &h.buffers)
		defer body.Release()
	}
	if err != nil {
		return fmt.Errorf("finding the scope: %w", err)
	}
	if !h.cfg.AnyPayload {
		if req.Fingerprint, err = body.Sum(r, h.fingerprint); err != nil {
			return fmt.Errorf("taking the fingerprint: %w", err)
		}
	}
	req.Size = body.Size()

	var x *exchange
	result, err := h.runner.Do(r.Context(), req, func(ctx context.Context) (string, error) {
		x = &exchange{Context: ctx, handler: h, req: req, body: body}
		return x.run(w, r)
	})
	if x != nil {
		err = x.finish(r, result.Value, err)
	} else {
		err = h.replay(w, r, req, result, err, body.Doubtful && !h.cfg.AnyPayload)
	}
	switch {
	case err == nil:
	case x == nil && result.Waited == 0 && !result.Replayed && !errors.Is(err, idempotency.ErrInProgress) && !errors.Is(err, idempotency.ErrUnknown):
		return runRefusal(w, err)
	default:
		refusal.After(h.cfg.ErrorWriter, w, r, h.public(r, runRefusal(w, err)))
	}
	return nil
}

// replay answers a request that did not run from what Do gave it, or says why not.
func (h *idempotentHandler) replay(w http.ResponseWriter, r *http.Request, req idempotency.Request, result idempotency.Result, err error, doubtful bool) error {
	switch {
	case errors.Is(err, idempotency.ErrMismatch):
		// The key may have gone to the request that this one's redirect led to.
		redirect, lookupErr := h.runner.Lookup(r.Context(), req.Scope, redirectOf(req).Key)
		if lookupErr != nil {
			return lookupErr
		}
		if result.Value = redirect.Result; result.Value == "" {
			return err
		}
	case err != nil:
		return err
	case doubtful:
		return errDoubtfulBody
	case recorder.Blank(result.Value):
		if result.Value, err = h.amended(r.Context(), req, result); err != nil {
			return err
		}
	}
	return recorder.Replay(w, r, result.Value, h.cfg.ReplayCookies)
}

// runRefusal turns the Runner's reasons into refusals, and leaves other errors as they are.
func runRefusal(w http.ResponseWriter, err error) error {
	switch {
	case errors.Is(err, idempotency.ErrNotCommitted):
		return &Error{Status: http.StatusInternalServerError, Code: "idempotency_commit_failed",
			Message: "The server could not confirm the request's changes. Retry with the same key."}
	case errors.Is(err, idempotency.ErrMismatch):
		return &Error{Status: http.StatusUnprocessableEntity, Code: "idempotency_key_reused",
			Message: "This key was first used with another request. Use a new key for a new request."}
	case errors.Is(err, idempotency.ErrInProgress):
		return &Error{Status: http.StatusConflict, Code: "idempotency_in_progress", RetryAfter: time.Second,
			Message: "The first request with this key is still running. Retry with the same key."}
	case errors.Is(err, idempotency.ErrUnknown):
		w.Header().Set("X-Should-Retry", "false")
		return &Error{Status: http.StatusInternalServerError, Code: "idempotency_outcome_unknown",
			Message: "The first request with this key did not finish, and may have had its effect. It will not run again."}
	case errors.Is(err, idempotency.ErrUnavailable), errors.Is(err, idempotency.ErrLeaseLost), errors.Is(err, context.Canceled):
		return unavailable()
	case errors.Is(err, context.DeadlineExceeded):
		return &Error{Status: http.StatusGatewayTimeout, Code: "deadline_exceeded", Message: "The request ran out of time. Retry with the same key."}
	}
	return err
}

func unavailable() *Error {
	return &Error{Status: http.StatusServiceUnavailable, Code: "idempotency_unavailable", RetryAfter: time.Second,
		Message: "The server cannot keep track of the request just now. Retry with the same key."}
}

// public returns what the client may see of err, and logs what it may not.
func (h *idempotentHandler) public(r *http.Request, err error) *Error {
	if _, public := errors.AsType[*Error](err); !public && h.faults.Due(time.Second) {
		h.cfg.Logger.ErrorContext(r.Context(), "middleware: Idempotency failed", "error", err)
	}
	if errors.Is(err, recorder.ErrUnreadable) {
		return unavailable()
	}
	return refusal.Public(err)
}
