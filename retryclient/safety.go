package retryclient

import (
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weir/weir/headers"
)

const keyField = "Idempotency-Key"

// keyOf returns req's key, also where the map was filled without Header.Set.
func keyOf(req *http.Request) string {
	for name, lines := range req.Header {
		if len(lines) > 0 && strings.EqualFold(name, keyField) && strings.TrimSpace(lines[0]) != "" {
			return lines[0]
		}
	}
	return ""
}

// keyToAdd returns the key for a request that needs one and has none.
func keyToAdd(req *http.Request) string {
	if req.Method != http.MethodPost && req.Method != http.MethodPatch || keyOf(req) != "" {
		return ""
	}
	// http.Client builds a redirect from the caller's request, which never had our key.
	if req.Response != nil && req.Response.Request != nil {
		if key := keyOf(req.Response.Request); key != "" {
			return key
		}
	}
	return rand.Text()
}

// idempotent reports whether running the request twice, anywhere, does no harm.
func (c *call) idempotent() bool {
	if c.options.Safety != SafeByMethod {
		return c.options.Safety == Safe
	}
	switch c.req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete, "QUERY":
		return true
	}
	return false
}

func (c *call) safeToRetry() bool {
	return c.safeToMove() || c.options.Safety == SafeByMethod && c.last.keyed
}

// safeToMove leaves keys out: another target has not seen the key.
func (c *call) safeToMove() bool { return !c.maybeProcessed || c.idempotent() }

// turnedAway reports whether a response proves that its request was not processed.
func turnedAway(resp *http.Response) bool {
	switch {
	case isReplayed(resp.Header):
		return false
	case resp.StatusCode == http.StatusServiceUnavailable:
		_, named := headers.ParseRetryAfter(resp.Header, time.Now())
		return named
	}
	return resp.StatusCode == http.StatusTooManyRequests
}

// A wire records whether an attempt ever had a connection. Its error alone cannot
// say: net/http may send a request, lose the connection, and fail to dial another.
type wire struct {
	asked atomic.Bool
	conns atomic.Int32
}

func (w *wire) trace() *httptrace.ClientTrace {
	return &httptrace.ClientTrace{
		GetConn: func(string) { w.asked.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { w.conns.Add(1) },
	}
}

// resent reports whether the inner transport may have sent the attempt more than once.
func (w *wire) resent() bool { return w != nil && w.conns.Load() > 1 }

// neverSent reports whether an attempt that failed with err provably reached no server.
func (w *wire) neverSent(req *http.Request, err error) bool {
	if w != nil && w.conns.Load() > 0 {
		return false
	}
	op, ok := errors.AsType[*net.OpError](err)
	return w != nil && w.asked.Load() || ok && (op.Op == "dial" || op.Op == "proxyconnect") || has[*net.DNSError](err) || isMalformed(req)
}
