package retryclient_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/breaker"
)

// drip answers 200 with an "x" after each pause, and then ends with end. It ignores the context.
func drip(end error, pauses ...time.Duration) step {
	return func(*http.Request) (*http.Response, error) {
		r, w := io.Pipe()
		go func() {
			for _, pause := range pauses {
				time.Sleep(pause)
				_, _ = io.WriteString(w, "x")
			}
			w.CloseWithError(end)
		}()
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, ContentLength: -1, Body: r}, nil
	}
}

// outlast lets the bubble's servers finish.
func outlast() { time.Sleep(24 * time.Hour) }

func TestABodyThatDoesNotBeginIsRetriedOrFailsOver(t *testing.T) {
	cfg := retryclient.Config{FirstByteTimeout: time.Second, Backoff: exact, MaxAttempts: 2, Targets: pair()}
	virtual(t, "GET", func(t *testing.T) {
		defer outlast()
		s := play(drip(nil, time.Hour), drip(errReset), drip(nil, 999*ms, time.Hour))
		want(t, "body", get(t.Context(), newClient(t, s, cfg)).body, "xx")
		wantAll(t, "attempts", s.times(), 0, 1100*ms, 1100*ms)
		wantAll(t, "hosts", s.hosts(), "api.test", "api.test", "spare.test")
	})
	virtual(t, "a POST is not repeated", func(t *testing.T) {
		defer outlast()
		s := play(drip(nil, time.Hour))
		a := post(t.Context(), newClient(t, s, cfg))
		want(t, fmt.Sprint(a.err), doubtful(a) != nil && errors.Is(a.err, retryclient.ErrBodyTimeout), true)
		want(t, "attempts", s.count(), 1)
	})
	virtual(t, "an empty body", func(t *testing.T) {
		a := get(t.Context(), newClient(t, drip(nil), cfg))
		want(t, "answer", fmt.Sprint(a.status, a.body, a.err), "200<nil>")
	})
	virtual(t, "longer than AttemptTimeout", func(t *testing.T) {
		client := newClient(t, drip(nil, time.Minute), retryclient.Config{FirstByteTimeout: time.Hour, AttemptTimeout: time.Second})
		want(t, "body", get(t.Context(), client).body, "x")
	})
}

func TestAStreamThatStallsEndsWithAnError(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		virtual(t, fmt.Sprint("HTTP/2 ", http2), func(t *testing.T) {
			_, transport := serve(t, http2, func(w http.ResponseWriter, r *http.Request) {
				for range 100 {
					time.Sleep(900 * ms)
					fmt.Fprint(w, "x")
					_ = http.NewResponseController(w).Flush()
				}
				<-r.Context().Done()
			})
			start := time.Now()
			a := do(newClient(t, transport, retryclient.Config{BodyIdleTimeout: time.Second}), request(t.Context(), "GET", plainAPI, nil))
			want(t, "bytes", len(a.body), 100)
			want(t, fmt.Sprint(a.err), errors.Is(a.err, retryclient.ErrBodyTimeout), true)
			want(t, "took", time.Since(start), 91*time.Second)
		})
	}
}

func TestASlowReaderIsNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resp, err := newClient(t, drip(nil, 0, 0), retryclient.Config{BodyIdleTimeout: time.Second}).Do(request(t.Context(), "GET", api, nil))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		time.Sleep(time.Hour)
		_, _ = resp.Body.Read(make([]byte, 1))
		time.Sleep(time.Hour)
		rest, err := io.ReadAll(resp.Body)
		want(t, "the rest", fmt.Sprint(string(rest), err), "x<nil>")
	})
}

func TestABodyThatBreaksCountsAgainstTheBreakerAndReachesTheHook(t *testing.T) {
	for name, c := range map[string]struct {
		answer step
		broken int
	}{
		"reset":                 {drip(errReset, 0), 5},
		"stalled":               {drip(nil, 0, time.Hour), 5},
		"whole":                 {drip(nil, 0), 0},
		"the caller's deadline": {drip(context.DeadlineExceeded, 0, 900*ms, 900*ms, 900*ms), 0},
	} {
		virtual(t, name, func(t *testing.T) {
			defer outlast()
			breakers := newBreakers(t, breaker.Config{})
			cfg, seen := kinds(retryclient.Config{Breakers: breakers, BodyIdleTimeout: time.Second})
			client := newClient(t, c.answer, cfg)
			for range 8 {
				get(within(t, 2*time.Second), client)
			}
			want(t, "open", breakers.State("api.test") == breaker.Open, c.broken > 0)
			want(t, "events", len(slices.DeleteFunc(*seen, func(k retryclient.Kind) bool { return k != retryclient.KindBrokenBody })), c.broken)
		})
	}
}

