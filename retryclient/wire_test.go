package retryclient_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/retryclient"
)

// HTTP/2 frames, from RFC 9113.
const (
	headersFrame, resetFrame, settingsFrame, goAwayFrame = 1, 3, 4, 7

	noError, internalError, refusedStream, calmDown = 0, 2, 7, 11
)

func frame(kind, flags byte, stream uint32, payload ...byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0, 0, byte(len(payload)), kind, flags}, stream), payload...)
}

func reset(code byte) func(uint32) []byte {
	return func(stream uint32) []byte { return frame(resetFrame, 0, stream, 0, 0, 0, code) }
}

func goAway(last, code byte, debug string) func(uint32) []byte {
	return func(uint32) []byte {
		return frame(goAwayFrame, 0, 0, append([]byte{0, 0, 0, last, 0, 0, 0, code}, debug...)...)
	}
}

// rawHTTP2 answers the first stream with first and every later one with 429. It hangs up a
// second after a GOAWAY, and then takes new connections only if it comes back.
func rawHTTP2(t *testing.T, first func(stream uint32) []byte, comesBack bool) *http.Transport {
	var streams, dials atomic.Int32
	speak := func(conn net.Conn) {
		defer conn.Close()
		_, _ = io.CopyN(io.Discard, conn, 24) // the preface
		out := make(chan []byte, 16)
		defer close(out)
		go func() {
			for b := range out {
				if b[3] != settingsFrame {
					time.Sleep(ms) // until the request has been written
				}
				if _, _ = conn.Write(b); b[3] == goAwayFrame {
					time.AfterFunc(time.Second, func() { conn.Close() })
				}
			}
		}()
		out <- frame(settingsFrame, 0, 0)
		for head := make([]byte, 9); ; {
			if _, err := io.ReadFull(conn, head); err != nil {
				return
			}
			_, _ = io.CopyN(io.Discard, conn, int64(head[1])<<8|int64(head[2]))
			if stream := binary.BigEndian.Uint32(head[5:]); head[3] == headersFrame {
				if streams.Add(1) == 1 {
					out <- first(stream)
				} else {
					out <- frame(headersFrame, 5, stream, 0x08, 3, '4', '2', '9')
				}
			}
		}
	}
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	transport := &http.Transport{Protocols: protocols, DialContext: func(context.Context, string, string) (net.Conn, error) {
		if dials.Add(1) > 1 && !comesBack {
			return nil, errRefused
		}
		near, far := net.Pipe()
		go speak(far)
		return near, nil
	}}
	t.Cleanup(func() {
		time.Sleep(time.Minute)
		transport.CloseIdleConnections()
	})
	return transport
}

func TestAnHTTP2StreamThatWasExcludedWasNotProcessed(t *testing.T) {
	bodies := map[string]func() io.Reader{
		"no body":    func() io.Reader { return nil },
		"GetBody":    func() io.Reader { return strings.NewReader("pay") },
		"no GetBody": func() io.Reader { return &countedBody{Reader: strings.NewReader("pay")} },
	}
	for name, c := range map[string]struct {
		first func(uint32) []byte
		proof bool
	}{
		"REFUSED_STREAM":            {reset(refusedStream), true},
		"GOAWAY before it":          {goAway(0, noError, ""), true},
		"GOAWAY with an error":      {goAway(0, calmDown, ""), true},
		"another reset":             {reset(internalError), false},
		"GOAWAY after it":           {goAway(1, noError, ""), false},
		"GOAWAY with the same word": {goAway(1, refusedStream, "stream error: stream ID 1; REFUSED_STREAM"), false},
	} {
		for kind, body := range bodies {
			for _, comesBack := range []bool{true, false} {
				virtual(t, fmt.Sprint(name, "/", kind, "/", comesBack), func(t *testing.T) {
					a := do(newClient(t, rawHTTP2(t, c.first, comesBack), retryclient.Config{}), request(t.Context(), "POST", plainAPI, body()))
					want(t, fmt.Sprint("MaybeProcessed, with ", a.err), doubtful(a) != nil, !c.proof)
					want(t, "it was sent again", a.status == 429 || strings.Contains(fmt.Sprint(a.err), "after 4 attempts"), c.proof)
				})
			}
		}
	}
}

