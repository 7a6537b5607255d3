package retryclient_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/weir/weir/retryclient"
)

// A countedBody hides its reader's type from http.NewRequest, and counts its closes.
type countedBody struct {
	io.Reader
	closes atomic.Int32
}

func (b *countedBody) Close() error {
	b.closes.Add(1)
	return nil
}

// A trickle gives one byte after each pause.
type trickle struct {
	left  int
	pause time.Duration
}

func (r *trickle) Read(p []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	time.Sleep(r.pause)
	r.left--
	p[0] = 'x'
	return 1, nil
}

func TestABodyIsRepeatedWholeOrNotAtAll(t *testing.T) {
	for name, c := range map[string]struct {
		text     string
		length   int64
		attempts int
	}{
		"known length":          {"0123456789", 10, 2},
		"unknown length":        {"0123456789", 0, 2},
		"known to be too large": {"0123456789A", 11, 1},
		"turns out too large":   {"0123456789A", 0, 1},
		"streaming":             {"01234", -1, 2},
		"streaming, too large":  {"0123456789A", -1, 1},
	} {
		virtual(t, name, func(t *testing.T) {
			s, body := play(reply(503), reply(200)), &countedBody{Reader: iotest.OneByteReader(strings.NewReader(c.text))}
			req := request(t.Context(), "PUT", api, body)
			req.ContentLength = c.length
			a := do(newClient(t, s, retryclient.Config{MaxBufferedBody: 10}), req)
			wantAll(t, "bodies", s.bodies(), []string{c.text, c.text}[:c.attempts]...)
			want(t, "answer", a.body, []string{"Service Unavailable", "OK"}[c.attempts-1])
			want(t, "closes", body.closes.Load(), 1)
		})
	}
}

func TestGetBodyRepeatsABodyOfAnySize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(reply(503), reply(200))
		client := newClient(t, s, retryclient.Config{MaxBufferedBody: -1})
		do(client, request(t.Context(), "PUT", api, strings.NewReader("whole")))
		wantAll(t, "bodies", s.bodies(), "whole", "whole")
	})
}

func TestAFailedGetBodyLeavesTheLastResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(reply(503), reply(200))
		req := request(t.Context(), "PUT", api, strings.NewReader("whole"))
		req.GetBody = func() (io.ReadCloser, error) { return nil, io.ErrClosedPipe }
		want(t, "answer", do(newClient(t, s, retryclient.Config{}), req).body, "Service Unavailable")
		want(t, "attempts", s.count(), 1)
	})
}

func TestAHalfReadBodyIsRepeatedFromItsStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var first io.Reader
		s := play(reply(200))
		inner := step(func(req *http.Request) (*http.Response, error) {
			if first != nil {
				if n, err := first.Read(make([]byte, 3)); n > 0 || err == nil || errors.Is(err, io.EOF) {
					t.Errorf("the first attempt read %d more bytes, error %v", n, err)
				}
				return s.RoundTrip(req)
			}
			first = req.Body
			_, _ = first.Read(make([]byte, 3))
			return reply(503)(req)
		})
		do(newClient(t, inner, retryclient.Config{}), request(t.Context(), "PUT", api, &countedBody{Reader: strings.NewReader("0123456789")}))
		wantAll(t, "bodies", s.bodies(), "0123456789")
	})
}

func TestAStreamIsSentWithoutDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		go func() { _, _ = io.WriteString(w, "first") }() // and never ends
		inner := step(func(req *http.Request) (*http.Response, error) {
			defer req.Body.Close()
			got := make([]byte, 5)
			_, err := io.ReadFull(req.Body, got)
			want(t, "first bytes", string(got), "first")
			want(t, "error", err, nil)
			return reply(200)(req)
		})
		start := time.Now()
		want(t, "status", do(newClient(t, inner, retryclient.Config{}), request(t.Context(), "PUT", api, r)).status, 200)
		want(t, "took", time.Since(start), 0)
	})
}

func TestAStreamThatIsStillBeingReadIsNotRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		attempts := 0
		inner := step(func(req *http.Request) (*http.Response, error) {
			attempts++
			go func() { _, _ = io.Copy(io.Discard, req.Body) }()
			synctest.Wait()
			return reply(503)(req)
		})
		want(t, "answer", do(newClient(t, inner, retryclient.Config{}), request(t.Context(), "PUT", api, r)).body, "Service Unavailable")
		want(t, "attempts", attempts, 1)
		_, err := w.Write([]byte("x"))
		want(t, "the writer's error", err, io.ErrClosedPipe)
	})
}

