package weirconnect_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir/contrib/weirconnect"
	"github.com/weir/weir/internal/rig/rpctest"
	"github.com/weir/weir/internal/rpc"
	"github.com/weir/weir/retryclient"
)

type text = wrapperspb.StringValue

func TestWrappersAndRetriesUnderConnect(t *testing.T) {
	for name, protocol := range map[string]connect.ClientOption{
		"protobuf": connect.WithClientOptions(), "JSON": connect.WithProtoJSON(), "gRPC": connect.WithGRPC(), "gRPC-Web": connect.WithGRPCWeb(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rpctest.Run(t, rpctest.Framework{
				Serve: serve,
				Dial: func(t *testing.T, addr string, cfg *retryclient.Config) (rpctest.Client, error) {
					if cfg == nil {
						return dial(t, addr, protocol), nil
					}
					retries, err := weirconnect.Client(*cfg)
					return dial(t, addr, protocol, connect.WithInterceptors(retries)), err
				},
				Text: func(r *http.Request) string { return weirconnect.Message(r).(*text).GetValue() },
			})
		})
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func serve(t *testing.T, ln net.Listener, handle rpctest.Handler, stacks ...[]rpctest.Wrapper) {
	var options []connect.HandlerOption
	for _, stack := range stacks {
		options = append(options, connect.WithInterceptors(weirconnect.Server(stack...)))
	}
	answer := func(ctx context.Context, request *text) (*text, error) {
		return give(ctx, handle(ctx, request.GetValue()))
	}
	mux := http.NewServeMux()
	for _, procedure := range []string{rpctest.Pay, rpctest.Refund} {
		mux.Handle(procedure, connect.NewUnaryHandlerSimple(procedure, answer, options...))
	}
	mux.Handle(rpctest.Watch, connect.NewBidiStreamHandler(rpctest.Watch, func(ctx context.Context, stream *connect.BidiStream[text, text]) error {
		err := stream.Send(new(text))
		for err == nil {
			_, err = stream.Receive()
		}
		if errors.Is(err, io.EOF) {
			_, err = answer(ctx, nil)
		}
		return err
	}, options...))
	server := &http.Server{Handler: mux, Protocols: new(http.Protocols)}
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(ln) }()
	t.Cleanup(func() { server.Close() })
}

func give(ctx context.Context, o rpctest.Outcome) (*text, error) {
	info, _ := connect.CallInfoForHandlerContext(ctx)
	for name, values := range o.Header {
		info.ResponseHeader()[name] = values
	}
	for name, values := range o.Trailer {
		info.ResponseTrailer()[name] = values
	}
	if o.Err != nil || o.Code == rpc.OK {
		return wrapperspb.String(o.Text), o.Err
	}
	e := connect.NewError(connect.Code(o.Code), errors.New(o.Text))
	if o.Detail != "" {
		e.AddDetail(must(connect.NewErrorDetail(wrapperspb.String(o.Detail))))
	}
	return nil, e
}

type client func(procedure string) *connect.Client[text, text]

func dial(t *testing.T, addr string, options ...connect.ClientOption) client {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(transport.CloseIdleConnections)
	return func(procedure string) *connect.Client[text, text] {
		return connect.NewClient[text, text](&http.Client{Transport: transport}, "http://"+addr+procedure, options...)
	}
}

func set(h http.Header, pairs []string) {
	for i := 0; i < len(pairs); i += 2 {
		if h.Set(pairs[i], pairs[i+1]); strings.HasSuffix(pairs[i], "-bin") {
			h.Set(pairs[i], connect.EncodeBinaryHeader([]byte(pairs[i+1])))
		}
	}
}

func (c client) Call(ctx context.Context, procedure, value string, pairs ...string) rpctest.Outcome {
	request := connect.NewRequest(wrapperspb.String(value))
	set(request.Header(), pairs)
	response, err := c(procedure).CallUnary(ctx, request)
	if err != nil {
		return failed(err)
	}
	return rpctest.Outcome{Text: response.Msg.GetValue(), Header: response.Header(), Trailer: response.Trailer()}
}

func (c client) Watch(ctx context.Context, pairs ...string) func() rpctest.Outcome {
	stream := c(rpctest.Watch).CallBidiStream(ctx)
	set(stream.RequestHeader(), pairs)
	_ = stream.Send(nil)
	_, err := stream.Receive()
	return func() rpctest.Outcome {
		defer func() { _ = stream.CloseResponse() }()
		if _ = stream.CloseRequest(); err == nil {
			if _, err = stream.Receive(); errors.Is(err, io.EOF) {
				return rpctest.Outcome{Trailer: stream.ResponseTrailer()}
			}
		}
		return failed(err)
	}
}

func failed(err error) rpctest.Outcome {
	e, _ := errors.AsType[*connect.Error](err)
	o := rpctest.Outcome{Code: rpc.Code(e.Code()), Text: e.Message(), Err: err, Header: e.Meta()}
	for _, detail := range e.Details() {
		switch d := must(detail.Value()).(type) {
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
