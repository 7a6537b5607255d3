package weirgrpc

import (
	"context"
	"net"
	"net/http"
	"net/netip"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/weir/weir/internal/bridge"
	"github.com/weir/weir/internal/rpc"
	"github.com/weir/weir/ratelimit/shed"
)

// UnaryServer runs each unary call inside the wrappers, the first outermost. It
// panics if there is none, or one is nil.
func UnaryServer(wrappers ...func(http.Handler) http.Handler) grpc.UnaryServerInterceptor {
	b := bridge.New("weirgrpc.UnaryServer", wrappers...)
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		c := &unaryCall{ctx: ctx, request: request, handler: handler}
		fields, err := c.exchange.Serve(ctx, b, c, incoming(ctx, info.FullMethod))
		if len(fields) > 0 {
			_ = grpc.SetTrailer(ctx, metadataOf(fields)) // it fails only once the client has gone
		}
		return c.reply, err
	}
}

// StreamServer is [UnaryServer] for streams. A stream is charged once, and holds its
// slots until it ends. To an adaptive Shedder, time in RecvMsg and SendMsg is the client's.
func StreamServer(wrappers ...func(http.Handler) http.Handler) grpc.StreamServerInterceptor {
	b := bridge.New("weirgrpc.StreamServer", wrappers...)
	return func(service any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		c := &streamCall{ServerStream: ss, service: service, handler: handler}
		fields, err := c.exchange.Serve(ss.Context(), b, c, incoming(ss.Context(), info.FullMethod))
		ss.SetTrailer(metadataOf(fields))
		return err
	}
}

// Message returns the request of the unary call that r stands for, or nil. It is for
// a function that works out a key or a cost.
func Message(r *http.Request) any { return rpc.RequestMessage(r) }

func incoming(ctx context.Context, method string) rpc.Incoming {
	md, _ := metadata.FromIncomingContext(ctx)
	in := rpc.Incoming{Method: http.MethodPost, Procedure: method, Peer: noAddress}
	if authority := md[":authority"]; len(authority) > 0 {
		in.Host = authority[0]
		delete(md, ":authority")
	}
	if p, ok := peer.FromContext(ctx); ok {
		in.Peer = address(p.Addr)
	}
	if stream, ok := grpc.ServerTransportStreamFromContext(ctx).(interface{ Context() context.Context }); ok {
		asked, timed := stream.Context().Deadline()
		deadline, _ := ctx.Deadline()
		in.Timed = timed && deadline.Equal(asked)
	}
	in.Header = headerOf(md)
	return in
}

// noAddress is how net/http spells the peer of a Unix socket.
const noAddress = "@"

func address(addr net.Addr) string {
	switch a := addr.(type) {
	case *net.TCPAddr:
		return netip.AddrPortFrom(a.AddrPort().Addr().Unmap(), uint16(a.Port)).String()
	case nil:
	default:
		if _, err := netip.ParseAddrPort(a.String()); err == nil {
			return a.String()
		}
	}
	return noAddress
}

type streamCall struct {
	grpc.ServerStream
	exchange rpc.Exchange
	service  any
	handler  grpc.StreamHandler
	ctx      context.Context
	slot     *shed.Slot
}

func (c *streamCall) Run(ctx context.Context, _ bool) (rpc.Code, error) {
	c.ctx, c.slot = ctx, shed.SlotFrom(ctx)
	err := c.handler(c.service, c)
	return rpc.Code(statusOf(err).Code()), err
}

func (c *streamCall) Answer(r *rpc.Result) error { return errorOf(r) }
func (c *streamCall) Context() context.Context   { return c.ctx }

func (c *streamCall) RecvMsg(m any) error {
	c.slot.Pause()
	defer c.slot.Resume()
	return c.ServerStream.RecvMsg(m)
}

func (c *streamCall) SendMsg(m any) error {
	c.slot.Pause()
	defer c.slot.Resume()
	return c.ServerStream.SendMsg(m)
}