func TestAClassifiersReadIsUnderTheTimeLimits(t *testing.T) {
	for name, cfg := range map[string]retryclient.Config{
		"AttemptTimeout": {AttemptTimeout: time.Second}, "MaxElapsed": {MaxElapsed: time.Second},
		"FirstByteTimeout": {FirstByteTimeout: time.Second}, "BodyIdleTimeout": {BodyIdleTimeout: time.Second},
	} {
		virtual(t, name, func(t *testing.T) {
			defer outlast()
			cfg.MaxAttempts, cfg.Classify = 1, func(a retryclient.Attempt) retryclient.Verdict {
				if a.Response != nil {
					_, _ = io.ReadAll(a.Response.Body)
				}
				return retryclient.Classify(a)
			}
			start := time.Now()
			want(t, "timed out", errors.Is(get(t.Context(), newClient(t, drip(nil, time.Hour), cfg)).err, context.DeadlineExceeded), true)
			want(t, "took", time.Since(start), time.Second)
		})
	}
}

func TestTheDefaultTimeoutGivesWayToALongerDeadline(t *testing.T) {
	for name, c := range map[string]struct {
		method   string
		cfg      retryclient.Config
		timeout  time.Duration
		status   int
		attempts []time.Duration
	}{
		"GET":                     {"GET", retryclient.Config{}, 3 * time.Minute, 200, []time.Duration{0, 60100 * ms}},
		"POST":                    {"POST", retryclient.Config{}, 3 * time.Minute, 200, []time.Duration{0}},
		"a GET's only attempt":    {"GET", retryclient.Config{MaxAttempts: 1}, 3 * time.Minute, 200, []time.Duration{0}},
		"POST with no deadline":   {"POST", retryclient.Config{}, 0, 0, []time.Duration{0}},
		"a timeout that is given": {"POST", retryclient.Config{AttemptTimeout: time.Minute}, 3 * time.Minute, 0, []time.Duration{0}},
		"does not double":         {"GET", retryclient.Config{AttemptTimeout: time.Minute, MaxAttempts: 2}, 0, 0, []time.Duration{0, 60100 * ms}},
	} {
		virtual(t, name, func(t *testing.T) {
			s := play(after(90*time.Second, reply(200)))
			c.cfg.Backoff = exact
			client := newClient(t, s, c.cfg)
			client.Timeout = c.timeout
			want(t, "status", do(client, request(t.Context(), c.method, api, nil)).status, c.status)
			wantAll(t, "attempts", s.times(), c.attempts...)
		})
	}
}

// A cutWriter ends a response after so many bytes.
type cutWriter struct {
	http.ResponseWriter
	left int
}

func (w *cutWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	if w.left -= n; n < len(p) {
		_ = http.NewResponseController(w.ResponseWriter).Flush()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func TestResumeJoinsOnlyPartsOfOneVersion(t *testing.T) {
	const file = "0123456789abcdefghijklmnopqrstuvwxyz"
	etag := func(_ int, h http.Header, _ *http.Request) { h.Set("Etag", `"1"`) }
	for name, c := range map[string]struct {
		describe func(part int, h http.Header, r *http.Request)
		age      time.Duration // of its Last-Modified
		asked    string
		cuts     []int // the last for ever
		body     string
		whole    bool
		parts    int
	}{
		"more breaks than attempts": {describe: etag, cuts: []int{4}, body: file, whole: true, parts: 9},
		"a few without progress":    {describe: etag, cuts: []int{4, 0, 0, 99}, body: file, whole: true, parts: 4},
		"no progress":               {describe: etag, cuts: []int{4, 0}, body: "0123", parts: 5},
		"the caller's range":        {describe: etag, asked: "bytes=10-19", cuts: []int{4}, body: "abcdefghij", whole: true, parts: 3},
		"the caller's suffix":       {describe: etag, asked: "bytes=-6", cuts: []int{4}, body: "uvwxyz", whole: true, parts: 2},
		"by its date":               {age: time.Hour, cuts: []int{20}, body: file, whole: true, parts: 2},
		"a date that is too fresh":  {age: 1, cuts: []int{4}, body: "0123", parts: 1},
		"no validator":              {cuts: []int{4}, body: "0123", parts: 1},
		"a weak one": {describe: func(_ int, h http.Header, _ *http.Request) { h.Set("Etag", `W/"1"`) },
			age: time.Hour, cuts: []int{4}, body: "0123", parts: 1},
		"it has changed": {describe: func(part int, h http.Header, _ *http.Request) { h.Set("Etag", fmt.Sprintf(`"%d"`, part)) },
			cuts: []int{4}, body: "0123", parts: 2},
		"and If-Range is ignored": {describe: func(part int, h http.Header, r *http.Request) {
			h.Set("Etag", fmt.Sprintf(`"%d"`, part))
			r.Header.Del("If-Range")
		}, cuts: []int{4}, body: "0123", parts: 2},
		"another range comes": {describe: func(part int, h http.Header, r *http.Request) {
			if etag(part, h, r); part > 0 {
				r.Header.Set("Range", "bytes=2-")
			}
		}, cuts: []int{4}, body: "0123", parts: 2},
		"short ranges come": {describe: func(part int, h http.Header, r *http.Request) {
			if etag(part, h, r); part == 1 {
				r.Header.Set("Range", "bytes=4-9")
			}
		}, cuts: []int{4, 99}, body: file, whole: true, parts: 3},
		"it is stored encoded": {describe: func(part int, h http.Header, r *http.Request) {
			etag(part, h, r)
			h.Set("Content-Encoding", "br")
		}, cuts: []int{20}, body: file, whole: true, parts: 2},
		"the rest is encoded": {describe: func(part int, h http.Header, r *http.Request) {
			if etag(part, h, r); part > 0 {
				h.Set("Content-Encoding", "br")
			}
		}, cuts: []int{4}, body: "0123", parts: 2},
	} {
		virtual(t, name, func(t *testing.T) {
			parts := 0
			_, transport := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
				var modified time.Time
				if c.age > 0 {
					modified = time.Now().Add(time.Second / 2).Add(-c.age)
				}
				if c.describe != nil {
					c.describe(parts, w.Header(), r)
				}
				parts++
				http.ServeContent(&cutWriter{w, c.cuts[min(parts, len(c.cuts))-1]}, r, "f.txt", modified, strings.NewReader(file))
			})
			client := newClient(t, transport, retryclient.Config{Resume: true, Breakers: newBreakers(t, breaker.Config{})})
			req := request(t.Context(), "GET", plainAPI, nil)
			if c.asked != "" {
				req.Header.Set("Range", c.asked)
			}
			a := do(client, req)
			want(t, "body", a.body, c.body)
			want(t, fmt.Sprint("whole, with ", a.err), a.err == nil, c.whole)
			want(t, "parts", parts, c.parts)
		})
	}
}

