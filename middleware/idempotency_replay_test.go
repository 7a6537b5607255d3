package middleware_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"reflect"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	chimw "github.com/go-chi/chi/v5/middleware"

	"github.com/weir/weir/middleware"
)

func idemFlush(w http.ResponseWriter) { w.(http.Flusher).Flush() }

// Each handler is also served with no key, where net/http alone says what is right.
func TestFirstResponseAndReplayAreWhatTheHandlerWouldSendAlone(t *testing.T) {
	handlers := map[string]func(http.ResponseWriter, http.Header){
		"nothing": func(http.ResponseWriter, http.Header) {},
		"204": func(w http.ResponseWriter, h http.Header) {
			h.Set("A", "1")
			w.WriteHeader(http.StatusNoContent)
			fmt.Fprint(w, "x")
		},
		"empty 201": func(w http.ResponseWriter, _ http.Header) {
			w.WriteHeader(http.StatusCreated)
			w.WriteHeader(http.StatusGone)
		},
		"lines and commas": func(w http.ResponseWriter, h http.Header) {
			h["Link"] = []string{"<a>, <b>", "<c>", "<c>", ""}
			h.Set("Expires", "Wed, 21 Oct 2026 07:28:00 GMT")
			h["lower-case"] = []string{"é"}
			fmt.Fprint(w, "\x00\xff\r\n")
		},
		"sniffed":             func(w http.ResponseWriter, _ http.Header) { fmt.Fprint(w, "<ht"); fmt.Fprint(w, "ml> ") },
		"sniffed at a flush":  func(w http.ResponseWriter, _ http.Header) { fmt.Fprint(w, "<ht"); idemFlush(w); fmt.Fprint(w, "ml> ") },
		"flushed before text": func(w http.ResponseWriter, _ http.Header) { idemFlush(w); fmt.Fprint(w, "<html> ") },
		"sniffing turned off": func(w http.ResponseWriter, h http.Header) { h["Content-Type"] = nil; fmt.Fprint(w, "<html> ") },
		"header set too late": func(w http.ResponseWriter, h http.Header) {
			h.Set("A", "early")
			fmt.Fprint(w, "x")
			h.Set("A", "late")
			h.Set("Content-Type", "text/late")
		},
		"declared trailers": func(w http.ResponseWriter, h http.Header) {
			h.Set("Trailer", "checksum, Never")
			fmt.Fprint(w, "x")
			h["Checksum"] = []string{"a, b", "c"}
		},
		"prefixed trailer": func(w http.ResponseWriter, h http.Header) {
			fmt.Fprint(w, "x")
			idemFlush(w)
			h.Set(http.TrailerPrefix+"Checksum", "abc")
		},
		"declared length, flushed": func(w http.ResponseWriter, h http.Header) {
			h.Set("Content-Length", "4")
			for range 2 {
				fmt.Fprint(w, "ab")
				idemFlush(w)
			}
		},
		"copied": func(w http.ResponseWriter, _ http.Header) {
			_, _ = io.Copy(w, io.LimitReader(strings.NewReader(strings.Repeat("abc", 30_000)), 1<<20))
		},
	}
	seen := func(r idemReply) any {
		for _, name := range []string{"Date", "Content-Length", "Idempotent-Replayed"} {
			r.Header.Del(name)
		}
		return []any{r.StatusCode, r.Header, r.Trailer, r.err, r.body}
	}
	overEveryWire(t, func(b *idemBed) {
		a := b.serve(idemSetup{}, func(w http.ResponseWriter, r *http.Request) { handlers[r.Header.Get("Case")](w, w.Header()) })
		for name := range handlers {
			want := seen(a.post("Case: "+name, "Idempotency-Key:"))
			for _, replayed := range []string{"", "true"} {
				got := a.post("Case: "+name, "Idempotency-Key: "+strconv.Quote(name))
				if mark := got.Header.Get("Idempotent-Replayed"); mark != replayed || !reflect.DeepEqual(seen(got), want) {
					a.Errorf("%s, replayed %q:\n got %.90q\nwant %.90q", name, mark, seen(got), want)
				}
			}
		}
	})
}

