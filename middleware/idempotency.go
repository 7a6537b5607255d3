package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/refusal"
)

// IdempotencyConfig configures [Idempotency].
type IdempotencyConfig struct {
	// Scope says whose keys these are: the authenticated account, as a rule. It
	// is required, and a request for which it returns "" is refused with 400. To
	// share keys between all callers, use [SharedScope].
	Scope KeyFunc

	// Methods are those that keys apply to. Empty means POST and PATCH.
	Methods []string

	// Header is the request header that holds the key. Empty means Idempotency-Key.
	Header string

	// Required refuses a request that has no key, with 400. False lets it run, with
	// no call to the store.
	Required bool

	// Fingerprint says when two bodies are the same. Nil means that their bytes
	// are, apart from the boundary of a multipart body.
	Fingerprint FingerprintFunc

	// MaxRequestBytes bounds the part of a body that is read for the fingerprint. A
	// request that needs more is refused with 413. Zero means 1 MiB.
	MaxRequestBytes int64

	// MaxResponseBytes bounds the body of a response that is kept. A larger one
	// reaches its first client, and duplicates get 410. Zero means 1 MiB.
	MaxResponseBytes int64

	// ReplayCookies keeps and replays Set-Cookie. False leaves it out of the record.
	ReplayCookies bool

	// Outcome says whether a response is kept (idempotency.OutcomeCompleted), had
	// no effect (OutcomeRefused) or is a failure (anything else). It must not
	// change or keep the header. Nil means [OutcomeByStatus].
	Outcome func(status int, header http.Header) idempotency.Outcome

	// ErrorWriter writes refusals. Nil means [WriteProblem].
	ErrorWriter ErrorWriter

	// Logger is told of faults on the server's side that a client sees only as
	// 500. Nil means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

// SharedScope puts all callers in one scope, so whoever knows a key and its
// payload gets its response. It suits a webhook that has one sender.
func SharedScope() KeyFunc {
	return func(*http.Request) (string, error) { return idempotency.SharedScope, nil }
}

// OutcomeByStatus is the default rule for what is kept. A 5xx is a failure. 401,
// 403, 408, 415, 425, 429, and any 4xx with Retry-After or "X-Should-Retry: true",
// are refusals. Every other response is kept.
func OutcomeByStatus(status int, header http.Header) idempotency.Outcome {
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusRequestTimeout,
		http.StatusUnsupportedMediaType, http.StatusTooEarly, http.StatusTooManyRequests:
		return idempotency.OutcomeRefused
	}
	switch {
	case status >= 500:
		return idempotency.OutcomeFailed
	case status >= 400 && (header.Get("Retry-After") != "" || strings.EqualFold(header.Get("X-Should-Retry"), "true")):
		return idempotency.OutcomeRefused
	}
	return idempotency.OutcomeCompleted
}

// Idempotency runs the handler once for each Idempotency-Key, and gives every
// duplicate the same response, marked "Idempotent-Replayed: true". A duplicate
// that arrives while the handler runs waits for it. The same key with another
// method, path, query or body is refused with 422.
//
// A client that hangs up does not cancel the handler, so its retry gets the whole
// response. The response is held back until its record is saved; if the handler
// flushes, only its end is. idempotency.AttemptFrom works on the handler's context.
//
// Put it inside authentication, rate limits, deadlines and compression, so that
// those apply to replays too. It panics if runner is nil or cfg is invalid.
func Idempotency(runner *idempotency.Runner, cfg IdempotencyConfig) func(http.Handler) http.Handler {
	if runner == nil {
		panic("middleware: Idempotency needs a runner; make one with idempotency.New")
	}
	cfg.resolve()
	return func(next http.Handler) http.Handler {
		return &idempotentHandler{runner: runner, cfg: cfg, next: next}
	}
}

func (cfg *IdempotencyConfig) resolve() {
	if cfg.Scope == nil {
		panic("middleware: IdempotencyConfig.Scope is nil; return the caller's account, or use SharedScope()")
	}
	if cfg.MaxRequestBytes < 0 || cfg.MaxResponseBytes < 0 {
		panic("middleware: IdempotencyConfig.MaxRequestBytes or MaxResponseBytes is negative; use 0 for the default of 1 MiB")
	}
	const most = 1 << 60 // leaves room to count past a limit
	cfg.MaxRequestBytes = min(cmp.Or(cfg.MaxRequestBytes, 1<<20), most)
	cfg.MaxResponseBytes = min(cmp.Or(cfg.MaxResponseBytes, 1<<20), most)
	cfg.Header = keyHeaderName("IdempotencyConfig.Header", cmp.Or(cfg.Header, "Idempotency-Key"))
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	if cfg.Outcome == nil {
		cfg.Outcome = OutcomeByStatus
	}
	if cfg.Methods = slices.Clone(cfg.Methods); len(cfg.Methods) == 0 {
		cfg.Methods = []string{http.MethodPost, http.MethodPatch}
	}
	for i, method := range cfg.Methods {
		if cfg.Methods[i] = strings.ToUpper(strings.TrimSpace(method)); cfg.Methods[i] == "" || strings.ContainsAny(cfg.Methods[i], ", ") {
			panic(fmt.Sprintf("middleware: IdempotencyConfig.Methods holds %q; list one method in each element", method))
		}
	}
}

type idempotentHandler struct {
	runner  *idempotency.Runner
	cfg     IdempotencyConfig
	next    http.Handler
	buffers sync.Pool // for request bodies
}