// tagged gives a step's answer an ETag, and whatever change makes.
func tagged(answer step, change func(*http.Response)) step {
	return func(req *http.Request) (*http.Response, error) {
		resp, err := answer(req)
		resp.Header.Set("Etag", `"1"`)
		change(resp)
		return resp, err
	}
}

func TestADecodedBodyIsNotResumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(tagged(drip(errReset, 0), func(resp *http.Response) { resp.Uncompressed = true }))
		want(t, "broken", errors.Is(get(t.Context(), newClient(t, s, retryclient.Config{Resume: true})).err, errReset), true)
		want(t, "attempts", s.count(), 1)
	})
}

func TestPartsThatAreEachEncodedAsTheyAreSentAreNotJoined(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		encoded := func(resp *http.Response) {
			resp.Header.Set("Content-Encoding", "gzip")
			resp.ContentLength = -1
		}
		s := play(tagged(drip(errReset, 0), encoded), tagged(reply(206, "Content-Range: bytes 1-15/16"), encoded))
		a := get(t.Context(), newClient(t, s, retryclient.Config{Resume: true}), "Accept-Encoding: gzip")
		want(t, "body", a.body, "x")
		want(t, "broken", errors.Is(a.err, errReset), true)
	})
}

func TestAStalledDownloadIsResumedAtItsOwnTarget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defer outlast()
		s := play(reply(401), tagged(drip(nil, 0, time.Hour), func(*http.Response) {}), fail(errRefused), reply(206, `Etag: "1"`, "Content-Range: bytes 1-15/16"))
		client := newClient(t, s, retryclient.Config{Resume: true, BodyIdleTimeout: time.Second, MaxConcurrent: 1, Targets: pair()})
		a := get(t.Context(), client, "Authorization: mine")
		want(t, "body", fmt.Sprint(a.body, a.err), "xPartial Content<nil>")
		wantAll(t, "hosts", s.hosts(), "api.test", "spare.test", "spare.test", "spare.test")
		wantAll(t, "credentials", s.field("Authorization"), "mine", "", "", "")
		wantAll(t, "ranges", s.field("Range"), "", "", "bytes=1-", "bytes=1-")
		wantAll(t, "conditions", s.field("If-Range"), "", "", `"1"`, `"1"`)
	})
}

func TestClosingADownloadEndsItsResumption(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(tagged(drip(errReset, 0), func(*http.Response) {}), hang)
		resp, _ := newClient(t, s, retryclient.Config{Resume: true}).Do(request(t.Context(), "GET", api, nil))
		time.AfterFunc(time.Second, func() { resp.Body.Close() })
		_, err := io.ReadAll(resp.Body)
		want(t, "failed", err != nil, true)
		want(t, "took", time.Since(s.start), time.Second)
	})
}

func TestASeekableBodyIsRepeatedAtAnySizeFromWhereItStood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := struct{ *bytes.Reader }{bytes.NewReader([]byte("skip" + strings.Repeat("x", 3<<20)))}
		_, _ = file.Seek(4, io.SeekStart)
		s := play(reply(503), reply(200))
		want(t, "status", do(newClient(t, s, retryclient.Config{}), request(t.Context(), "PUT", api, file)).status, 200)
		wantAll(t, "lengths", each(s, func(a arrival) int { return len(a.body) }), 3<<20, 3<<20)
	})
}
