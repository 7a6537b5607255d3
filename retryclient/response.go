package retryclient

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/schedule"
)

// The limits on reading a response that is being passed over. Past either, its
// connection is given up instead.
const (
	maxDrainBytes = 256 << 10
	maxDrainTime  = 500 * time.Millisecond
)

// A responseBody releases its attempt when it ends.
type responseBody struct {
	io.ReadCloser
	attempt *attempt
	closed  atomic.Bool
}

func (a *attempt) wrapResponse() {
	b := &responseBody{ReadCloser: a.resp.Body, attempt: a}
	a.resp.Body = b
	if w, ok := b.ReadCloser.(io.Writer); ok && a.resp.StatusCode == http.StatusSwitchingProtocols {
		a.resp.Body = upgradedBody{b, w}
	}
}

func (b *responseBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	switch a := b.attempt; {
	case err == nil:
	case err == io.EOF || b.closed.Load() || a.ended() != nil || errors.Is(a.stopTimer(), context.Canceled):
		a.release() // it is whole, or was given up on this side
	default:
		a.end(err)
	}
	return n, err
}

func (b *responseBody) Close() error {
	b.closed.Store(true)
	defer b.attempt.release()
	return b.ReadCloser.Close()
}

// A timedBody cuts its attempt when a Read waits too long. Time between two Reads is the
// caller's, and does not count.
type timedBody struct {
	io.ReadCloser
	attempt *attempt
	limit   time.Duration // on the next Read, or zero
	timer   *time.Timer
}

func (a *attempt) timeBody() {
	if limit := cmp.Or(a.target.firstByte, a.target.bodyIdle); limit > 0 && a.streams() {
		b := &timedBody{ReadCloser: a.resp.Body, attempt: a, limit: limit, timer: time.AfterFunc(schedule.Forever, func() { a.cut(ErrBodyTimeout) })}
		b.timer.Stop()
		a.resp.Body = b
	}
}

func (a *attempt) streams() bool {
	return a.resp.Body != http.NoBody && a.resp.StatusCode != http.StatusSwitchingProtocols
}

func (b *timedBody) Read(p []byte) (int, error) {
	if b.limit == 0 {
		return b.ReadCloser.Read(p)
	}
	b.timer.Reset(b.limit)
	n, err := b.ReadCloser.Read(p)
	if !b.timer.Stop() {
		return n, ErrBodyTimeout // also where being closed looks like the end
	}
	if n > 0 {
		b.limit = b.attempt.target.bodyIdle
	}
	return n, err
}

// awaitFirstByte holds a success until its body has begun, under FirstByteTimeout in
// place of the attempt's.
func (a *attempt) awaitFirstByte() error {
	if a.target.firstByte == 0 || a.verdict.Action != Done || a.resp.StatusCode/100 != 2 || !a.streams() || a.stopTimer() != nil {
		return nil
	}
	a.startTimer(a.rules.Within(schedule.Forever, a.elapsed()))
	_, err := peek(a.resp, 1)
	return err
}

// peek returns up to n bytes of resp's body, and leaves them to be read again.
func peek(resp *http.Response, n int) ([]byte, error) {
	ahead := bufio.NewReader(resp.Body)
	resp.Body = struct {
		io.Reader
		io.Closer
	}{ahead, resp.Body}
	start, err := ahead.Peek(n)
	if err == io.EOF {
		err = nil
	}
	return start, err
}

// An upgradedBody is the connection of a 101 response.
type upgradedBody struct {
	*responseBody
	io.Writer
}

// CloseWrite lets httputil.ReverseProxy pass on a half close.
func (b upgradedBody) CloseWrite() error {
	if half, ok := b.Writer.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return fmt.Errorf("CloseWrite: %w", http.ErrNotSupported)
}

// buffer reads the response into memory and ends the attempt. That frees its connection
// and slots, and leaves the response to be returned should no later attempt get one.
func (a *attempt) buffer() (whole bool) {
	if a.buffered {
		return true
	}
	ctx, cancel := context.WithTimeout(a.ctx, min(maxDrainTime, a.left()/4))
	defer cancel()
	stop := context.AfterFunc(ctx, func() { a.cut(context.Canceled) })
	data, err := io.ReadAll(io.LimitReader(a.resp.Body, maxDrainBytes+1))
	stop()
	a.discard()
	a.resp.Body, a.buffered = io.NopCloser(bytes.NewReader(data)), true
	return err == nil && len(data) <= maxDrainBytes
}
