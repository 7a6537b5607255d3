package retryclient_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/weir/weir/retryclient"
)

func TestWhichStatusesAreRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var retried []int
		for status := 200; status < 600; status++ {
			s := play(reply(status), reply(200))
			transport := newClient(t, s, retryclient.Config{}).Transport
			if _, err := transport.RoundTrip(request(t.Context(), "GET", api, nil)); err != nil {
				t.Fatal(err)
			}
			if s.count() > 1 {
				retried = append(retried, status)
			}
		}
		wantAll(t, "retried", retried, 408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529)
	})
}

func TestWhatIsRepeated(t *testing.T) {
	const key = "Idempotency-Key: k"
	for name, c := range map[string]struct {
		first              step
		get, keyed, plainP bool // whether a GET, a keyed POST and a plain POST are repeated
	}{
		"refused dial":            {fail(errRefused), true, true, true},
		"DNS failure":             {fail(&net.DNSError{IsTemporary: true}), true, true, true},
		"reset":                   {fail(errReset), true, true, false},
		"EOF":                     {fail(io.EOF), true, true, false},
		"attempt timeout":         {hang, true, true, false},
		"text of a refused dial":  {fail(errors.New(errRefused.Error())), true, true, false},
		"text of a certificate":   {fail(errors.New("x509: certificate signed by unknown authority")), true, true, false},
		"cancellation":            {fail(context.Canceled), false, false, false},
		"certificate":             {fail(&tls.CertificateVerificationError{Err: io.EOF}), false, false, false},
		"wrapped certificate":     {fail(fmt.Errorf("signer: %w", x509.UnknownAuthorityError{})), false, false, false},
		"not TLS":                 {fail(tls.RecordHeaderError{}), false, false, false},
		"invalid port":            {fail(&net.OpError{Op: "dial", Err: &net.AddrError{}}), false, false, false},
		"429":                     {reply(429), true, true, true},
		"500":                     {reply(500), true, true, false},
		"500 with a wait":         {reply(500, "Retry-After: 1"), true, true, false},
		"503":                     {reply(503), true, true, false},
		"503 with Retry-After":    {reply(503, "Retry-After: 1"), true, true, false},
		"503 that ran nothing":    {reply(503, "Weir-Not-Processed: true"), true, true, true},
		"429 that ran":            {reply(429, "Weir-Not-Processed: false"), true, true, false},
		"503 with a spent quota":  {reply(503, "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 1"), true, true, false},
		"403 with a wait":         {reply(403, "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 1"), true, true, false},
		"409 with a wait":         {reply(409, "Retry-After: 1"), true, true, false},
		"409 at first":            {reply(409), false, false, false},
		"400 with a wait":         {reply(400, "Retry-After: 1"), false, false, false},
		"should retry":            {reply(400, "X-Should-Retry: true"), true, true, false},
		"Stripe should retry":     {reply(409, "Stripe-Should-Retry: True"), true, true, false},
		"a success, should retry": {reply(200, "X-Should-Retry: true"), false, false, false},
		"should not retry":        {reply(429, "X-Should-Retry: false"), false, false, false},
		"Stripe should not":       {reply(503, "Stripe-Should-Retry: false"), false, false, false},
		"should and should not":   {reply(503, "X-Should-Retry: true, false"), false, false, false},
		"replayed":                {reply(500, "Idempotent-Replayed: true"), false, false, false},
		"replayed, should retry":  {reply(500, "Idempotent-Replayed: true", "X-Should-Retry: true"), false, false, false},
	} {
		virtual(t, name, func(t *testing.T) {
			repeated := func(method string, fields ...string) bool {
				s := play(c.first, reply(200))
				do(newClient(t, s, retryclient.Config{}), request(t.Context(), method, api, strings.NewReader("x"), fields...))
				return s.count() > 1
			}
			for _, method := range []string{"GET", "PUT", "DELETE"} {
				want(t, method, repeated(method), c.get)
			}
			for _, method := range []string{"POST", "PATCH"} {
				want(t, "keyed "+method, repeated(method, key), c.keyed)
				want(t, "plain "+method, repeated(method), c.plainP)
				want(t, method+" with a blank key", repeated(method, "Idempotency-Key:  "), c.plainP)
			}
		})
	}
}