// A keyedContext is the handler's context. Asked for a runner, it gives the key
// that the runner holds for the request.
type keyedContext struct {
	context.Context
	runner *idempotency.Runner
	key    string
}

type heldKeyOf struct{ runner *idempotency.Runner }

func (c *keyedContext) Value(key any) any {
	if key == (heldKeyOf{c.runner}) {
		return c.key
	}
	return c.Context.Value(key)
}

func (h *idempotentHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !slices.Contains(h.cfg.Methods, r.Method) {
		h.next.ServeHTTP(w, r)
		return
	}
	key, err := headers.ParseIdempotencyKey(r.Header[h.cfg.Header])
	held, inside := r.Context().Value(heldKeyOf{h.runner}).(string)
	switch {
	case err != nil:
		h.refuse(w, r, http.StatusBadRequest, "idempotency_key_invalid", fmt.Sprintf("The %s header is invalid: %v.", h.cfg.Header, err))
	case inside && (key == "" || key == held): // another key is another request, such as one item of a batch
		h.next.ServeHTTP(w, r)
	case key != "":
		h.serveKeyed(w, r, key)
	case h.cfg.Required:
		h.refuse(w, r, http.StatusBadRequest, "idempotency_key_missing", "The request needs the "+h.cfg.Header+" header.")
	default:
		h.next.ServeHTTP(w, r)
	}
}

func (h *idempotentHandler) serveKeyed(w http.ResponseWriter, r *http.Request, key string) {
	scope, err := h.cfg.Scope.required(r)
	if err != nil {
		h.refuseFor(w, r, "finding the scope", err)
		return
	}
	body := newKeyedBody(r, h.cfg.MaxRequestBytes, &h.buffers)
	fingerprint, err := body.fingerprint(r, h.cfg.Fingerprint)
	if err != nil {
		h.refuseFor(w, r, "taking the fingerprint", err)
		return
	}

	var rec *recorder
	request := idempotency.Request{Scope: scope, Key: key, Fingerprint: fingerprint}
	result, err := h.runner.Do(r.Context(), request, func(ctx context.Context) (string, error) {
		rec = newRecorder(w, &h.cfg, keyedContext{ctx, h.runner, key})
		rec.request = *r.WithContext(&rec.ctx)
		rec.request.Body = body.again()
		defer removeUploads(&rec.request, r)
		h.next.ServeHTTP(rec, &rec.request)
		return rec.conclude(r, body)
	})
	if rec == nil {
		body.release()
	}
	switch {
	case rec != nil && rec.gaveUp != nil:
		rec.outer.restore(w.Header())
		refusal.After(h.cfg.ErrorWriter, w, r, h.runError(w, rec.gaveUp))
	case rec != nil:
		rec.finish()
	case err != nil:
		h.refuseRun(w, r, err)
	default:
		h.replay(w, r, result.Value)
	}
}

// removeUploads deletes the temporary files of a request's copy. The server
// knows only of the original's.
func removeUploads(copied, original *http.Request) {
	if copied.MultipartForm != nil && copied.MultipartForm != original.MultipartForm {
		_ = copied.MultipartForm.RemoveAll() // the handler may have moved them
	}
}

// refuseRun answers a request that has no response, for one of the Runner's reasons.
func (h *idempotentHandler) refuseRun(w http.ResponseWriter, r *http.Request, err error) {
	refusal.Before(h.cfg.ErrorWriter, w, r, h.runError(w, err))
}

func (h *idempotentHandler) runError(w http.ResponseWriter, err error) *Error {
	var e Error
	switch {
	case errors.Is(err, idempotency.ErrMismatch):
		e = Error{Status: http.StatusUnprocessableEntity, Code: "idempotency_key_reused",
			Message: "This " + h.cfg.Header + " was first used with another request. Use a new key for a new request."}
	case errors.Is(err, idempotency.ErrInProgress):
		e = Error{Status: http.StatusConflict, Code: "idempotency_in_progress", RetryAfter: time.Second,
			Message: "The first request with this " + h.cfg.Header + " is still running. Retry with the same key."}
	case errors.Is(err, idempotency.ErrUnknown):
		w.Header().Set("X-Should-Retry", "false")
		e = Error{Status: http.StatusInternalServerError, Code: "idempotency_outcome_unknown",
			Message: "The first request with this " + h.cfg.Header + " did not finish, and may have had its effect. It will not run again."}
	case errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, idempotency.ErrUnavailable):
		e = Error{Status: http.StatusGatewayTimeout, Code: "deadline_exceeded",
			Message: "The request ran out of time. Retry with the same " + h.cfg.Header + "."}
	default:
		e = Error{Status: http.StatusServiceUnavailable, Code: "idempotency_unavailable", RetryAfter: time.Second,
			Message: "The server cannot keep track of the request just now. Retry with the same " + h.cfg.Header + "."}
	}
	return &e
}

// refuseFor answers with an error that a user's function may have returned.
func (h *idempotentHandler) refuseFor(w http.ResponseWriter, r *http.Request, doing string, err error) {
	if _, public := errors.AsType[*Error](err); !public {
		h.cfg.Logger.ErrorContext(r.Context(), "middleware: Idempotency failed while "+doing, "error", err)
	}
	refusal.Before(h.cfg.ErrorWriter, w, r, refusal.Public(err))
}

func (h *idempotentHandler) refuse(w http.ResponseWriter, r *http.Request, status int, code, message string) {
	refusal.Before(h.cfg.ErrorWriter, w, r, &Error{Status: status, Code: code, Message: message})
}
