package main

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"
)

// patience is how long a client waits for its answer.
const patience = time.Second

// A server is a child process, and a client of it.
type server struct {
	url    string
	client *http.Client
	stop   func()
}

func startServer(mode string) (*server, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, "-serve", mode)
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	addr, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		return nil, fmt.Errorf("the server did not start: %w", cmd.Wait())
	}
	return &server{
		url:    "http://" + strings.TrimSpace(addr),
		client: &http.Client{Timeout: patience, Transport: &http.Transport{MaxIdleConnsPerHost: 4096}},
		stop:   func() { _ = in.Close(); _ = cmd.Wait() },
	}, nil
}

func (s *server) get(path string) (ok bool) {
	resp, err := s.client.Get(s.url + path)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK
}

// A result is what became of the requests of one run.
type result struct {
	length                     time.Duration
	sent, highSent, highServed int
	served                     []time.Duration // latencies
}

func (r *result) perSecond() float64 { return float64(len(r.served)) / r.length.Seconds() }

func (r *result) p99() time.Duration {
	if len(r.served) == 0 {
		return patience
	}
	slices.Sort(r.served)
	return r.served[len(r.served)*99/100]
}

// repeat has each caller send its next request when the last is answered.
func (s *server) repeat(path string, callers int, length time.Duration) *result {
	r, start := &result{}, time.Now()
	var mu sync.Mutex
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for begin := time.Now(); begin.Sub(start) < length && s.get(path); begin = time.Now() {
				mu.Lock()
				r.served = append(r.served, time.Since(begin))
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	r.length = time.Since(start)
	return r
}

// offer sends Poisson arrivals whatever the answers, and counts those after settle.
// A latency runs from when its request was due, so a slow generator hides nothing.
func (s *server) offer(perSecond float64, settle, length time.Duration, pick func() string) *result {
	r, start := &result{length: length}, time.Now()
	var mu sync.Mutex
	var wg sync.WaitGroup
	for at := time.Duration(0); at < settle+length; at += time.Duration(rand.ExpFloat64() / perSecond * float64(time.Second)) {
		time.Sleep(time.Until(start.Add(at)))
		wg.Go(func() {
			path := pick()
			ok, high := s.get(path), strings.HasSuffix(path, "?high")
			took := time.Since(start) - at
			if at < settle {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			if r.sent++; ok {
				r.served = append(r.served, took)
			}
			if high {
				if r.highSent++; ok {
					r.highServed++
				}
			}
		})
	}
	wg.Wait()
	return r
}

// either picks rare one time in ten.
func either(common, rare string) func() string {
	return func() string {
		if rand.N(10) == 0 {
			return rare
		}
		return common
	}
}
