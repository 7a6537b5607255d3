package retryclient

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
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
	if err != nil {
		b.attempt.release()
	}
	return n, err
}

func (b *responseBody) Close() error {
	defer b.attempt.release()
	return b.ReadCloser.Close()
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
