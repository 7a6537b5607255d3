package weirgrpc

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/weir/weir/internal/rpc"
	"github.com/weir/weir/retryclient"
)

// UnaryClient gives unary calls retryclient's backoff, budget, pacing, breakers and
// hooks, with the connection's target as the host. Each code counts as its HTTP
// status. Of cfg, Transport, Targets, LastResort and Hedge must be unset.
//
// A call that may have been processed is repeated only if it has "idempotency-key" in
// its metadata, if its method has an idempotency_level, or if retryclient.WithOptions
// says that it is safe. When no answer can be relied on, errors.As finds a
// *retryclient.Error. Its code is UNKNOWN if a refusal followed a lost reply.
//
// It replaces grpc-go's retry policy, which hides attempts from it. Under such a policy
// it takes no call for unprocessed. It cannot see one that comes from xDS: turn that off
// with grpc.WithDisableRetry.
func UnaryClient(cfg retryclient.Config) (grpc.UnaryClientInterceptor, error) {
	client, err := rpc.NewClient("weirgrpc.UnaryClient", cfg)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		md, _ := metadata.FromOutgoingContext(ctx)
		target := cc.CanonicalTarget()
		err := client.Do(ctx, &rpc.Outgoing{
			Host: target[strings.LastIndexByte(strings.TrimRight(target, "/"), '/')+1:], Procedure: method, Level: levelOf(method), Metadata: md,
			Try: func(ctx context.Context, added http.Header) rpc.Attempt {
				if len(added) > 0 {
					sent := md.Copy()
					for name, values := range added {
						sent.Set(name, values...)
					}
					ctx = metadata.NewOutgoingContext(ctx, sent)
				}
				w := new(witness)
				err := invoke(ctx, method, request, reply, cc, slices.Concat(opts, w.options())...)
				return w.attempt(err, cc.GetMethodConfig(method).RetryPolicy != nil)
			},
		})
		if f, ok := err.(*rpc.Failure); ok { //nolint:errorlint // one inside a status is another call's
			return failure{f}
		}
		return err
	}, nil
}

func levelOf(method string) int {
	name := protoreflect.FullName(strings.ReplaceAll(strings.TrimPrefix(method, "/"), "/", "."))
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(name)
	if m, ok := found.(protoreflect.MethodDescriptor); ok {
		options, _ := m.Options().(*descriptorpb.MethodOptions)
		return int(options.GetIdempotencyLevel())
	}
	return 0
}

// A witness learns from grpc-go what became of one invocation.
type witness struct {
	header, trailer metadata.MD
	peer            peer.Peer // set once a stream has been opened
	calls           atomic.Int32
}

func (w *witness) options() []grpc.CallOption {
	return []grpc.CallOption{grpc.Header(&w.header), grpc.Trailer(&w.trailer), grpc.Peer(&w.peer), grpc.OnFinish(func(error) { w.calls.Add(1) })}
}

// attempt offers proof only of a call that was made once. The options tell of the
// last try alone, and grpc-go or a later interceptor may have made others.
func (w *witness) attempt(err error, hasRetryPolicy bool) rpc.Attempt {
	s := statusOf(err)
	a := rpc.Attempt{
		Err: err, Code: rpc.Code(s.Code()), Fields: headerOf(metadata.Join(w.header, w.trailer)),
		Answered: len(w.trailer) > 0, NotSent: err != nil && w.peer.Addr == nil, Repeated: hasRetryPolicy || w.calls.Load() != 1,
	}
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			a.RetryInfo = info.GetRetryDelay().AsDuration()
		}
	}
	return a
}

type failure struct{ *rpc.Failure }

func (f failure) GRPCStatus() *status.Status { return status.New(codes.Code(f.Code), f.Error()) }
