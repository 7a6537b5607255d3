package recorder

import (
	"bufio"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
)

// Hijack implements http.Hijacker.
func (rec *Recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if !rec.work.Expose() {
		return nil, nil, ErrNotWhole
	}
	if rec.status != 0 { // net/http sends what was written before it lets go
		rec.stream()
		writeBody(rec.w, rec.tail)
		rec.tail = ""
	}
	conn, buffered, err := http.NewResponseController(rec.w).Hijack()
	if err != nil {
		return nil, nil, err
	}
	rec.state, rec.conn = hijacked, &hijackedConn{Conn: conn}
	rec.work.IfCutShort(bare(kindHijacked, rec.status))
	if buffered.Writer.Buffered() == 0 {
		buffered.Writer.Reset(rec.conn)
	}
	return rec.conn, buffered, nil
}

// A hijackedConn notes the status line that the handler writes, so that
// duplicates can be told the status.
type hijackedConn struct {
	net.Conn

	mu    sync.Mutex
	start []byte // the first bytes written
}

func (c *hijackedConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	c.start = append(c.start, p[:min(len(p), len("HTTP/1.1 200")-len(c.start))]...)
	c.mu.Unlock()
	return c.Conn.Write(p)
}

// NetConn returns the connection underneath, as tls.Conn's method does.
func (c *hijackedConn) NetConn() net.Conn { return c.Conn }

// status returns zero if what was written is no status line.
func (c *hijackedConn) status() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	version, code, _ := strings.Cut(string(c.start), " ")
	if status, err := strconv.Atoi(code); err == nil && status >= 100 && strings.HasPrefix(version, "HTTP/1.") {
		return status
	}
	return 0
}