func TestABodyThatFailsIsNotRetriedOrHeldAgainstTheTarget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := errors.New("disk")
		var verdict retryclient.Verdict
		client := newClient(t, play(reply(200)), retryclient.Config{Classify: func(o retryclient.Attempt) retryclient.Verdict {
			verdict = retryclient.Classify(o)
			return verdict
		}})
		err := do(client, request(t.Context(), "PUT", api, iotest.ErrReader(disk))).err
		if !errors.Is(err, disk) || verdict.Action != retryclient.Done || verdict.Failure {
			t.Errorf("error %v, verdict %+v", err, verdict)
		}
	})
}

func TestTheBodyIsClosedWhenNothingIsSent(t *testing.T) {
	client := newClient(t, play(reply(200)), retryclient.Config{Targets: []retryclient.Target{
		{Name: "broken", Rewrite: func(_, _ *http.Request) error { return io.EOF }},
	}})
	for _, target := range []string{"unknown", "broken"} {
		for _, getBody := range []func() (io.ReadCloser, error){nil, func() (io.ReadCloser, error) { return http.NoBody, nil }} {
			body := &countedBody{Reader: strings.NewReader("x")}
			req := request(retryclient.WithOptions(t.Context(), retryclient.Options{Target: target}), "PUT", api, body)
			req.GetBody = getBody
			if _, err := client.Transport.RoundTrip(req); err == nil || !strings.Contains(err.Error(), target) {
				t.Errorf("got %v, want an error that names %q", err, target)
			}
			want(t, "closes", body.closes.Load(), 1)
		}
	}
}

func TestAnUploadIsCutOnlyWhenItStalls(t *testing.T) {
	cfg := retryclient.Config{AttemptTimeout: time.Second, MaxElapsed: 2 * time.Second, MaxAttempts: 1}
	slowServer := func(bytes int) step {
		return func(req *http.Request) (*http.Response, error) {
			defer req.Body.Close()
			for range bytes {
				time.Sleep(900 * ms)
				if _, err := req.Body.Read(make([]byte, 1)); err != nil {
					return reply(200)(req)
				}
			}
			return hang(req)
		}
	}
	synctest.Test(t, func(t *testing.T) {
		put := func(inner http.RoundTripper, body io.Reader) answer {
			return do(newClient(t, inner, cfg), request(t.Context(), "PUT", api, body))
		}
		want(t, "a slow link", put(slowServer(99), strings.NewReader("0123456789")).status, 200)
		want(t, "a slow source", put(play(reply(200)), &trickle{3, time.Minute}).status, 200)
		start := time.Now()
		want(t, "a stall times out", errors.Is(put(slowServer(5), strings.NewReader("0123456789")).err, retryclient.ErrAttemptTimeout), true)
		want(t, "after", time.Since(start), 5500*ms)
	})
}

func TestABodyThatIsStillBeingReadIsNotCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(&trickle{3, time.Hour})}, nil
		})
		resp, err := newClient(t, s, retryclient.Config{MaxElapsed: time.Second}).Get(api)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.ReadFull(resp.Body, make([]byte, 3))
		want(t, "the attempt's context while reading", s.seen[0].Context().Err(), nil)
		resp.Body.Close()
		want(t, "it has ended after Close", s.seen[0].Context().Err() != nil, true)
		want(t, "the response's context", resp.Request.Context().Err(), nil)
	})
}

func TestDrainingIsBoundedInSizeAndTime(t *testing.T) {
	with := func(body io.ReadCloser) step {
		return func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: body}, nil
		}
	}
	virtual(t, "size", func(t *testing.T) {
		large := strings.NewReader(strings.Repeat("x", 1<<20))
		body := &countedBody{Reader: large}
		want(t, "status", get(t.Context(), newClient(t, play(with(body), reply(200)), retryclient.Config{})).status, 200)
		want(t, "bytes read", 1<<20-large.Len(), 256<<10+1)
		want(t, "closes", body.closes.Load(), 1)
	})
	virtual(t, "time", func(t *testing.T) {
		silent, _ := io.Pipe()
		s := play(with(silent), reply(200))
		get(t.Context(), newClient(t, s, retryclient.Config{Backoff: exact}))
		wantAll(t, "attempts", s.times(), 0, 500*ms)
	})
	virtual(t, "the last response is not drained", func(t *testing.T) {
		s := play(reply(503), with(io.NopCloser(strings.NewReader(strings.Repeat("x", 1<<20)))))
		want(t, "length", len(get(t.Context(), newClient(t, s, retryclient.Config{MaxAttempts: 2})).body), 1<<20)
	})
}
