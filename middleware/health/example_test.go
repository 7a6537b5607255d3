package health_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware/health"
)

func Example() {
	cacheIsLoaded := func(context.Context) error { return nil }
	closeStore := func(context.Context) error { fmt.Println("store closed"); return nil }
	runner, err := idempotency.New(idempotency.Config{})
	if err != nil {
		log.Fatal(err)
	}
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}

	checker, err := health.New(health.Config{
		Checks:  map[string]health.Check{"cache": cacheIsLoaded},
		Timeout: 5 * time.Second,
	})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", checker.Live)
	mux.HandleFunc("GET /readyz", checker.Ready)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	go func() {
		defer stop() // in place of a signal
		if resp, err := http.Get("http://" + ln.Addr().String() + "/readyz"); err == nil {
			_, _ = io.Copy(os.Stdout, resp.Body)
			resp.Body.Close()
		}
	}()
	srv := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	if err := checker.Serve(ctx, srv, ln, runner.Shutdown, closeStore); err != nil {
		log.Print(err)
	}
	// Output:
	// {"status":"ok","checks":{"cache":"ok"}}
	// store closed
}