func TestReplayHasTheNewRequestsOuterHeaders(t *testing.T) {
	outer := idemOuter(func(w http.ResponseWriter, r *http.Request) {
		h, id := w.Header(), r.Header.Get("Id")
		h["X-Request-Id"], h["Link"], h["Cache-Control"], h["X-Frame-Options"] = []string{id}, []string{id}, []string{id}, []string{id}
		if origin := r.Header.Get("Origin"); origin != "" {
			h.Set("Access-Control-Allow-Origin", origin)
			h.Add("Vary", "Origin")
		}
	})
	overEveryWire(t, func(b *idemBed) {
		a := b.serve(idemSetup{outer: outer}, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Add("Link", "next")
			w.Header().Add("Vary", "Accept")
			w.Header().Set("Cache-Control", "private")
			w.Header().Del("X-Frame-Options")
		})
		a.want(a.post("Id: 1"), "200", "X-Request-Id: 1", "Link: 1|next")
		a.want(a.post("Id: 2", "Origin: b"), "200 replayed", "X-Request-Id: 2", "Link: 2|next", "Vary: Origin|Accept",
			"Access-Control-Allow-Origin: b", "Cache-Control: private", "X-Frame-Options:")
		a.want(a.post("Idempotency-Key: k2", "Id: 3", "Origin: a"), "200")
		a.want(a.post("Idempotency-Key: k2", "Id: 4"), "200 replayed", "Access-Control-Allow-Origin:", "Vary: Accept")
	})
}

func TestHopByHopFieldsAndCookiesAreNotReplayed(t *testing.T) {
	handler := func(w http.ResponseWriter, _ *http.Request) {
		h := w.Header()
		h["Connection"], h["X-Hop"], h["Keep-Alive"], h["Proxy-Authenticate"] = []string{"x-hop"}, []string{"1"}, []string{"timeout=5"}, []string{"Basic"}
		h["Set-Cookie"], h["set-cookie"] = []string{"session=secret; Expires=Wed, 21 Oct 2026 07:28:00 GMT"}, []string{"b=secret"}
	}
	const cookies = "Set-Cookie: session=secret; Expires=Wed, 21 Oct 2026 07:28:00 GMT|b=secret"
	overEveryWire(t, func(b *idemBed) {
		a := b.serve(idemSetup{}, handler)
		a.want(a.post(), "200", cookies)
		a.want(a.post(), "200 replayed", "Set-Cookie:", "X-Hop:", "Keep-Alive:", "Proxy-Authenticate:")
		if record, err := a.runner.Lookup(a.Context(), "alice", "k"); err != nil || strings.Contains(record.Result, "secret") {
			a.Errorf("the record is %q, %v; want no cookie in it", record.Result, err)
		}
		a = b.serve(idemSetup{config: middleware.IdempotencyConfig{ReplayCookies: true}}, handler)
		a.want(a.post(), "200")
		a.want(a.post(), "200 replayed", cookies, "X-Hop:")
	})
}

func TestEncodedRecordIsSentOnlyToAClientThatAcceptsIt(t *testing.T) {
	var zipped bytes.Buffer
	z := gzip.NewWriter(&zipped)
	fmt.Fprint(z, "plain")
	z.Close()
	encoded := func(coding, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", coding)
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
			fmt.Fprint(w, body)
		}
	}
	overEveryWire(t, func(b *idemBed) {
		a := b.serve(idemSetup{}, encoded("gzip", zipped.String()))
		a.post("Accept-Encoding: gzip")
		for _, accept := range []string{"gzip", "br, GZIP;q=0.5", "*", "x-gzip"} {
			if got := a.post("Accept-Encoding: " + accept); got.body != zipped.String() || got.Header.Get("Content-Encoding") != "gzip" {
				a.Errorf("accepting %q gave %q", accept, got.body)
			}
		}
		for _, accept := range []string{"", " identity", " br", " gzip;q=0", " *, gzip; q=0.0", " *;q=0"} {
			a.want(a.post("Accept-Encoding:"+accept), "200 replayed plain", "Content-Encoding:", "Content-Type:")
		}
		for _, coding := range []string{"br", "gzip"} {
			a = b.serve(idemSetup{}, encoded(coding, "opaque"))
			a.want(a.post("Accept-Encoding: "+coding), "200 opaque")
			a.want(a.post(), "406 idempotency_encoding_not_accepted", "Idempotent-Original-Status: 200")
			a.want(a.post("Accept-Encoding: "+coding), "200 replayed opaque")
		}
		a = b.serve(idemSetup{outer: chimw.Compress(1)}, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/plain")
			fmt.Fprint(w, "plain")
			idemFlush(w)
		})
		if got := a.post("Accept-Encoding: gzip"); got.Header.Get("Content-Encoding") != "gzip" {
			a.Errorf("the outer wrapper did not compress: %v", got.Header)
		}
		a.want(a.post(), "200 replayed plain", "Content-Encoding:")
	})
}

