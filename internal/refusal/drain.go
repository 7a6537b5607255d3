package refusal

import (
	"errors"
	"io"
	"net/http"
	"time"
)

// A socket that is closed with bytes unread is reset, and a client that sends its
// whole body before it reads then loses the answer. So a refusal reads on, up to
// these bounds. The docs of middleware.ErrorWriter state them.
const (
	drainBytes   = 8 << 20
	drainTime    = 5 * time.Second
	drainSilence = time.Second

	// serverDrains is how much net/http reads by itself, on a connection that it keeps.
	serverDrains = 256 << 10
)

// mayBeSending reports whether r has a body that is worth a drain. HTTP/2 ends
// one stream without harm to the answer.
func mayBeSending(r *http.Request) bool {
	if r.ContentLength == 0 || r.ContentLength > drainBytes || r.ProtoMajor != 1 || r.Body == nil {
		return false
	}
	return r.ContentLength < 0 || r.ContentLength >= serverDrains || r.Close
}

// drain sends the answer that has been written, and then discards r's body. In
// that order, a client that waits for "100 Continue" is never asked for its body.
func drain(w http.ResponseWriter, r *http.Request) {
	if !mayBeSending(r) {
		return
	}
	// Behind a writer that hides these controls, the server's ReadTimeout bounds a silence.
	control := http.NewResponseController(w)
	end := time.Now().Add(drainTime)
	wait := func() { _ = control.SetReadDeadline(time.Now().Add(min(drainSilence, time.Until(end)))) }
	wait()
	_ = control.Flush()

	body, buffer := io.LimitedReader{R: r.Body, N: drainBytes + 1}, make([]byte, 16<<10)
	for body.N > 0 && time.Now().Before(end) {
		wait()
		if _, err := body.Read(buffer); err != nil {
			if errors.Is(err, io.EOF) || errors.Is(err, http.ErrBodyReadAfterClose) {
				_ = control.SetReadDeadline(time.Time{}) // the connection may serve again
			}
			return
		}
	}
}
