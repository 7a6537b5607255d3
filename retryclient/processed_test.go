package retryclient_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/retryclient"
)

const ranNothing = headers.NotProcessed + ": true"

// doubtful returns a's error if it says that the request may have been processed, or nil.
func doubtful(a answer) *retryclient.Error {
	if e, _ := errors.AsType[*retryclient.Error](a.err); e != nil && e.MaybeProcessed {
		return e
	}
	return nil
}

func TestNoLaterAnswerHidesThatAPaymentMayHaveRun(t *testing.T) {
	lost := fail(errReset)
	for name, c := range map[string]struct {
		steps  []step
		status int // that the caller gets, or 0 for an Error
	}{
		"lost, then 429":           {steps: []step{lost, reply(429, "Retry-After: 600")}},
		"lost, then shed":          {steps: []step{lost, reply(503, ranNothing)}},
		"lost, then 503":           {steps: []step{lost, reply(503)}},
		"lost, then 401":           {steps: []step{lost, reply(401)}},
		"lost, then in flight":     {steps: []step{hang, reply(409)}},
		"502, then 429":            {steps: []step{reply(502), reply(429)}},
		"429, lost, never sent":    {steps: []step{reply(429), lost, fail(errRefused)}},
		"303, then never sent":     {steps: []step{reply(303, "Location: /receipt"), fail(errRefused)}},
		"303, then 404":            {steps: []step{reply(303, "Location: /receipt"), reply(404)}},
		"302, 302, then 429":       {steps: []step{reply(302, "Location: /a"), reply(302, "Location: /b"), reply(429)}},
		"307, then never sent":     {steps: []step{reply(307, "Location: /b"), fail(errRefused)}},
		"307, then 429":            {steps: []step{reply(307, "Location: /b"), reply(429)}},
		"lost, 308, then 400":      {steps: []step{lost, reply(308, "Location: /b"), reply(400)}},
		"307, then declined":       {[]step{reply(307, "Location: /b"), reply(402)}, 402},
		"303, then the receipt":    {[]step{reply(303, "Location: /receipt"), reply(200)}, 200},
		"lost, then made":          {[]step{lost, reply(201)}, 201},
		"lost, then replayed":      {[]step{lost, reply(402, "Idempotent-Replayed: true")}, 402},
		"never sent, then refused": {[]step{fail(errRefused), reply(429)}, 429},
		"only server errors":       {[]step{reply(500)}, 500},
	} {
		virtual(t, name, func(t *testing.T) {
			s := play(c.steps...)
			a := post(t.Context(), newClient(t, s, retryclient.Config{AddIdempotencyKey: true}))
			want(t, "status", a.status, c.status)
			if e := doubtful(a); c.status == 0 && (e == nil || e.IdempotencyKey != s.field("Idempotency-Key")[0]) {
				t.Errorf("got %#v, want MaybeProcessed and the key", a.err)
			}
		})
	}
}

func TestAnAnswerThatIsHeldBackIsInTheError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := newClient(t, play(fail(errReset), reply(429, "Retry-After: 600")), retryclient.Config{})
		e := doubtful(post(t.Context(), client, "Idempotency-Key: k"))
		body, _ := io.ReadAll(e.Response.Body)
		want(t, "body", string(body), "Too Many Requests")
		want(t, "RetryAfter", e.RetryAfter, 10*time.Minute)
		want(t, "it wraps the loss", errors.Is(e, errReset), true)
	})
}

func TestAFailedPreconditionDoesNotHideTheCallsOwnWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		call := func(method string, steps ...step) answer {
			return do(newClient(t, play(steps...), retryclient.Config{}), request(t.Context(), method, api, nil, `If-Match: "1"`))
		}
		for _, method := range []string{"PUT", "DELETE"} {
			want(t, method+" after a loss", doubtful(call(method, fail(errReset), reply(412))) != nil, true)
			want(t, method+" after a 504", doubtful(call(method, reply(504), reply(412))) != nil, true)
			want(t, method+" refused after a loss", doubtful(call(method, fail(errReset), reply(429))) != nil, true)
			want(t, method+" after a 429", call(method, reply(429), reply(412)).status, 412)
			want(t, method+" not found", call(method, fail(errReset), reply(404)).status, 404)
		}
		want(t, "GET", call("GET", fail(errReset), reply(412)).status, 412)
	})
}

