package middleware

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/fingerprint"
	"github.com/weir/weir/internal/jsontext"
	"github.com/weir/weir/internal/throttle"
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

	// Key takes the key from somewhere other than Header, as [ByJSONField] does. It
	// may read r.Body, up to MaxRequestBytes, and the handler still sees all of it.
	// A request has no key if it returns "", or an [*Error] with the code "missing_key".
	Key KeyFunc

	// Required refuses a request that has no key, with 400. False lets it run, with
	// no call to the store.
	Required bool

	// Fingerprint says when two bodies are the same. Nil means that their bytes
	// are, apart from the boundary of a multipart body.
	Fingerprint FingerprintFunc

	// AnyPayload takes requests with the same scope and key for duplicates,
	// whatever the method, path, query and body. It cannot be set with Fingerprint.
	AnyPayload bool

	// MinTTL keeps records for this long, if the runner's TTL is shorter.
	MinTTL time.Duration

	// MaxRequestBytes bounds the part of a body that is read for the key and the
	// fingerprint. A request that needs more is refused with 413. Zero means 1 MiB.
	MaxRequestBytes int64

	// MaxResponseBytes bounds the body of a response that is kept. A larger one
	// reaches its first client, and duplicates get 410; in the record's transaction
	// it gives 500, and nothing is committed. Zero means 1 MiB.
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
	// 500, at most once a second. Nil means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

// A FingerprintFunc returns bytes that stand for a request's body: two bodies are
// the same if these are. The method, path and query are compared in any case.
//
// It may read r.Body, up to MaxRequestBytes, and the handler still sees all of it.
// One that does not, as when it returns a digest from a header, lets an upload
// of any size stream to the handler. To refuse the request with a status of its
// own, it returns an [*Error]. If a streamed upload breaks off and the handler
// answers 4xx, that counts as a refusal.
type FingerprintFunc func(r *http.Request) ([]byte, error)

// FingerprintJSON is a [FingerprintFunc] for clients that encode their JSON anew
// on each attempt. It ignores spacing, the order of an object's members and how
// a string is escaped. Numbers are compared as written, so 1.0 is not 1, and no
// digit is lost to rounding. A body that is not JSON is compared byte for byte.
func FingerprintJSON(r *http.Request) ([]byte, error) {
	var canonical bytes.Buffer
	err := writeCanonicalJSON(&canonical, r)
	return canonical.Bytes(), err
}

func writeCanonicalJSON(w io.Writer, r *http.Request) error {
	body, err := fingerprint.Bytes(r, mostBytes)
	jsontext.WriteCanonical(w, body)
	return err
}

// writer returns f in the form that feeds a hash. FingerprintJSON needs no buffer
// there, which for an array of empty objects would be eleven times the body.
func (f FingerprintFunc) writer() func(io.Writer, *http.Request) error {
	switch reflect.ValueOf(f).Pointer() {
	case 0:
		return nil
	case reflect.ValueOf(FingerprintJSON).Pointer():
		return writeCanonicalJSON
	}
	return func(w io.Writer, r *http.Request) error {
		content, err := f(r)
		_, _ = w.Write(content)
		return err
	}
}

// SharedScope puts all callers in one scope, so whoever knows a key and its
// payload gets its response. It suits an API that has one caller.
func SharedScope() KeyFunc {
	return func(*http.Request) (string, error) { return idempotency.SharedScope, nil }
}

// OutcomeByStatus is the default rule for what is kept. A 5xx, a Grpc-Status other
// than 0, and a 429 with "Weir-Not-Processed: false" are failures. 307, 308, 401,
// 403, 408, 415, 425, any other 429, and any 4xx with Retry-After or
// "X-Should-Retry: true" are refusals. Every other response is kept.
func OutcomeByStatus(status int, header http.Header) idempotency.Outcome {
	switch {
	case status >= 500, status == http.StatusOK && grpcFailed(header),
		status == http.StatusTooManyRequests && header.Get(headers.NotProcessed) == "false":
		return idempotency.OutcomeFailed
	case slices.Contains([]int{307, 308, 401, 403, 408, 415, 425, 429}, status),
		status >= 400 && (header.Get("Retry-After") != "" || strings.EqualFold(header.Get("X-Should-Retry"), "true")):
		return idempotency.OutcomeRefused
	}
	return idempotency.OutcomeCompleted
}

// grpcFailed looks at every name, since net/http leaves a prefixed trailer's case as it is.
func grpcFailed(header http.Header) bool {
	for name, values := range header {
		if strings.EqualFold(strings.TrimPrefix(name, http.TrailerPrefix), "Grpc-Status") && len(values) > 0 && values[0] != "0" {
			return true
		}
	}
	return false
}

// Idempotency runs the handler once for each Idempotency-Key, and gives every
// duplicate the same response, marked "Idempotent-Replayed: true". A duplicate
// that arrives while the handler runs waits for it. The same key with another
// method, path, query or body is refused with 422.
//
// A client that hangs up does not cancel the handler, so its retry gets the whole
// response. The response is held back until its record is saved; if the handler
// flushes, only its end is. Once the handler has begun the record's transaction,
// nothing is sent before the commit: a flush or a 1xx does nothing, and a hijack or
// a response too large to keep is an error. idempotency.AttemptFrom works on the
// handler's context, which has the server's deadline and not a client's shorter one.
//
// Put it inside authentication, rate limits, deadlines and compression, so that
// those apply to replays too. It panics if runner is nil or cfg is invalid.
func Idempotency(runner *idempotency.Runner, cfg IdempotencyConfig) func(http.Handler) http.Handler {
	if runner == nil {
		panic("middleware: Idempotency needs a runner; make one with idempotency.New")
	}
	cfg.resolve()
	faults := new(throttle.Line)
	return func(next http.Handler) http.Handler {
		return &idempotentHandler{runner: runner, cfg: cfg, next: next, fingerprint: cfg.Fingerprint.writer(), faults: faults}
	}
}

// mostBytes leaves room to count past a limit.
const mostBytes = 1 << 60

func (cfg *IdempotencyConfig) resolve() {
	switch {
	case cfg.Scope == nil:
		panic("middleware: IdempotencyConfig.Scope is nil; return the caller's account, or use SharedScope()")
	case cfg.MaxRequestBytes < 0 || cfg.MaxResponseBytes < 0:
		panic("middleware: IdempotencyConfig.MaxRequestBytes or MaxResponseBytes is negative; use 0 for the default of 1 MiB")
	case cfg.Key != nil && cfg.Header != "":
		panic("middleware: IdempotencyConfig has both Key and Header; set one, or join them with FirstOf")
	case cfg.AnyPayload && cfg.Fingerprint != nil:
		panic("middleware: IdempotencyConfig.AnyPayload compares no payloads, so Fingerprint would be ignored; set only one")
	case cfg.MinTTL != 0 && cfg.MinTTL < time.Millisecond:
		panic(fmt.Sprintf("middleware: IdempotencyConfig.MinTTL is %v; use 1ms or more, or 0 for the runner's TTL", cfg.MinTTL))
	}
	cfg.MaxRequestBytes = min(cmp.Or(cfg.MaxRequestBytes, 1<<20), mostBytes)
	cfg.MaxResponseBytes = min(cmp.Or(cfg.MaxResponseBytes, 1<<20), mostBytes)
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
