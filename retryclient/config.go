package retryclient

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/weir/weir/internal/mend"
	"github.com/weir/weir/internal/schedule"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient/breaker"
	"github.com/weir/weir/retryclient/retry"
)

// Config sets up a [Transport]. The zero value retries with the
// [retry.Standard] profile, within a budget, and does nothing else.
type Config struct {
	// Transport sends each attempt, to any host, unless its target has its own. So
	// one provider's signer belongs in Target.Transport. Neither should retry by
	// itself. After a timeout on a silent HTTP/2 connection, the second attempt gets a
	// new one; the third, if the connection carries other requests or Transport has no
	// CloseIdleConnections. Nil means http.DefaultTransport.
	Transport http.RoundTripper

	// Profile gives each unset limit its value. Zero means retry.Standard.
	Profile retry.Profile
	// MaxAttempts is the most attempts at one target, the first included. Zero
	// means the profile's: 4 for Standard.
	MaxAttempts int
	// AttemptTimeout is how long an attempt may go with neither progress in its
	// upload nor response headers. Progress is bytes taken by the socket, so it must
	// cover the emptying of that buffer. Of the response's body it covers only what
	// Classify reads. Negative means none. Zero means the profile's (60 s for
	// Standard), which doubles after each timeout, and gives way to a longer
	// deadline where no other attempt could follow.
	AttemptTimeout time.Duration
	// FirstByteTimeout is how long a 2xx may go from its headers to the first byte of
	// its body. The response is held until then, so that an attempt which fails there
	// can be retried or fail over. Zero means none.
	FirstByteTimeout time.Duration
	// BodyIdleTimeout is how long one Read of a response's body may wait. Zero means none.
	BodyIdleTimeout time.Duration
	// Resume continues a GET whose body breaks or stalls, at the same target, with Range
	// and If-Range. It gives up after MaxAttempts parts in a row bring no byte. It needs
	// a strong ETag or else a Last-Modified before the Date, and a body that net/http did
	// not decompress: send Accept-Encoding yourself to resume a compressed one.
	Resume bool
	// Hedge starts a second attempt beside one that is slow. Zero means never.
	Hedge Hedge
	// MaxElapsed bounds the time until the final response's headers, over all
	// attempts, waits and targets. An upload that progresses may run past it.
	// Zero means the profile's (none for Standard), and negative none.
	MaxElapsed time.Duration
	// MaxRetryAfter is the longest wait that a server may ask for. A response that
	// asks for more comes back at once. Zero means the profile's: 60 s for Standard.
	MaxRetryAfter time.Duration
	// Backoff is the wait between attempts, unless the server asks for more. To that,
	// jitter adds up to a tenth, at most a second and never past the deadline. Zero
	// means the profile's.
	Backoff retry.Backoff
	// Budget bounds the retries to each host. Zero means 10% of recent requests,
	// plus a small reserve.
	Budget retry.Budget
	// Classify gives each attempt its verdict. It cannot make the Transport repeat
	// a request that is unsafe to repeat. Nil means [Classify].
	Classify func(Attempt) Verdict

	// AddIdempotencyKey gives a random Idempotency-Key to each POST and PATCH that
	// has none, which makes it safe to repeat. Set it only for servers that honour
	// the key: net/http itself re-sends keyed requests. At a fallback with records of
	// its own the key gains a suffix, which leads a later request with it back there.
	AddIdempotencyKey bool
	// MaxBufferedBody is the most bytes kept, as they are sent, to repeat a body that
	// has no GetBody and cannot seek. A larger one is sent once, and so is a stream
	// that is blocked in Read. Zero means 1 MiB, and negative none.
	MaxBufferedBody int64
	// SendDeadline sends the time left until the context's deadline as X-Request-Timeout-Ms.
	SendDeadline bool

	// Pace holds requests back when responses say that the quota is spent, counting
	// those in flight, and while a host is down. retry.Bulk implies it.
	//
	// After each reset one request goes ahead, and the rest wait up to 2 s for its answer.
	// So it is at first too, except under retry.Bulk. A quota that looks like a bucket or
	// a sliding window is used as it refills; a wrong guess costs a 429. Resets in whole
	// seconds can waste up to 2 s a cycle, so for a known limit per second use a Limiter.
	// A hold of over 90 s is checked with one request, and then at doubling intervals of
	// up to 30 minutes. A response with an Age above zero teaches nothing.
	Pace bool
	// PaceKey says which requests to one host share a quota. Nil means those of one
	// account, going by their credentials. X-RateLimit-Resource divides them further.
	PaceKey func(*http.Request) string
	// Limiter is asked before each attempt, with the target's name or else the
	// host as the key. It comes after pacing and slots, which a request keeps while it
	// waits here. An attempt that reaches no server is refunded. Nil means none.
	Limiter *ratelimit.Limiter
	// MaxConcurrent caps this Transport's requests to one host. A request keeps
	// its slot until its response's body is closed or read to the end. Zero means no cap.
	MaxConcurrent int
	// Cap is MaxConcurrent for a fleet, with the target's name or else the host as
	// the key. Nil means none.
	Cap *ratelimit.Cap
	// MaxWaiters bounds the requests that wait at one MaxConcurrent or one paced quota.
	// Zero means 1,000, or 100,000 for retry.Bulk, and negative that none waits.
	MaxWaiters int
	// MaxWait bounds how long an attempt is held for quota and slots. Zero means
	// 5 minutes, or 2 hours for retry.Bulk.
	MaxWait time.Duration
	// Breakers is asked before each attempt, by the target's name or else the host. The
	// caller's deadline is no failure, so keep AttemptTimeout below it if hangs should count.
	// Nil means none.
	Breakers *breaker.Set

	// Targets are the first targets. [Transport.SetTargets] replaces them.
	Targets []Target
	// Credentials names more headers and query parameters that hold credentials,
	// beyond those listed at [Target].
	Credentials []string
	// LastResort may answer a call that has failed at every target, from a cache or
	// with a default. It gets what the caller would: a response or an error. If it
	// returns nil, that stands. It is not asked once the caller has cancelled.
	LastResort func(*http.Request, *http.Response, error) *http.Response

	// MaxHosts bounds the hosts, and the paced quotas, that are remembered. The
	// least recently used is forgotten first, and any after an hour unused. Zero
	// means 10,000.
	MaxHosts int
	// Hooks are told of each attempt, wait and change of target.
	Hooks []Hook
	// Logger is told of retries and their ends, at debug level. Nil means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

func notNegative[T int | time.Duration](field string, value T) error {
	if value < 0 {
		return &mend.Error{Field: field, Cause: fmt.Sprintf("negative %s (%v)", field, value), Mend: "use a positive value, or 0 for the default"}
	}
	return nil
}

// resolve checks cfg, and fills in the defaults that do not depend on a target.
func (cfg *Config) resolve() (schedule.BudgetRules, error) {
	b := cfg.Budget
	budget, err := schedule.BudgetRules{Ratio: b.Ratio, Reserve: b.Reserve, Window: b.Window, Off: b.Off}.Resolve()
	err = errors.Join(cfg.asTarget().check(), err,
		notNegative("MaxConcurrent", cfg.MaxConcurrent), notNegative("MaxWait", cfg.MaxWait), notNegative("MaxHosts", cfg.MaxHosts))
	if cfg.PaceKey != nil && !cfg.Pace && cfg.Profile != retry.Bulk {
		err = errors.Join(err, errors.New("a PaceKey without Pace; set Pace too"))
	}
	if err != nil {
		return budget, fmt.Errorf("retryclient: Config has %w", err)
	}
	if cfg.Transport == nil {
		cfg.Transport = http.DefaultTransport
	}
	if cfg.Classify == nil {
		cfg.Classify = Classify
	}
	cfg.MaxBufferedBody = max(cmp.Or(cfg.MaxBufferedBody, 1<<20), 0)
	cfg.MaxHosts = cmp.Or(cfg.MaxHosts, 10_000)
	cfg.Credentials = slices.Clone(cfg.Credentials)
	cfg.Hooks = slices.DeleteFunc(slices.Clone(cfg.Hooks), func(h Hook) bool { return h == nil })
	return budget, nil
}

// asTarget returns the settings that a Target can replace.
func (cfg *Config) asTarget() Target {
	return Target{
		Profile: cfg.Profile, MaxAttempts: cfg.MaxAttempts, AttemptTimeout: cfg.AttemptTimeout, MaxRetryAfter: cfg.MaxRetryAfter,
		Backoff: cfg.Backoff, FirstByteTimeout: cfg.FirstByteTimeout, BodyIdleTimeout: cfg.BodyIdleTimeout, Hedge: cfg.Hedge,
	}
}
