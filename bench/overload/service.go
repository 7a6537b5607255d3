package main

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime"
	"time"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit/shed"
)

const workers = 8

// serve is the child process. It prints its address, and runs until its stdin closes.
func serve(shedding bool) error {
	runtime.GOMAXPROCS(1) // the other core is the load generator's
	pool := make(chan struct{}, workers)
	work := http.NewServeMux()
	for path, takes := range map[string]time.Duration{"/pool": 20 * time.Millisecond, "/fast": 2 * time.Millisecond, "/slow": 200 * time.Millisecond} {
		work.HandleFunc(path, func(_ http.ResponseWriter, r *http.Request) {
			select {
			case pool <- struct{}{}:
				time.Sleep(takes)
				<-pool
			case <-r.Context().Done():
			}
		})
	}
	rounds := roundsIn(5 * time.Millisecond)
	work.HandleFunc("/cpu", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, spin(rounds)) })

	mux := http.NewServeMux()
	mux.HandleFunc("/take-worker", func(http.ResponseWriter, *http.Request) { pool <- struct{}{} })
	mux.HandleFunc("/return-worker", func(http.ResponseWriter, *http.Request) { <-pool })
	var handler http.Handler = work
	if shedding {
		s, err := shed.New(shed.Config{Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			return err
		}
		handler = middleware.Shed(s, middleware.ShedConfig{Priority: func(r *http.Request) shed.Priority {
			if r.URL.RawQuery == "high" {
				return shed.PriorityHigh
			}
			return shed.PriorityNormal
		}})(work)
	}
	mux.Handle("/", handler)

	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(ln.Addr())
	go func() { _ = http.Serve(ln, mux) }()
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

func spin(rounds int) (x uint64) {
	for i := range rounds {
		x = (x ^ x>>7 ^ uint64(i)) * 0x9e3779b97f4a7c15
	}
	return x
}

func roundsIn(d time.Duration) int {
	const trial = 20_000_000
	start := time.Now()
	runtime.KeepAlive(spin(trial))
	return int(trial * d / time.Since(start))
}