func TestAConflictIsRetriedWhileAnEarlierAttemptMayRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		status := func(first step) int {
			return post(t.Context(), newClient(t, play(first, reply(409), reply(201)), retryclient.Config{}), "Idempotency-Key: k").status
		}
		want(t, "after a timeout", status(hang), 201)
		want(t, "after a 502", status(reply(502)), 201)
		want(t, "after a refused dial", status(fail(errRefused)), 409)
		want(t, "after a 429", status(reply(429)), 409)
		want(t, "with no key", get(t.Context(), newClient(t, play(hang, reply(409), reply(200)), retryclient.Config{})).status, 409)
	})
}

func TestMalformedRequestsAreNotRetried(t *testing.T) {
	for name, spoil := range map[string]func(*http.Request){
		"scheme":       func(r *http.Request) { r.URL.Scheme = "gopher" },
		"no host":      func(r *http.Request) { r.URL.Host = "" },
		"method":       func(r *http.Request) { r.Method = "GE T" },
		"header name":  func(r *http.Request) { r.Header["A b"] = []string{"c"} },
		"header value": func(r *http.Request) { r.Header.Set("Authorization", "Bearer x\n") },
	} {
		virtual(t, name, func(t *testing.T) {
			inner := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, errRefused }}
			req := request(t.Context(), "GET", api, nil)
			spoil(req)
			e, _ := errors.AsType[*retryclient.Error](do(newClient(t, inner, retryclient.Config{}), req).err)
			if e == nil || e.Attempts != 1 || e.MaybeProcessed {
				t.Errorf("got %+v, want one attempt that was not processed", e)
			}
		})
	}
}

func TestAReplacedClassifierCannotRepeatAnUnsafeRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := retryclient.Config{Classify: func(o retryclient.Attempt) retryclient.Verdict {
			if o.Response != nil && o.Response.StatusCode == http.StatusNotFound {
				return retryclient.Verdict{Action: retryclient.Retry}
			}
			return retryclient.Classify(o)
		}}
		want(t, "GET", get(t.Context(), newClient(t, play(reply(404), reply(503), reply(200)), cfg)).status, 200)
		want(t, "POST", post(t.Context(), newClient(t, play(reply(404), reply(200)), cfg)).status, 404)
	})
}

func TestTheContextSaysWhatIsSafe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		safe := retryclient.WithOptions(t.Context(), retryclient.Options{Safety: retryclient.Safe})
		unsafe := retryclient.WithOptions(t.Context(), retryclient.Options{Safety: retryclient.Unsafe})
		client := func(first step) *http.Client { return newClient(t, play(first, reply(200)), retryclient.Config{}) }
		want(t, "safe POST", post(safe, client(reply(500))).status, 200)
		want(t, "unsafe GET", get(unsafe, client(reply(500))).status, 500)
		want(t, "unsafe keyed POST", post(unsafe, client(reply(500)), "Idempotency-Key: k").status, 500)
		want(t, "unsafe GET that was turned away", get(unsafe, client(reply(429))).status, 200)
	})
}

func TestAnAddedKeyIsTheSameOnEveryAttemptAndRedirect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(reply(500), reply(307, "Location: /b"), reply(308, "Location: /c"), fail(errReset))
		client := newClient(t, s, retryclient.Config{AddIdempotencyKey: true, MaxAttempts: 2})
		req := request(t.Context(), "POST", api, strings.NewReader("pay"))
		e, _ := errors.AsType[*retryclient.Error](do(client, req).err)
		if e == nil || len(e.IdempotencyKey) < 20 || !e.MaybeProcessed {
			t.Fatalf("got %+v, want an error with the key", e)
		}
		k := e.IdempotencyKey
		wantAll(t, "keys", s.field("Idempotency-Key"), k, k, k, k, k)
		want(t, "the caller's header", len(req.Header), 0)

		s = play(reply(200))
		client = newClient(t, s, retryclient.Config{AddIdempotencyKey: true})
		post(t.Context(), client)
		post(t.Context(), client, "Idempotency-Key: mine")
		get(t.Context(), client)
		keys := s.field("Idempotency-Key")
		if keys[0] == "" || keys[0] == k || keys[1] != "mine" || keys[2] != "" {
			t.Errorf("got %q, want a fresh key, the caller's and none", keys)
		}
	})
}

func TestNoKeyIsAddedByDefault(t *testing.T) {
	s := play(reply(200))
	post(t.Context(), newClient(t, s, retryclient.Config{}))
	wantAll(t, "keys", s.field("Idempotency-Key"), "")
}
