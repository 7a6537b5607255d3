package weirgrpc_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"path"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir/contrib/weirgrpc"
	"github.com/weir/weir/internal/rig/rpctest"
	"github.com/weir/weir/internal/rpc"
	"github.com/weir/weir/retryclient"
)

type text = wrapperspb.StringValue

func TestWrappersAndRetriesUnderGRPC(t *testing.T) {
	rpctest.Run(t, rpctest.Framework{
		Serve: func(t *testing.T, ln net.Listener, handle rpctest.Handler, stacks ...[]rpctest.Wrapper) {
			var options []grpc.ServerOption
			for _, stack := range stacks {
				options = append(options, grpc.ChainUnaryInterceptor(weirgrpc.UnaryServer(stack...)), grpc.ChainStreamInterceptor(weirgrpc.StreamServer(stack...)))
			}
			serve(t, ln, handle, options...)
		},
		Dial: func(t *testing.T, addr string, cfg *retryclient.Config) (rpctest.Client, error) {
			if cfg == nil {
				return dial(t, addr), nil
			}
			retries, err := weirgrpc.UnaryClient(*cfg)
			return dial(t, addr, grpc.WithUnaryInterceptor(retries)), err
		},
		Text: func(r *http.Request) string { return weirgrpc.Message(r).(*text).GetValue() },
	})
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// serve is the code that protoc would generate, around handle.
func serve(t *testing.T, ln net.Listener, handle rpctest.Handler, options ...grpc.ServerOption) {
	answer := func(ctx context.Context, request any) (any, error) {
		return give(ctx, handle(ctx, request.(*text).GetValue()))
	}
	service := &grpc.ServiceDesc{ServiceName: "test.Shop", Streams: []grpc.StreamDesc{{
		StreamName: path.Base(rpctest.Watch), ClientStreams: true, ServerStreams: true,
		Handler: func(_ any, ss grpc.ServerStream) error {
			if err := errors.Join(ss.SendMsg(new(text)), ss.RecvMsg(new(text))); !errors.Is(err, io.EOF) {
				return err
			}
			_, err := answer(ss.Context(), new(text))
			return err
		},
	}}}
	for _, procedure := range []string{rpctest.Pay, rpctest.Refund} {
		service.Methods = append(service.Methods, grpc.MethodDesc{
			MethodName: path.Base(procedure),
			Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
				request := new(text)
				if err := decode(request); err != nil {
					return nil, err
				} else if intercept == nil {
					return answer(ctx, request)
				}
				return intercept(ctx, request, &grpc.UnaryServerInfo{FullMethod: procedure}, answer)
			},
		})
	}
	server := grpc.NewServer(options...)
	server.RegisterService(service, nil)
	go func() { _ = server.Serve(ln) }()
	t.Cleanup(server.Stop)
}

func give(ctx context.Context, o rpctest.Outcome) (any, error) {
	_, _ = grpc.SetHeader(ctx, lower(o.Header)), grpc.SetTrailer(ctx, lower(o.Trailer))
	s := status.New(codes.Code(o.Code), o.Text)
	switch {
	case o.Err != nil:
		return nil, o.Err
	case o.Code == rpc.OK:
		return wrapperspb.String(o.Text), nil
	case o.Detail != "":
		s = must(s.WithDetails(wrapperspb.String(o.Detail)))
	}
	return nil, s.Err()
}

func lower(h http.Header) metadata.MD {
	md := metadata.MD{}
	for name, values := range h {
		md.Append(name, values...)
	}
	return md
}

type client struct{ *grpc.ClientConn }

func dial(t *testing.T, addr string, options ...grpc.DialOption) client {
	conn := must(grpc.NewClient("passthrough:///"+addr, append(options, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))...))
	t.Cleanup(func() { conn.Close() })
	return client{conn}
}

func (c client) Call(ctx context.Context, procedure, request string, pairs ...string) rpctest.Outcome {
	var header, trailer metadata.MD
	reply := new(text)
	err := c.Invoke(metadata.AppendToOutgoingContext(ctx, pairs...), procedure, wrapperspb.String(request), reply, grpc.Header(&header), grpc.Trailer(&trailer))
	return outcome(reply, header, trailer, err)
}

func (c client) Watch(ctx context.Context, pairs ...string) func() rpctest.Outcome {
	stream := must(c.NewStream(metadata.AppendToOutgoingContext(ctx, pairs...), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, rpctest.Watch))
	err := stream.RecvMsg(new(text))
	return func() rpctest.Outcome {
		if err == nil {
			_ = stream.CloseSend()
			if err = stream.RecvMsg(new(text)); errors.Is(err, io.EOF) {
				err = nil
			}
		}
		return outcome(nil, nil, stream.Trailer(), err)
	}
}

func outcome(reply *text, header, trailer metadata.MD, err error) rpctest.Outcome {
	s := status.Convert(err)
	o := rpctest.Outcome{Code: rpc.Code(s.Code()), Text: reply.GetValue() + s.Message(), Err: err, Header: canonical(header), Trailer: canonical(trailer)}
	for _, detail := range s.Details() {
		switch d := detail.(type) {
		case *text:
			o.Detail = d.GetValue()
		case *errdetails.RetryInfo:
			o.Wait = d.GetRetryDelay().AsDuration()
		case *errdetails.ErrorInfo:
			o.Reason, o.Limit = d.GetReason(), d.GetMetadata()["limit"]
		}
	}
	return o
}

func canonical(md metadata.MD) http.Header {
	h := http.Header{}
	for name, values := range md {
		h[http.CanonicalHeaderKey(name)] = values
	}
	return h
}