func TestAKeyMovesAmongTargetsThatShareTheirRecords(t *testing.T) {
	for name, c := range map[string]struct {
		main, spare string
		safety      retryclient.Safety
		moves       bool
	}{
		"no records named": {},
		"different ones":   {main: "eu", spare: "us"},
		"the same":         {main: "eu", spare: "eu", moves: true},
		"marked safe":      {safety: retryclient.Safe, moves: true},
	} {
		virtual(t, name, func(t *testing.T) {
			targets := pair()
			targets[0].Records, targets[1].Records = c.main, c.spare
			ctx := retryclient.WithOptions(t.Context(), retryclient.Options{Safety: c.safety})
			for _, main := range []step{fail(errRefused), fail(errReset)} {
				client := newClient(t, byHost(map[string]step{"api.test": main}), retryclient.Config{Targets: targets})
				want(t, "moved", post(ctx, client, "Idempotency-Key: k").status == 200, c.moves)
			}
		})
	}
}

func TestAnErrorsKeyGoesBackToTheFallbackThatMayHaveIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := retryclient.Config{Targets: pair(), AddIdempotencyKey: true, MaxAttempts: 1}
		s := play(reply(429), fail(errReset), reply(201))
		key := doubtful(post(t.Context(), newClient(t, s, cfg))).IdempotencyKey
		post(t.Context(), newClient(t, s, cfg), "Idempotency-Key: "+key) // as after a restart
		wantAll(t, "URLs", urls(s), api, "https://spare.test/api/v2/things", "https://spare.test/api/v2/things")
		wantAll(t, "keys", s.field("Idempotency-Key")[1:], key, key)
	})
}

func TestARedirectedPaymentDoesNotFailOver(t *testing.T) {
	for _, status := range []int{303, 307} {
		virtual(t, http.StatusText(status), func(t *testing.T) {
			s := play(reply(status, "Location: /v1/b"), fail(errRefused))
			post(t.Context(), newClient(t, s, retryclient.Config{Targets: pair(), MaxAttempts: 2}))
			wantAll(t, "hosts", s.hosts(), "api.test", "api.test", "api.test")
		})
	}
}

// inProcess makes a handler the other end of a transport.
func inProcess(t *testing.T, h http.Handler) step {
	return func(req *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, req.WithContext(t.Context()))
		return w.Result(), nil
	}
}

func TestAProxyPassesOnProofOnlyIfNothingMayHaveRun(t *testing.T) {
	for name, c := range map[string]struct {
		upstream []step
		repeats  bool
	}{
		"shed":            {[]step{reply(503, ranNothing)}, true},
		"429":             {[]step{reply(429)}, true},
		"lost, then shed": {[]step{fail(errReset), reply(503, ranNothing)}, false},
		"502, then 429":   {[]step{reply(502), reply(429, ranNothing)}, false},
	} {
		virtual(t, name, func(t *testing.T) {
			upstream := newClient(t, play(c.upstream...), retryclient.Config{MaxAttempts: 2}).Transport
			proxy := &httputil.ReverseProxy{Transport: upstream, Rewrite: func(r *httputil.ProxyRequest) {
				r.Out = r.Out.WithContext(retryclient.WithOptions(r.Out.Context(), retryclient.Options{Safety: retryclient.Safe}))
			}}
			s := play(inProcess(t, proxy))
			do(newClient(t, s, retryclient.Config{}), request(t.Context(), "POST", api, nil))
			want(t, "the proxy's caller repeats its POST", s.count() > 1, c.repeats)
		})
	}
}

func TestAHandlerWhoseCallMayHaveRunDoesNotSayThatNothingRan(t *testing.T) {
	client := newClient(t, play(reply(201)), retryclient.Config{})
	service := middleware.StopRetryStorms(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		post(r.Context(), client)
		w.Header().Set(headers.NotProcessed, "true") // as copied from a second upstream
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	s := play(inProcess(t, service))
	post(t.Context(), newClient(t, s, retryclient.Config{}))
	want(t, "attempts", s.count(), 1)
}

// sendOnce keeps net/http from sending a keyed request again when a reused connection
// dies. It knows the key only by its canonical name; the upstream knows it in any case.
func sendOnce(h http.Header) {
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		if key, ok := h[name]; ok {
			delete(h, name)
			h[strings.ToLower(name)] = key
		}
	}
}

