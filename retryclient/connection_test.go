package retryclient_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/retry"
)

// A network joins net/http's client to its server through pipes, so both run in virtual time.
type network struct {
	accepted chan net.Conn
	closed   chan struct{}
	down     atomic.Bool

	mu    sync.Mutex
	conns []*lossyConn
}

// A lossyConn can go silent: what is written to it then goes nowhere.
type lossyConn struct {
	net.Conn
	silent atomic.Bool
}

func (c *lossyConn) Write(p []byte) (int, error) {
	if c.silent.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func serve(t *testing.T, http2 bool, handler http.HandlerFunc) (*network, *http.Transport) {
	n := &network{accepted: make(chan net.Conn), closed: make(chan struct{})}
	protocols := new(http.Protocols)
	protocols.SetHTTP1(!http2)
	protocols.SetUnencryptedHTTP2(http2)
	server := &http.Server{Handler: handler, Protocols: protocols}
	go func() { _ = server.Serve(n) }()
	transport := &http.Transport{DialContext: n.dial, Protocols: protocols}
	t.Cleanup(func() {
		server.Close()
		transport.CloseIdleConnections()
	})
	return n, transport
}

func (n *network) dial(context.Context, string, string) (net.Conn, error) {
	if n.down.Load() {
		return nil, errRefused
	}
	near, far := net.Pipe()
	conn := &lossyConn{Conn: near}
	n.mu.Lock()
	n.conns = append(n.conns, conn)
	n.mu.Unlock()
	n.accepted <- far
	return conn, nil
}

func (n *network) Accept() (net.Conn, error) {
	select {
	case conn := <-n.accepted:
		return conn, nil
	case <-n.closed:
		return nil, net.ErrClosed
	}
}

func (n *network) Addr() net.Addr { return &net.TCPAddr{} }
func (n *network) Close() error {
	close(n.closed)
	return nil
}

const plainAPI = "http://api.test/"

func TestTenRetriedCallsShareOneConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var served atomic.Int32
		n, transport := serve(t, false, func(w http.ResponseWriter, _ *http.Request) {
			if served.Add(1)%4 != 0 {
				http.Error(w, strings.Repeat("busy ", 10_000), http.StatusServiceUnavailable)
			}
		})
		client := newClient(t, transport, retryclient.Config{})
		for range 10 {
			want(t, "status", do(client, request(t.Context(), "PUT", plainAPI, strings.NewReader("x"))).status, 200)
		}
		want(t, "connections", len(n.conns), 1)
	})
}

func TestASilentHTTP2ConnectionIsLeft(t *testing.T) {
	for name, c := range map[string]struct {
		wrap func(*http.Transport) http.RoundTripper
		lost time.Duration
	}{
		"directly":        {func(inner *http.Transport) http.RoundTripper { return inner }, time.Minute},
		"through a layer": {func(inner *http.Transport) http.RoundTripper { return step(inner.RoundTrip) }, 3 * time.Minute},
	} {
		virtual(t, name, func(t *testing.T) {
			n, transport := serve(t, true, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Proto) })
			client := newClient(t, c.wrap(transport), retryclient.Config{Backoff: exact})
			want(t, "protocol", do(client, request(t.Context(), "GET", plainAPI, nil)).body, "HTTP/2.0")
			synctest.Wait()
			n.conns[0].silent.Store(true)
			start := time.Now()
			want(t, "status", do(client, request(t.Context(), "GET", plainAPI, nil)).status, 200)
			want(t, "time lost", time.Since(start).Truncate(time.Minute), c.lost)
		})
	}
}

func TestATimeoutDoesNotCutOtherStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, transport := serve(t, true, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/hang" {
				<-r.Context().Done()
				return
			}
			_ = http.NewResponseController(w).Flush()
			time.Sleep(time.Hour)
			fmt.Fprint(w, "whole")
		})
		client := newClient(t, transport, retryclient.Config{})
		go func() {
			time.Sleep(time.Second)
			do(client, request(t.Context(), "GET", plainAPI+"hang", nil))
		}()
		want(t, "the long download", do(client, request(t.Context(), "GET", plainAPI, nil)).body, "whole")
	})
}