func TestNetHTTPsOwnResendAndThenA429MayHaveBeenProcessed(t *testing.T) {
	virtual(t, "HTTP/1", func(t *testing.T) {
		var posts atomic.Int32
		_, transport := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
			if _, _ = io.ReadAll(r.Body); r.Method == http.MethodPost && posts.Add(1) == 1 {
				panic(http.ErrAbortHandler)
			}
			w.WriteHeader(http.StatusTooManyRequests)
		})
		client := newClient(t, transport, retryclient.Config{MaxAttempts: 1})
		do(client, request(t.Context(), "GET", plainAPI, nil))
		a := do(client, request(t.Context(), "POST", plainAPI, strings.NewReader("pay"), "Idempotency-Key: k"))
		want(t, "MaybeProcessed", doubtful(a) != nil, true)
	})
}

func TestNetHTTPsOwnResendPinsAPaymentToItsTarget(t *testing.T) {
	for name, refusal := range map[string]int{"429": http.StatusTooManyRequests, "shed": http.StatusServiceUnavailable} {
		virtual(t, name, func(t *testing.T) {
			var posts, charges atomic.Int32
			_, transport := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
				switch _, _ = io.ReadAll(r.Body); {
				case r.Method != http.MethodPost:
				case r.Host == "spare.test":
					charges.Add(1)
				case posts.Add(1) == 1:
					charges.Add(1)
					panic(http.ErrAbortHandler)
				default:
					w.Header().Set(headers.NotProcessed, "true")
					w.WriteHeader(refusal)
				}
			})
			client := newClient(t, transport, retryclient.Config{AddIdempotencyKey: true, Targets: eitherOf("api.test", "spare.test")})
			do(client, request(t.Context(), "GET", plainAPI, nil))
			a := do(client, request(t.Context(), "POST", plainAPI, strings.NewReader("pay")))
			want(t, "charges", charges.Load(), 1)
			want(t, "MaybeProcessed", doubtful(a) != nil, true)
		})
	}
}

func TestFetchingATokenIsNotSendingTheRequest(t *testing.T) {
	for name, c := range map[string]struct {
		body        string
		token, main string // what each meets
		processed   bool
	}{
		"the API is down":         {"pay", "ok", "down", false},
		"the same, with no body":  {"", "ok", "down", false},
		"the token is refused":    {"pay", "500", "", false},
		"the token is lost":       {"pay", "lost", "", false},
		"the answer is lost":      {"pay", "ok", "lost", true},
		"lost, with no body":      {"", "ok", "lost", true},
		"lost, where none traces": {"pay", "ok", "untraced", true},
	} {
		for _, http2 := range []bool{false, true} {
			virtual(t, fmt.Sprint(name, "/", http2), func(t *testing.T) {
				handler := func(w http.ResponseWriter, r *http.Request) {
					switch _, _ = io.ReadAll(r.Body); r.URL.Path {
					case "/lost", "/untraced":
						panic(http.ErrAbortHandler)
					case "/500":
						w.WriteHeader(http.StatusInternalServerError)
					}
				}
				_, tokens := serve(t, http2, handler)
				n, main := serve(t, http2, handler)
				n.down.Store(c.main == "down")
				signer := step(func(req *http.Request) (*http.Response, error) {
					if a := do(&http.Client{Transport: tokens}, request(req.Context(), "POST", plainAPI+c.token, strings.NewReader("grant"))); a.status != 200 {
						req.Body.Close()
						return nil, fmt.Errorf("no token: %d, %w", a.status, a.err)
					}
					if c.main == "untraced" {
						req = req.WithContext(t.Context())
					}
					return main.RoundTrip(req)
				})
				a := do(newClient(t, signer, retryclient.Config{}), request(t.Context(), "POST", plainAPI+c.main, strings.NewReader(c.body)))
				want(t, "MaybeProcessed", doubtful(a) != nil, c.processed)
				want(t, fmt.Sprint("retried, with ", a.err), strings.Contains(fmt.Sprint(a.err), "after 4 attempts"), !c.processed)
			})
		}
	}
}