func TestRecordIsSavedBeforeTheClientSeesTheEnd(t *testing.T) {
	large := strings.Repeat("x", 20_000)
	write := func(status int, body string, declare bool) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			if declare {
				w.Header().Set("Content-Length", strconv.Itoa(len(body)))
			}
			w.WriteHeader(status)
			fmt.Fprint(w, body)
			idemFlush(w)
		}
	}
	overEveryWire(t, func(b *idemBed) {
		for i, handler := range []http.HandlerFunc{
			idemAttempt, write(200, "x", false), write(200, "x", true), write(200, "", true), write(204, "", false),
			write(200, large[:9000], true), write(200, large, true),
		} {
			a := b.serve(idemSetup{config: middleware.IdempotencyConfig{MaxResponseBytes: 10_000}}, handler)
			var saved atomic.Bool
			a.faulty.Set(func(_ context.Context, apply func() error) error {
				time.Sleep(15 * time.Millisecond) // time for a response that is sent too soon to arrive
				defer saved.Store(true)
				return apply()
			}, "complete")
			if got := a.post(); got.err != nil || !saved.Load() {
				a.Errorf("handler %d: the client had %.20q, %v, with the record saved: %v", i, got, got.err, saved.Load())
			}
		}
	})
}

func TestFlushHintsAndResponseControllerWork(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		hinted, read := make(chan string, 1), make(chan struct{})
		a := b.serve(idemSetup{}, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			hint := <-hinted
			w.WriteHeader(http.StatusCreated)
			fmt.Fprint(w, "a")
			control, far := http.NewResponseController(w), time.Now().Add(time.Hour)
			err := errors.Join(control.SetReadDeadline(far), control.SetWriteDeadline(far), control.EnableFullDuplex(), control.Flush())
			<-read
			fmt.Fprint(w, hint, " ", err)
		})
		trace := &httptrace.ClientTrace{Got1xxResponse: func(status int, h textproto.MIMEHeader) error {
			hinted <- fmt.Sprint(status, h["Link"])
			return nil
		}}
		response, err := a.client.Do(a.request("POST /pay", "{}").WithContext(httptrace.WithClientTrace(a.Context(), trace)))
		if err != nil {
			a.Fatal(err)
		}
		defer response.Body.Close()
		if _, err := io.ReadFull(response.Body, make([]byte, 1)); err != nil {
			a.Error(err)
		}
		close(read)
		a.want(a.post(), "201 replayed a103 [</a.css>] <nil>")
	})
}

func TestHijackedResponseReachesItsClientAndNeverRunsAgain(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		a := b.serve(idemSetup{}, func(w http.ResponseWriter, _ *http.Request) {
			conn, buffered, err := http.NewResponseController(w).Hijack()
			if err != nil {
				fmt.Fprint(w, errors.Is(err, http.ErrNotSupported))
				return
			}
			defer conn.Close()
			fmt.Fprint(buffered, "HTTP/1.1 202 Accepted\r\nContent-Length: 3\r\n\r\nraw")
			_ = buffered.Flush()
		})
		if b.http2 {
			a.want(a.post(), "200 true")
			a.want(a.post(), "200 replayed true")
			return
		}
		a.want(a.post(), "202 raw")
		a.want(a.post(), "410 idempotency_response_not_kept", "Idempotent-Original-Status: 202", "X-Should-Retry: false")
		a.wantRuns(1)
	})
}

func TestTooLargeResponseReachesItsClientAndNeverRunsAgain(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		for _, c := range []struct{ limit, size, piece int }{
			{0, 1<<20 + 1, 1 << 21}, {1000, 1000, 300}, {1000, 1001, 1000}, {1000, 5000, 700}, {10, 20, 20},
		} {
			body := strings.Repeat("0123456", c.size/7+1)[:c.size]
			a := b.serve(idemSetup{config: middleware.IdempotencyConfig{MaxResponseBytes: int64(c.limit)}}, func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(http.StatusCreated)
				for i := 0; i < len(body); i += c.piece {
					fmt.Fprint(w, body[i:min(i+c.piece, len(body))])
				}
			})
			a.want(a.post(), "201 "+body, "Content-Type: text/plain; charset=utf-8")
			if c.size == c.limit {
				a.want(a.post(), "201 replayed "+body)
			} else if got := a.want(a.post(), "410 idempotency_response_not_kept", "Idempotent-Original-Status: 201"); !strings.Contains(got.body, "status 201") {
				a.Errorf("the refusal does not give the status: %s", got.body)
			}
			a.wantRuns(1)
		}
	})
}
