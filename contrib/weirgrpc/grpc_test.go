package weirgrpc_test

import (
	"context"
	"errors"
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/weir/weir/contrib/weirgrpc"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/rpctest"
	"github.com/weir/weir/internal/rpc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/retry"
)

var retryPolicy = grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 2,
	"initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED", "UNAVAILABLE"]}}]}`)

// shop declares that Refund is idempotent, and a message that has no Go type.
var shop = func() protoreflect.FileDescriptor {
	file := must(protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name: new("shop.proto"), Package: new("test"),
		MessageType: []*descriptorpb.DescriptorProto{{Name: new("Order"), Field: []*descriptorpb.FieldDescriptorProto{
			{Name: new("id"), Number: new(int32(1)), Type: descriptorpb.FieldDescriptorProto_TYPE_STRING.Enum()},
		}}},
		Service: []*descriptorpb.ServiceDescriptorProto{{Name: new("Shop"), Method: []*descriptorpb.MethodDescriptorProto{{
			Name: new("Refund"), InputType: new(".test.Order"), OutputType: new(".test.Order"),
			Options: &descriptorpb.MethodOptions{IdempotencyLevel: descriptorpb.MethodOptions_IDEMPOTENT.Enum()},
		}}}},
	}, nil))
	return must(file, protoregistry.GlobalFiles.RegisterFile(file))
}()

// answering serves code to every call that passes the interceptors.
func answering(t *testing.T, code rpc.Code, interceptors ...grpc.UnaryServerInterceptor) (addr string, runs *atomic.Int32) {
	ln, runs := must(net.Listen("tcp", "127.0.0.1:0")), new(atomic.Int32)
	serve(t, ln, func(context.Context, string) rpctest.Outcome {
		runs.Add(1)
		return rpctest.Outcome{Code: code}
	}, grpc.ChainUnaryInterceptor(interceptors...))
	return ln.Addr().String(), runs
}

func retries() grpc.UnaryClientInterceptor {
	return must(weirgrpc.UnaryClient(retryclient.Config{Backoff: retry.Backoff{Base: time.Millisecond}}))
}

func TestStockClientWaitsAsTold(t *testing.T) {
	addr, _ := answering(t, rpc.OK, weirgrpc.UnaryServer(middleware.LimitByIP(ratelimit.PerDay(9))),
		weirgrpc.UnaryServer(rpctest.Refusing(time.Second, func(call int32) bool { return call == 1 })))
	start := time.Now()
	if got := dial(t, addr, retryPolicy).Call(t.Context(), rpctest.Pay, ""); got.Err != nil || time.Since(start) < time.Second {
		t.Errorf("got %v after %v, want success after a second", got.Err, time.Since(start))
	}
}

func TestIdempotentMethodIsRepeated(t *testing.T) {
	addr, runs := answering(t, rpc.Unavailable)
	if dial(t, addr, grpc.WithUnaryInterceptor(retries())).Call(t.Context(), rpctest.Refund, ""); runs.Load() != 4 {
		t.Errorf("got %d runs, want 4", runs.Load())
	}
}

func TestRefusalAfterAHiddenRetryProvesNothing(t *testing.T) {
	twice := func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		_ = invoke(ctx, method, request, reply, cc, opts...)
		return invoke(ctx, method, request, reply, cc, opts...)
	}
	forgetful := func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, _ ...grpc.CallOption) error {
		return invoke(ctx, method, request, reply, cc)
	}
	for name, hidden := range map[string]grpc.DialOption{
		"a retry policy": retryPolicy, "an interceptor": grpc.WithChainUnaryInterceptor(twice), "one that drops options": grpc.WithChainUnaryInterceptor(forgetful),
	} {
		addr, runs := answering(t, rpc.Unavailable, weirgrpc.UnaryServer(rpctest.Refusing(0, func(call int32) bool { return call == 2 })))
		if dial(t, addr, grpc.WithChainUnaryInterceptor(retries()), hidden).Call(t.Context(), rpctest.Pay, ""); runs.Load() != 1 {
			t.Errorf("over %s: got %d runs, want 1", name, runs.Load())
		}
	}
}

func TestServersOwnRetryBetweenInterceptorsIsNotUnprocessed(t *testing.T) {
	twice := func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		_, _ = handler(ctx, request)
		return handler(ctx, request)
	}
	addr, _ := answering(t, rpc.Unavailable, weirgrpc.UnaryServer(middleware.LimitByIP(ratelimit.PerDay(9))), twice,
		weirgrpc.UnaryServer(middleware.LimitByIP(ratelimit.PerDay(1))))
	if got := dial(t, addr).Call(t.Context(), rpctest.Pay, ""); got.Code != rpc.ResourceExhausted || got.Trailer.Get("Weir-Not-Processed") != "false" {
		t.Errorf("got %+v, want the refusal, marked as processed", got)
	}
}

func TestPeersOnAUnixSocketAreOneClient(t *testing.T) {
	ln := must(net.Listen("unix", filepath.Join(t.TempDir(), "s")))
	serve(t, ln, func(context.Context, string) rpctest.Outcome { return rpctest.Outcome{} },
		grpc.UnaryInterceptor(weirgrpc.UnaryServer(middleware.LimitByIP(ratelimit.PerDay(1)))))
	c := dial(t, "socket", grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return net.Dial("unix", ln.Addr().String()) }))
	if first, second := c.Call(t.Context(), rpctest.Pay, ""), c.Call(t.Context(), rpctest.Pay, ""); first.Err != nil || second.Code != rpc.ResourceExhausted {
		t.Errorf("got %v and %v, want one call through", first.Err, second.Err)
	}
}

// keyed returns a function that calls, with one key, a handler that gives reply.
func keyed(t *testing.T, reply any, err error) (call func(request any) (any, error), runs *int) {
	intercept := weirgrpc.UnaryServer(middleware.Idempotency(must(idempotency.New(idempotency.Config{})), middleware.IdempotencyConfig{Scope: middleware.SharedScope()}))
	ctx, runs := metadata.NewIncomingContext(t.Context(), metadata.Pairs("idempotency-key", "k")), new(int)
	return func(request any) (any, error) {
		return intercept(ctx, request, &grpc.UnaryServerInfo{FullMethod: rpctest.Pay}, func(context.Context, any) (any, error) {
			*runs++
			return reply, err
		})
	}, runs
}

func TestEqualMessagesWithMapsAreDuplicatesAndAReplayHasItsType(t *testing.T) {
	order := must(structpb.NewStruct(map[string]any{"a": 1, "b": 2, "c": 3, "d": 4, "e": 5}))
	call, runs := keyed(t, order, nil)
	for range 20 {
		if got, ok := must(call(order)).(*structpb.Struct); !ok || !proto.Equal(got, order) || *runs != 1 {
			t.Fatalf("got %v after %d runs", got, *runs)
		}
	}
}

func TestReplyWithNoGoTypeIsReplayed(t *testing.T) {
	order := dynamicpb.NewMessage(shop.Messages().Get(0))
	order.Set(order.Descriptor().Fields().Get(0), protoreflect.ValueOfString("7"))
	call, _ := keyed(t, order, nil)
	must(call(order))
	if got, want := must(proto.Marshal(must(call(order)).(proto.Message))), must(proto.Marshal(order)); string(got) != string(want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMessageThatIsNotProtobufNeverRunsTwice(t *testing.T) {
	call, runs := keyed(t, "paid", nil)
	if _, err := call("order"); status.Code(err) != codes.Internal || !strings.Contains(err.Error(), "not a protobuf message") || *runs != 0 {
		t.Errorf("such a request got %v after %d runs", err, *runs)
	}
	first := must(call(new(text)))
	if _, err := call(new(text)); first != "paid" || status.Code(err) != codes.AlreadyExists || *runs != 1 {
		t.Errorf("such a reply gave %v and then %v, after %d runs", first, err, *runs)
	}
}

func TestEarlierInterceptorGetsTheHandlersOwnError(t *testing.T) {
	call, _ := keyed(t, nil, io.EOF)
	if _, err := call(new(text)); !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
}
