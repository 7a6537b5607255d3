package retryclient

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"net/http"
	"strings"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/internal/pace"
	"github.com/weir/weir/ratelimit"
)

func (a *attempt) takeTurn(ctx context.Context, wait bool) *refusal {
	if !a.t.cfg.Pace {
		return nil
	}
	turn, no := a.t.pacers.Acquire(ctx, a.t.paceKey(a.hostName, a.out), cmp.Or(a.options.Cost, 1), wait)
	switch a.permits.turn = turn; {
	case no == nil:
		return nil
	case no.Full:
		return &refusal{reason: ReasonFull, err: ErrNoSlot, retryAfter: no.RetryAfter, final: true}
	case wait:
		return &refusal{reason: ReasonNoQuota, err: fmt.Errorf("%w: %w", ErrNoQuota, ratelimit.ErrDeadline), retryAfter: no.RetryAfter}
	}
	return &refusal{reason: ReasonNoQuota, err: ErrNoQuota, retryAfter: no.RetryAfter}
}

// paceKey is a digest of the host and the credentials.
func (t *Transport) paceKey(host string, req *http.Request) uint64 {
	digest := func(a, b string) uint64 { return maphash.Comparable(t.seed, [2]string{a, b}) }
	if t.cfg.PaceKey != nil {
		return digest(host, t.cfg.PaceKey(req))
	}
	key := digest(host, "")
	t.eachCredential(req, func(name, value string) {
		// These change from one request to the next, and do not say whose it is.
		if name = strings.ToLower(name); !containsAny(name, "cookie", "signature") && name != "sig" {
			key += digest(name, value)
		}
	})
	return key
}

// paceResult is what the attempt teaches its pacer. A 429 that names no wait holds the
// others for one backoff.
func (a *attempt) paceResult() (r pace.Result) {
	if a.resp == nil {
		return r
	}
	for _, q := range headers.ParseQuotas(a.resp.Header, time.Now()) {
		r.Quotas = append(r.Quotas, pace.Report{Name: q.Name, Capacity: q.Capacity, Remaining: q.Remaining, ResetAfter: q.ResetAfter, Period: q.Period})
	}
	switch o, status := &a.outcome, a.resp.StatusCode; {
	case o.OverQuota && !o.ShortBackoff && (o.Hinted || a.verdict.Action == Retry) || status == http.StatusForbidden && o.Hinted:
		if r.Kind, r.Wait = pace.Refused, o.Hint; !o.Hinted {
			r.Wait = a.rules.Base
		}
	case status < 500:
		r.Kind = pace.Served
	}
	return r
}
