// Server is a small payments API that uses all of Weir. Run it with
//
//	go run ./example/server
//
// and try the curl lines that it prints. Start reading at routes.go, which puts
// the wrappers in front of the handlers of payments.go.
package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := run(ctx, parseFlags()); err != nil {
		fmt.Fprintln(stderr{}, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options) error {
	if err := opts.validate(); err != nil {
		return err
	}
	if opts.check {
		return checkPolicy(opts)
	}
	admin, err := listenAdmin(opts.admin)
	if err != nil {
		return fmt.Errorf("-admin: %w", err)
	}
	app, err := newApp(ctx, opts, admin.console)
	if err != nil {
		return err
	}
	ln, err := net.Listen("tcp", opts.addr)
	if err != nil {
		return fmt.Errorf("-addr: %w", err)
	}
	fmt.Printf(greeting, "http://"+ln.Addr().String())
	defer admin.serve()()

	srv := &http.Server{
		Handler:           app.routes(),
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       10 * time.Second,
		WriteTimeout:      30 * time.Second, // above the deadline in routes.go
		IdleTimeout:       2 * time.Minute,
	}
	// After a signal, Serve finishes the requests in flight and then runs the cleanups.
	return app.health.Serve(ctx, srv, ln, app.cleanups...)
}

const greeting = `listening on %[1]s

Repeat this until the answer is 429:
  curl -i %[1]s/v1/ping
Send this twice, and the second answer is a replay:
  curl -i %[1]s/v1/payments -H 'Idempotency-Key: order-1' -d '{"amount": 500, "currency": "usd"}'
Count the payments, and see what happened:
  curl %[1]s/v1/payments
  curl -s %[1]s/metrics | grep '^weir_.*_total'
`
