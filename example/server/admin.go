package main

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/weir/weir/console"
)

// An admin is the console and its port. Nothing authenticates its visitors, so it
// has actions only where they must be on this machine.
type admin struct {
	console *console.Console
	ln      net.Listener // nil without -admin
	local   bool
}

func listenAdmin(addr string) (a admin, err error) {
	if addr != "" {
		if a.ln, err = net.Listen("tcp", addr); err != nil {
			return a, err
		}
		a.local = a.ln.Addr().(*net.TCPAddr).IP.IsLoopback()
	}
	a.console = console.New(console.Config{Actions: a.local})
	return a, nil
}

func (a admin) serve() (stop func()) {
	if a.ln == nil {
		return func() {}
	}
	fmt.Printf("See who is refused, and why:\n  http://%s/\n", a.ln.Addr())
	srv := &http.Server{Handler: a, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second}
	go func() { _ = srv.Serve(a.ln) }()
	return func() { _ = srv.Close() }
}

// ServeHTTP keeps out a website that has pointed its own name at loopback.
func (a admin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	host := (&url.URL{Host: r.Host}).Hostname()
	if _, err := netip.ParseAddr(host); a.local && err != nil && host != "localhost" {
		http.Error(w, "Open the console by its address, or as localhost.", http.StatusForbidden)
		return
	}
	a.console.ServeHTTP(w, r)
}
