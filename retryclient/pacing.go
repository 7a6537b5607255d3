package retryclient

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/internal/pace"
	"github.com/weir/weir/ratelimit"
)

func (a *attempt) takeTurn(ctx context.Context, wait bool) *refusal {
	if !a.target.paced {
		return nil
	}
	turn, no := a.t.pacers.Acquire(ctx, pace.Request{
		Account: a.paceKey(), Route: routeOf(a.out.URL.Path), Cost: cmp.Or(a.options.Cost, 1),
		Patient: a.rules.Patient, Wait: wait, MaxWaiters: a.target.maxWaiters,
	})
	if a.permits.turn = turn; no == nil {
		return nil
	}
	r := &refusal{reason: ReasonNoQuota, err: ErrNoQuota, retryAfter: no.RetryAfter}
	switch {
	case no.Full:
		r.reason, r.err, r.final = ReasonFull, ErrNoSlot, true
	case wait:
		r.err = fmt.Errorf("%w: %w", ErrNoQuota, ratelimit.ErrDeadline)
	}
	if no.Down {
		r.err = fmt.Errorf("the host keeps failing, and only probes go to it: %w", r.err)
	}
	return r
}

// paceKey is a digest of the host and the account.
func (a *attempt) paceKey() uint64 {
	digest := func(x, y string) uint64 { return maphash.Comparable(a.t.seed, [2]string{x, y}) }
	if own := a.t.cfg.PaceKey; own != nil {
		return digest(a.hostName, own(a.out))
	}
	key := digest(a.hostName, "")
	if a.target.Transport != nil { // it may sign for an account of its own
		key = digest(a.hostName, a.target.Name)
	}
	var sure, likely uint64
	a.t.eachCredential(a.out, func(name, value string) {
		switch name = strings.ToLower(name); {
		case containsAny(name, "cookie", "signature", "nonce", "security-token") || name == "sig":
		case name == "authorization" || a.t.isCredentialParam(name):
			sure += digest(name, accountOf(value))
		case !containsAny(name, "session", "srf", "request", "page", "trace", "partition", "routing", "cache", "time", "date"):
			likely += digest(name, accountOf(value))
		}
	})
	return key + cmp.Or(sure, likely)
}

// routeOf returns the first two segments of a path that tell an API's parts apart.
func routeOf(path string) (route [2]string) {
	i := 0
	for segment := range strings.SplitSeq(path, "/") {
		isVersion := len(segment) > 1 && segment[0] == 'v' && '0' <= segment[1] && segment[1] <= '9'
		if segment == "" || i == 0 && (segment == "api" || isVersion) {
			continue
		}
		if route[i], i = segment, i+1; i == len(route) {
			break
		}
	}
	return route
}

// paceResult is what the attempt teaches its pacer. A 429 that names no wait holds the
// others for one backoff, unless the pacer is to find the rate by itself.
func (a *attempt) paceResult() (r pace.Result) {
	o, patient := &a.outcome, a.rules.Patient
	if a.verdict.Failure {
		r.Kind, r.Wait = pace.Failed, o.Hint
	}
	if a.resp == nil {
		return r
	}
	h, status := a.resp.Header, a.resp.StatusCode
	if age, _ := strconv.ParseUint(h.Get("Age"), 10, 64); age > 0 {
		return pace.Result{Kind: pace.Cached}
	}
	r.Resource = h.Get("X-Ratelimit-Resource")
	for _, q := range headers.ParseQuotas(h, time.Now()) {
		r.Quotas = append(r.Quotas, pace.Report{Name: q.Name, Capacity: q.Capacity, Remaining: q.Remaining, ResetAfter: q.ResetAfter, Period: q.Period})
	}
	switch {
	case o.Hinted && (o.OverQuota || status == http.StatusForbidden):
		r.Kind, r.Wait = pace.Refused, o.Hint
	case a.verdict.Action != Retry:
	case patient && (o.OverQuota || status == http.StatusServiceUnavailable || status == 529):
		r.Kind, r.Wait = pace.Refused, 0
	case o.OverQuota && !o.ShortBackoff:
		r.Kind, r.Wait = pace.Refused, a.rules.Base
	}
	if r.Kind == pace.Unknown {
		r.Kind = pace.Served
	}
	return r
}
