package retryclient

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/schedule"
)

const keyField = "Idempotency-Key"

// A request is the caller's, made ready for any number of attempts. It does not change
// once prepare has returned.
type request struct {
	t       *Transport
	in      *http.Request
	ctx     context.Context
	options Options
	start   time.Time
	body    *source // nil without a body

	key      string // its Idempotency-Key, or after a redirect that of the first request
	addsKey  bool   // in lacks key, and each attempt must carry it
	freshKey bool   // key was made for this request, so nobody has seen it

	route
	plan    schedule.Call
	from    *hop // nil unless it follows a redirect
	resumes bool // it asks for the rest of a body that broke
}

func (r *request) prepare(t *Transport, in *http.Request) (err error) {
	*r = request{t: t, in: in, ctx: in.Context(), start: time.Now(), key: keyOf(in), from: hopBefore(in)}
	if in.Body != nil && in.Body != http.NoBody {
		r.body = newSource(in, t.cfg.MaxBufferedBody)
	}
	if o, ok := r.ctx.Value(optionsKey{}).(*Options); ok {
		r.options = *o
	}
	r.chooseKey()
	if r.from != nil {
		r.plan.Before, r.plan.Origin = r.from.fate, r.from.effect
	}
	r.endBeforeClient()
	switch {
	case in.URL == nil:
		return errors.New("the request has no URL")
	case r.options.MaxAttempts < 0 || r.options.Cost < 0:
		return errors.New("the request's Options have a negative MaxAttempts or Cost; use 0 to override nothing")
	}
	if r.route, err = t.targets.Load().route(in.URL, r.options.Target, r.from); err != nil {
		return err
	}
	if r.from != nil {
		if r.in = r.mendRedirect(); r.leavesItsRecords() {
			return errors.New("the redirect leads to a host that would not know if an earlier attempt ran")
		}
	}
	r.plan.Effect, r.plan.KeyReused = r.effect(), r.key != "" && !r.freshKey
	if r.plan.Effect == schedule.Once && r.plan.KeyReused && r.from == nil {
		r.followKey()
	}
	r.plan.Targets = r.chain[0].plan
	if o := r.options; o.MaxAttempts != 0 || o.AttemptTimeout != 0 || len(r.chain) != len(r.plan.Targets) {
		r.plan.Targets = planOf(r.chain, schedule.Rules{MaxAttempts: o.MaxAttempts, AttemptTimeout: o.AttemptTimeout})
	}
	return nil
}

// endBeforeClient brings a write's deadline a little forward under an http.Client's
// Timeout, which shows as Cancel. Once that has passed, the client keeps only the text
// of an Error, and MaybeProcessed and the key would be lost.
func (r *request) endBeforeClient() {
	const mostLead = 50 * time.Millisecond
	writes := r.effect() != schedule.Read || r.from != nil && r.from.effect != schedule.Read
	if deadline, ok := r.ctx.Deadline(); ok && writes && r.in.Cancel != nil { //nolint:staticcheck // net/http still sets it
		ctx, cancel := context.WithDeadline(r.ctx, deadline.Add(-min(time.Until(deadline)/20, mostLead)))
		context.AfterFunc(r.ctx, cancel) // the client ends r.ctx with the call
		r.ctx, r.in = ctx, r.in.WithContext(ctx)
	}
}

// keyOf returns req's key, also where the map was filled without Header.Set.
func keyOf(req *http.Request) string {
	for name, lines := range req.Header {
		if len(lines) > 0 && strings.EqualFold(name, keyField) && strings.TrimSpace(lines[0]) != "" {
			return lines[0]
		}
	}
	return ""
}

func (r *request) chooseKey() {
	if r.key != "" {
		return
	}
	r.addsKey = r.t.cfg.AddIdempotencyKey && (r.in.Method == http.MethodPost || r.in.Method == http.MethodPatch)
	if r.from != nil {
		r.key = r.from.key // http.Client builds a redirect from the caller's request, which never had it
	}
	if r.addsKey && r.key == "" {
		r.key, r.freshKey = rand.Text(), true
	}
}

// keyAt returns the key for an attempt at a target. One of our own making names the
// fallback that it went to, so that any process that sends it again goes there too.
func (r *request) keyAt(index int) string {
	if keeper := r.plan.Keeper(index); keeper > 0 && r.freshKey && r.plan.Effect == schedule.Once {
		return r.key + r.chain[keeper].keySuffix
	}
	return r.key
}

func keySuffix(target string) string {
	digest := sha256.Sum256([]byte(target))
	return fmt.Sprintf("-%x", digest[:6])
}

// followKey starts at the fallback that the key names, if it names one.
func (r *request) followKey() {
	if i := slices.IndexFunc(r.chain, func(t *target) bool { return strings.HasSuffix(r.key, t.keySuffix) }); i > 0 {
		r.chain = r.chain[i].chain
	}
}

func (r *request) effect() schedule.Effect {
	switch method, safety := r.in.Method, r.options.Safety; {
	case safety == Unsafe:
	case onlyReads(method):
		return schedule.Read
	case method == http.MethodPut || method == http.MethodDelete || safety == Safe && r.key != "":
		return schedule.Idempotent
	case safety == Safe:
		return schedule.Read
	}
	return schedule.Once
}

func onlyReads(method string) bool {
	switch method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY":
		return true
	}
	return false
}

// hostAt returns where an attempt at a target goes, unless its Rewrite says otherwise.
func (r *request) hostAt(index int) string {
	if base := r.chain[index].base; base != nil {
		return hostOf(base)
	}
	return hostOf(r.in.URL)
}

func (r *request) elapsed() time.Duration { return time.Since(r.start) }

func (r *request) left() time.Duration { return r.plan.Targets[0].Rules.Left(r.ctx, r.elapsed()) }

// ended returns why the caller no longer wants an answer, or nil.
func (r *request) ended() error {
	if err := r.ctx.Err(); err != nil {
		if cause := context.Cause(r.ctx); !errors.Is(cause, err) {
			return fmt.Errorf("%w: %w", err, cause)
		}
		return err
	}
	if deadline, ok := r.ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded // its timer is about to fire
	}
	select {
	case <-r.in.Cancel: //nolint:staticcheck // net/http still honours it
		return context.Canceled
	default:
		return nil
	}
}
