package health

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// A connection that has been still for this long is taken to have no
	// request on its way. Serve waits at most maxSettle for all to be so.
	stillFor  = 250 * time.Millisecond
	maxSettle = 2 * time.Second

	cleanupTimeout = 5 * time.Second
)

// Serve runs srv on ln until ctx ends, and then shuts down in this order:
//
//  1. Readiness fails, and each response asks its client to close the connection.
//  2. After Config.DrainDelay, the listener takes what the kernel has queued,
//     and closes. A connection that arrives between those two is reset, with
//     nothing run; a long enough DrainDelay avoids that.
//  3. Requests in flight finish, and so do those already on their way over an
//     open connection, which http.Server.Shutdown alone would drop. One that
//     has been idle for 250 ms is closed. Whatever is left after
//     Config.ShutdownTimeout is cut off, and reported as an error.
//  4. The cleanups run in the order given, even if one fails, each with 5 s on
//     its context. Pass idempotency.Runner.Shutdown first, and then a function
//     that closes the store.
//
// If the server fails by itself, Serve goes straight to step 3. It returns nil
// after a clean shutdown. It serves TLS if srv.TLSConfig is set, and wraps
// srv.Handler and srv.ConnState, so call it once for each server.
func (c *Checker) Serve(ctx context.Context, srv *http.Server, ln net.Listener, cleanups ...func(context.Context) error) error {
	conns := c.watch(srv)
	listener := &closingListener{Listener: ln}
	served := make(chan error, 1)
	go func() {
		if srv.TLSConfig != nil {
			served <- srv.ServeTLS(listener, "", "")
		} else {
			served <- srv.Serve(listener)
		}
	}()

	var err error
	select {
	case err = <-served:
		c.Drain()
		_ = listener.Close() // ServeTLS leaves it open if it cannot start
	case <-ctx.Done():
		c.Drain()
		time.Sleep(c.cfg.DrainDelay)
		listener.stop()
		if err = <-served; errors.Is(err, net.ErrClosed) {
			err = nil
		}
	}
	if errors.Is(err, http.ErrServerClosed) {
		err = nil
	}

	ctx = context.WithoutCancel(ctx)
	err = errors.Join(err, c.finishRequests(ctx, srv, conns))
	for _, cleanup := range cleanups {
		ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
		err = errors.Join(err, cleanup(ctx))
		cancel()
	}
	return err
}

func (c *Checker) finishRequests(ctx context.Context, srv *http.Server, conns *connections) error {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.ShutdownTimeout)
	defer cancel()
	conns.settle(min(maxSettle, c.cfg.ShutdownTimeout/2))
	if err := srv.Shutdown(ctx); err != nil {
		_ = srv.Close()
		return fmt.Errorf("health: requests still in flight after ShutdownTimeout (%v) were cut off: %w", c.cfg.ShutdownTimeout, err)
	}
	return nil
}

// connections counts a server's connections, and the changes of their states.
type connections struct{ open, changes atomic.Int64 }

// watch makes srv count its connections, and close them while c is draining.
func (c *Checker) watch(srv *http.Server) *connections {
	conns, handler, connState := new(connections), srv.Handler, srv.ConnState
	if handler == nil {
		handler = http.DefaultServeMux
	}
	srv.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c.draining.Load() && r.Header.Get("Upgrade") == "" {
			w.Header().Set("Connection", "close") // HTTP/2 turns it into GOAWAY
		}
		handler.ServeHTTP(w, r)
	})
	srv.ConnState = func(conn net.Conn, state http.ConnState) {
		conns.changes.Add(1)
		switch state {
		case http.StateNew:
			conns.open.Add(1)
		case http.StateClosed, http.StateHijacked:
			conns.open.Add(-1)
		}
		if connState != nil {
			connState(conn, state)
		}
	}
	return conns
}

// settle waits until the connections are all closed or all still, for at most limit.
func (c *connections) settle(limit time.Duration) {
	start := time.Now()
	changed, seen := start, c.changes.Load()
	for c.open.Load() > 0 && time.Since(changed) < stillFor && time.Since(start) < limit {
		time.Sleep(stillFor / 25)
		if changes := c.changes.Load(); changes != seen {
			changed, seen = time.Now(), changes
		}
	}
}
