//go:build unix

package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

type fault int

const (
	dropRequest fault = iota
	dropResponse
	reset
	delay
	faultKinds
)

// A proxy forwards loopback connections, and gives each read a chance of a fault.
// After a drop the connection stays open and that direction stays silent, as when
// packets are lost, so only a timeout finds it.
type proxy struct {
	listener net.Listener
	target   func(connection uint64) string
	seed     uint64
	chance   float64 // of a drop; half as much of a reset, and five times of a delay
	counts   [faultKinds]atomic.Int64

	cancel context.CancelFunc
	wg     sync.WaitGroup
}

func startProxy(seed uint64, chance float64, target func(uint64) string) (*proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	p := &proxy{listener: listener, target: target, seed: seed, chance: chance, cancel: cancel}
	p.wg.Go(func() {
		for n := uint64(0); ; n++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.wg.Go(func() { p.serve(ctx, client.(*net.TCPConn), n) })
		}
	})
	return p, nil
}

func (p *proxy) addr() string { return p.listener.Addr().String() }

func (p *proxy) stop() {
	_ = p.listener.Close()
	p.cancel()
	p.wg.Wait()
}

func (p *proxy) serve(ctx context.Context, client *net.TCPConn, n uint64) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", p.target(n))
	if err != nil {
		return
	}
	defer server.Close()
	ctx, hangUp := context.WithCancel(ctx)
	p.wg.Go(func() { defer hangUp(); p.pump(client, server.(*net.TCPConn), dropRequest, 2*n) })
	p.wg.Go(func() { defer hangUp(); p.pump(server.(*net.TCPConn), client, dropResponse, 2*n+1) })
	<-ctx.Done()
}

func (p *proxy) pump(from, to *net.TCPConn, drop fault, stream uint64) {
	random, buf := rand.New(rand.NewPCG(p.seed, stream)), make([]byte, 16<<10)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		switch roll := random.Float64() / p.chance; {
		case roll < 1:
			p.counts[drop].Add(1)
			_, _ = io.Copy(io.Discard, from)
			return
		case roll < 1.5: // in mid-message
			p.counts[reset].Add(1)
			_, _ = to.Write(buf[:random.IntN(n+1)])
			_, _ = from.SetLinger(0), to.SetLinger(0)
			return
		case roll < 6.5: // at times for longer than the store's timeout
			p.counts[delay].Add(1)
			time.Sleep(time.Duration(min(random.ExpFloat64(), 8) * float64(storeTimeout/4)))
		}
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}

func (p *proxy) String() string {
	return fmt.Sprintf("%d requests and %d responses dropped, %d resets, %d delays",
		p.counts[dropRequest].Load(), p.counts[dropResponse].Load(), p.counts[reset].Load(), p.counts[delay].Load())
}
