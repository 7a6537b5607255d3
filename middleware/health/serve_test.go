package health_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/middleware/health"
)

func listen(t *testing.T) net.Listener {
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return ln
}

// serve runs Serve until stop is called, and sends its result to done.
func serve(t *testing.T, c *health.Checker, srv *http.Server, ln net.Listener, cleanups ...func(context.Context) error) (stop func(), done chan error) {
	ctx, stop := context.WithCancel(t.Context())
	done = make(chan error, 1)
	go func() { done <- c.Serve(ctx, srv, ln, cleanups...) }()
	return stop, done
}

func TestServeShutsDownInOrder(t *testing.T) {
	c, ln := newChecker(t, health.Config{DrainDelay: time.Second}), listen(t)
	steps, entered, release := make(chan string, 3), make(chan struct{}), make(chan struct{})
	mux := http.NewServeMux()
	mux.HandleFunc("/readyz", c.Ready)
	mux.HandleFunc("/slow", func(_ http.ResponseWriter, r *http.Request) {
		close(entered)
		<-release
		if r.Context().Err() == nil {
			steps <- "request"
		}
	})
	failure := errors.New("a record was not saved")
	step := func(name string, err error) func(context.Context) error {
		return func(ctx context.Context) error {
			if ctx.Err() == nil {
				steps <- name
			}
			return err
		}
	}
	stop, done := serve(t, c, &http.Server{Handler: mux}, ln, step("records", failure), step("store", nil))
	url, client := "http://"+ln.Addr().String(), &http.Client{Transport: &http.Transport{}}
	slow := make(chan error, 1)
	go func() { _, err := client.Get(url + "/slow"); slow <- err }()
	<-entered

	stop()
	toldToClose := false
	for { // until the listener closes
		resp, err := client.Get(url + "/readyz")
		if err != nil {
			break
		}
		resp.Body.Close()
		toldToClose = toldToClose || resp.StatusCode == http.StatusServiceUnavailable && resp.Close
		time.Sleep(10 * time.Millisecond)
	}
	if !toldToClose {
		t.Error("got no 503 with Connection: close during the drain delay")
	}
	close(release)
	if err := <-slow; err != nil {
		t.Errorf("the request in flight failed: %v", err)
	}
	if err := <-done; !errors.Is(err, failure) {
		t.Errorf("Serve returned %v, want the cleanup's error", err)
	}
	close(steps)
	var got []string
	for s := range steps {
		got = append(got, s)
	}
	if want := []string{"request", "records", "store"}; !slices.Equal(got, want) {
		t.Errorf("got steps %v, want %v", got, want)
	}
}

func TestServeFailsNoAcceptedRequest(t *testing.T) {
	certs := httptest.NewUnstartedServer(nil)
	certs.EnableHTTP2 = true
	certs.StartTLS()
	certs.Close()
	for name, tc := range map[string]struct {
		scheme    string
		tls       *tls.Config
		transport http.RoundTripper
	}{
		"keep-alive":      {"http", nil, &http.Transport{MaxIdleConnsPerHost: 8}},
		"new connections": {"http", nil, &http.Transport{DisableKeepAlives: true}},
		"HTTP/2":          {"https", certs.TLS, certs.Client().Transport},
	} {
		t.Run(name, func(t *testing.T) {
			var handled, answered atomic.Int64
			ln, busy := listen(t), make(chan struct{})
			stop, done := serve(t, newChecker(t, health.Config{}), &http.Server{TLSConfig: tc.tls, Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				if handled.Add(1) == 100 {
					close(busy)
				}
			})}, ln)
			var wg sync.WaitGroup
			for range 8 {
				wg.Go(func() {
					for {
						resp, err := (&http.Client{Transport: tc.transport}).Post(tc.scheme+"://"+ln.Addr().String(), "text/plain", strings.NewReader("x"))
						if err != nil {
							if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "dial" {
								t.Errorf("a request failed after it had a connection: %v", err)
							}
							return
						}
						resp.Body.Close()
						answered.Add(1)
					}
				})
			}
			<-busy
			stop()
			wg.Wait()
			if err := <-done; err != nil || handled.Load() != answered.Load() {
				t.Errorf("Serve returned %v with %d handled and %d answered, want nil and equal counts", err, handled.Load(), answered.Load())
			}
		})
	}
}

func TestServeCutsOffRequestsAfterShutdownTimeout(t *testing.T) {
	ln, entered, cleaned := listen(t), make(chan struct{}), false
	srv := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		close(entered)
		<-r.Context().Done()
	})}
	stop, done := serve(t, newChecker(t, health.Config{ShutdownTimeout: 50 * time.Millisecond}), srv, ln,
		func(ctx context.Context) error { cleaned = ctx.Err() == nil; return nil })
	go func() { <-entered; stop() }()
	if _, err := http.Get("http://" + ln.Addr().String()); !errors.Is(err, io.EOF) {
		t.Errorf("the stuck request got %v, want EOF", err)
	}
	if err := <-done; !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "ShutdownTimeout") || !cleaned {
		t.Errorf("Serve returned %v (cleaned: %v), want an error that names ShutdownTimeout, after the cleanup", err, cleaned)
	}
}

func TestServeCleansUpWhenTheServerFails(t *testing.T) {
	ln, cleaned := listen(t), false
	_ = ln.Close()
	_, done := serve(t, newChecker(t, health.Config{}), &http.Server{}, ln, func(context.Context) error { cleaned = true; return nil })
	if err := <-done; !errors.Is(err, net.ErrClosed) || !cleaned {
		t.Errorf("Serve returned %v (cleaned: %v), want the listener's error, after the cleanup", err, cleaned)
	}
}