func TestTheProxyRecipeSendsAKeyedRequestOnce(t *testing.T) {
	upstream, _ := url.Parse(plainAPI)
	recipe := func() *httputil.ReverseProxy {
		proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(upstream)
			sendOnce(r.Out.Header)
		}}
		return proxy
	}
	for name, c := range map[string]struct {
		proxy *httputil.ReverseProxy
		body  string
		runs  int32
	}{
		"without it":  {httputil.NewSingleHostReverseProxy(upstream), "", 2},
		"no body":     {recipe(), "", 1},
		"with a body": {recipe(), "pay", 1},
	} {
		virtual(t, name, func(t *testing.T) {
			var runs atomic.Int32
			_, c.proxy.Transport = serve(t, false, func(_ http.ResponseWriter, r *http.Request) {
				if _, _ = io.ReadAll(r.Body); r.Header.Get("Idempotency-Key") == "k" {
					runs.Add(1)
					panic(http.ErrAbortHandler)
				}
			})
			c.proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) {}
			c.proxy.ServeHTTP(httptest.NewRecorder(), request(t.Context(), "GET", "/", nil))
			c.proxy.ServeHTTP(httptest.NewRecorder(), request(t.Context(), "POST", "/", strings.NewReader(c.body), "Idempotency-Key: k"))
			want(t, "runs", runs.Load(), c.runs)
		})
	}
}

func TestAnAddedKeyIsTheSameAtFallbacksThatShareTheirRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		targets := append(pair(), retryclient.Target{Name: "third", URL: "https://third.test", Records: "us"})
		targets[1].Records, targets[1].Fallbacks = "us", []string{"third"}
		s := play(reply(429), fail(errReset), reply(201))
		post(t.Context(), newClient(t, s, retryclient.Config{Targets: targets, AddIdempotencyKey: true, MaxAttempts: 1}))
		wantAll(t, "hosts", s.hosts(), "api.test", "spare.test", "third.test")
		want(t, "key", s.field("Idempotency-Key")[2], s.field("Idempotency-Key")[1])
	})
}

func TestA429FromAHandlerThatRanIsAFailureLikeAnyOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(reply(429, headers.NotProcessed+": false"))
		want(t, "status", post(t.Context(), newClient(t, s, retryclient.Config{}), "Idempotency-Key: k").status, 429)
		s = play(reply(429))
		post(t.Context(), newClient(t, s, retryclient.Config{}), "Connect-Protocol-Version: 1")
		want(t, "attempts at a Connect server", s.count(), 1)
	})
}

func TestAPaymentThatMayHaveRunFollowsARedirectOnlyToItsOwnRecords(t *testing.T) {
	for name, c := range map[string]struct {
		first       step
		to, records string
		follows     bool
	}{
		"another host":              {fail(errReset), "https://spare.test/api/v2/b", "", false},
		"another host, after a 502": {reply(502), "https://elsewhere.test/", "eu", false},
		"the same host":             {fail(errReset), "/v1/b", "", true},
		"the same records":          {fail(errReset), "https://spare.test/api/v2/b", "eu", true},
		"nothing ran":               {reply(429), "https://elsewhere.test/", "", true},
	} {
		virtual(t, name, func(t *testing.T) {
			s, targets := play(c.first, reply(307, "Location: "+c.to), reply(201)), pair()
			targets[0].Records, targets[1].Records = c.records, c.records
			a := post(t.Context(), newClient(t, s, retryclient.Config{Targets: targets}), "Idempotency-Key: k")
			want(t, "followed", s.count() == 3, c.follows)
			want(t, "MaybeProcessed", doubtful(a) != nil, !c.follows)
		})
	}
}

func TestTheClientsTimeoutDoesNotHideThatAPaymentMayHaveRun(t *testing.T) {
	late := func(req *http.Request) (*http.Response, error) { // the client's own timer wins any tie
		defer time.Sleep(time.Microsecond)
		return hang(req)
	}
	for name, steps := range map[string][]step{"it hangs": {late}, "its receipt hangs": {reply(303, "Location: /receipt"), late}} {
		for _, timeout := range []time.Duration{100 * ms, 30 * second} {
			virtual(t, fmt.Sprint(name, "/", timeout), func(t *testing.T) {
				s := play(steps...)
				client := newClient(t, s, retryclient.Config{AddIdempotencyKey: true})
				client.Timeout = timeout
				a := post(t.Context(), client)
				if e := doubtful(a); e == nil || e.IdempotencyKey != s.field("Idempotency-Key")[0] || !os.IsTimeout(a.err) {
					t.Errorf("got %v, want a timeout with MaybeProcessed and the key", a.err)
				}
				want(t, "it had nearly all its time", time.Since(s.start) >= max(timeout*95/100, timeout-50*ms), true)
			})
		}
	}
}