func TestADialErrorAfterNetHTTPsOwnResendDoesNotProveThatNothingWasSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var n *network
		n, transport := serve(t, false, func(_ http.ResponseWriter, r *http.Request) {
			if _, _ = io.ReadAll(r.Body); r.Method == http.MethodPost {
				n.down.Store(true)
				panic(http.ErrAbortHandler)
			}
		})
		client := newClient(t, transport, retryclient.Config{MaxAttempts: 1})
		pay := func() *retryclient.Error {
			err := do(client, request(t.Context(), "POST", plainAPI, strings.NewReader("pay"), "Idempotency-Key: k")).err
			e, _ := errors.AsType[*retryclient.Error](err)
			if !errors.Is(err, errRefused) {
				t.Fatalf("got %v, want the dial's error", err)
			}
			return e
		}
		do(client, request(t.Context(), "GET", plainAPI, nil))
		want(t, "sent on the old connection", pay().MaybeProcessed, true)
		want(t, "never connected", pay().MaybeProcessed, false)
	})
}

func TestAPostThatTimesOutWhileConnectingIsRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, transport := serve(t, false, func(http.ResponseWriter, *http.Request) {})
		var dials atomic.Int32
		transport.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if dials.Add(1) == 1 {
				<-t.Context().Done()
				return nil, errRefused
			}
			return n.dial(ctx, network, addr)
		}
		want(t, "status", do(newClient(t, transport, retryclient.Config{}), request(t.Context(), "POST", plainAPI, strings.NewReader("pay"))).status, 200)
	})
}

func TestAnUpgradedConnectionStaysWritable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, transport := serve(t, false, func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			_, _ = io.CopyN(conn, conn, 4)
		})
		resp, err := newClient(t, transport, retryclient.Config{}).Do(request(t.Context(), "GET", plainAPI, nil, "Connection: Upgrade", "Upgrade: echo"))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		time.Sleep(time.Hour)
		fmt.Fprint(resp.Body.(io.Writer), "ping")
		echo, _ := io.ReadAll(resp.Body)
		want(t, "echo", string(echo), "ping")
	})
}

func TestALargeUploadAnsweredBeforeItIsReadIsRepeatedIntact(t *testing.T) {
	data := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	path := filepath.Join(t.TempDir(), "upload")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, http2 := range []bool{false, true} {
		for _, source := range []string{"GetBody", "buffer"} {
			t.Run(fmt.Sprint(source, " over HTTP/2 ", http2), func(t *testing.T) {
				var served atomic.Int32
				server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if served.Add(1) <= 2 {
						w.WriteHeader(http.StatusServiceUnavailable)
						return
					}
					sum := sha256.New()
					_, _ = io.Copy(sum, r.Body)
					fmt.Fprintf(w, "%x", sum.Sum(nil))
				}))
				server.EnableHTTP2 = http2
				server.StartTLS()
				defer server.Close()
				req := request(t.Context(), "PUT", server.URL, bytes.NewReader(data))
				if source == "buffer" {
					req.Body, _ = os.Open(path)
					req.GetBody = nil
				}
				client := newClient(t, server.Client().Transport, retryclient.Config{MaxBufferedBody: 4 << 20, Backoff: retry.Backoff{Base: ms}})
				a := do(client, req)
				want(t, fmt.Sprint("digest, with error ", a.err), a.body, fmt.Sprintf("%x", sha256.Sum256(data)))
			})
		}
	}
}

func TestCertificateErrorsAreNotRetried(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool(), MaxVersion: tls.VersionTLS12}
	server.StartTLS()
	defer server.Close()
	trusting := server.Client().Transport.(*http.Transport).Clone()
	trusting.TLSClientConfig.Certificates = server.TLS.Certificates
	for name, inner := range map[string]http.RoundTripper{"theirs": &http.Transport{}, "ours": trusting} {
		e, _ := errors.AsType[*retryclient.Error](do(newClient(t, inner, retryclient.Config{}), request(t.Context(), "GET", server.URL, nil)).err)
		if e == nil || e.Attempts != 1 {
			t.Errorf("%s: got %v, want one attempt", name, e)
		}
	}
}
