package redistest

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A Proxy stands between a client and Redis, and loses replies or connections on demand.
type Proxy struct {
	// Addr is the address for the client.
	Addr string

	mu     sync.Mutex
	marker []byte // a request that holds it loses its reply; nil for none
	times  int
	target string

	silent   atomic.Bool
	accepted atomic.Int64 // connections so far
	dropped  atomic.Int64 // of those, counting from the first
}

// NewProxy forwards connections to target until the test ends.
func NewProxy(tb testing.TB, target string) *Proxy {
	tb.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = l.Close() })
	p := &Proxy{Addr: l.Addr().String(), target: target}
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go p.serve(conn, p.accepted.Add(1))
		}
	}()
	return p
}

// CutReplies lets Redis run the next n requests whose bytes hold marker, and
// closes the connection in place of each one's reply.
func (p *Proxy) CutReplies(marker string, n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.marker, p.times = []byte(marker), n
}

// Silence discards every reply while on. Requests still reach Redis.
func (p *Proxy) Silence(on bool) { p.silent.Store(on) }

// DropOpen discards all that is sent on the connections that are open now, and
// tells neither end, as a firewall that has forgotten them does.
func (p *Proxy) DropOpen() { p.dropped.Store(p.accepted.Load()) }

// Retarget sends new connections to another server, as a change of DNS does.
func (p *Proxy) Retarget(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

func (p *Proxy) marked(request []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.times == 0 || !bytes.Contains(request, p.marker) {
		return false
	}
	p.times--
	return true
}

func (p *Proxy) serve(client net.Conn, number int64) {
	defer client.Close()
	p.mu.Lock()
	target := p.target
	p.mu.Unlock()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	var cut atomic.Bool
	go func() {
		defer server.Close()
		pump(client, func(b []byte) bool {
			if number <= p.dropped.Load() {
				return true
			}
			if p.marked(b) {
				cut.Store(true)
			}
			_, err := server.Write(b)
			return err == nil
		})
	}()
	pump(server, func(b []byte) bool {
		if cut.Load() {
			return false
		}
		if p.silent.Load() {
			return true
		}
		_, err := client.Write(b)
		return err == nil
	})
}

// pump hands each read to next until either fails.
func pump(from net.Conn, next func([]byte) bool) {
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		if err != nil || !next(buf[:n]) {
			return
		}
	}
}
