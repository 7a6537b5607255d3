package weirconnect

import (
	"context"
	"net/http"
	"slices"

	"connectrpc.com/connect"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/internal/bridge"
	"github.com/weir/weir/internal/rpc"
	"github.com/weir/weir/ratelimit/shed"
)

// Server runs each call of a handler inside the wrappers, the first outermost. A stream
// is charged once, and holds its slots until it ends. To an adaptive Shedder, time in
// Receive and Send is the client's. On a client, the interceptor does nothing.
//
// Server panics if there is no wrapper, or one is nil.
func Server(wrappers ...func(http.Handler) http.Handler) connect.Interceptor {
	return &server{bridge.New("weirconnect.Server", wrappers...)}
}

// Message returns the request of the unary call that r stands for, or nil. It is for
// a function that works out a key or a cost.
func Message(r *http.Request) any { return rpc.RequestMessage(r) }

type server struct{ bridge *bridge.Bridge }

func (s *server) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		info, ok := connect.CallInfoForHandlerContext(ctx)
		if request.Spec().IsClient {
			return next(ctx, request)
		} else if !ok {
			return nil, connect.NewError(connect.CodeInternal, errNoCallInfo)
		}
		c := &unaryCall{info: info, request: request, next: next}
		fields, err := c.exchange.Serve(ctx, s.bridge, c, incoming(info, info.HTTPMethod(), info))
		return c.response, send(info, fields, err)
	}
}

func (s *server) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		c := &streamCall{StreamingHandlerConn: conn, next: next}
		fields, err := c.exchange.Serve(ctx, s.bridge, c, incoming(conn, http.MethodPost, nil))
		return send(conn, fields, err)
	}
}

func (*server) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}

// callInfo is what a connect.CallInfo and a stream have in common.
type callInfo interface {
	Spec() connect.Spec
	Peer() connect.Peer
	RequestHeader() http.Header
	ResponseHeader() http.Header
	ResponseTrailer() http.Header
}

func incoming(info callInfo, method string, id connect.CallInfo) rpc.Incoming {
	h := info.RequestHeader()
	return rpc.Incoming{
		ID: id, Method: method, Procedure: info.Spec().Procedure, Peer: info.Peer().Addr, Host: h.Get("Host"), Header: h,
		Timed: h["Connect-Timeout-Ms"] != nil || h["Grpc-Timeout"] != nil,
	}
}

// send puts the wrappers' fields where the call's protocol has room for them. They
// alone may say whether the handler ran, whatever it has copied from an upstream.
func send(info callInfo, fields http.Header, err error) error {
	if len(fields) == 0 {
		return err
	}
	to := info.ResponseHeader()
	if err != nil {
		delete(to, headers.NotProcessed)
		delete(info.ResponseTrailer(), headers.NotProcessed)
		if e := errorIn(err); e.Meta()[headers.NotProcessed] != nil && !connect.IsWireError(e) {
			err = withoutField(e, headers.NotProcessed)
		}
	}
	if info.Spec().StreamType != connect.StreamTypeUnary || err != nil && info.Peer().Protocol != connect.ProtocolConnect {
		to = info.ResponseTrailer()
	}
	for name, values := range fields {
		to[name] = slices.Clip(values)
	}
	return err
}

type streamCall struct {
	connect.StreamingHandlerConn
	exchange rpc.Exchange
	next     connect.StreamingHandlerFunc
	slot     *shed.Slot
}

func (c *streamCall) Run(ctx context.Context, _ bool) (rpc.Code, error) {
	c.slot = shed.SlotFrom(ctx)
	err := c.next(ctx, c)
	return codeOf(err), err
}

func (c *streamCall) Answer(r *rpc.Result) error { return errorOf(r) }

func (c *streamCall) Receive(m any) error {
	c.slot.Pause()
	defer c.slot.Resume()
	return c.StreamingHandlerConn.Receive(m)
}

func (c *streamCall) Send(m any) error {
	c.slot.Pause()
	defer c.slot.Resume()
	return c.StreamingHandlerConn.Send(m)
}
