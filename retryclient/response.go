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

// A responseBody ends its attempt's context and frees its slots when it ends.
type responseBody struct {
	io.ReadCloser
	ctx  attemptContext
	pass *pass
}

func (b *responseBody) wrap(resp *http.Response) {
	b.ReadCloser, resp.Body = resp.Body, b
	if resp.StatusCode == http.StatusSwitchingProtocols {
		if w, ok := b.ReadCloser.(io.Writer); ok {
			resp.Body = upgradedBody{b, w}
		}
	}
}

func (b *responseBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.release()
	}
	return n, err
}

func (b *responseBody) Close() error {
	err := b.ReadCloser.Close()
	b.release()
	return err
}

func (b *responseBody) release() {
	b.ctx.end(context.Canceled)
	b.pass.freeSlots()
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

// keepResponse reads the response into memory. That frees its connection and
// slots, and leaves it to be returned should no later attempt get one.
func (c *call) keepResponse() {
	if c.resp == nil || c.respKept {
		return
	}
	data, whole := drain(c.ctx, c.resp, min(maxDrainTime, c.left()/4))
	if !whole {
		c.err = fmt.Errorf("a response with status %d was too large or slow to keep", c.resp.StatusCode)
		c.resp = nil
		return
	}
	c.resp.Body, c.respKept = io.NopCloser(bytes.NewReader(data)), true
}

func (c *call) dropResponse() {
	if c.resp != nil {
		c.resp.Body.Close()
		c.resp = nil
	}
}

func drain(ctx context.Context, resp *http.Response, limit time.Duration) (data []byte, whole bool) {
	body := resp.Body
	if body == http.NoBody {
		return nil, true
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	stop := context.AfterFunc(ctx, func() {
		if ours, ok := body.(*responseBody); ok {
			ours.ctx.end(context.Canceled)
		}
		body.Close()
	})
	data, err := io.ReadAll(io.LimitReader(body, maxDrainBytes+1))
	if !stop() {
		return nil, false
	}
	body.Close()
	return data, err == nil && len(data) <= maxDrainBytes
}
