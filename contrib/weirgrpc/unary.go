package weirgrpc

import (
	"context"
	"fmt"
	"net/http"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/weir/weir/internal/rpc"
)

type unaryCall struct {
	exchange rpc.Exchange
	ctx      context.Context
	request  any
	handler  grpc.UnaryHandler

	reply any
	err   error
	sent  *sentMetadata // nil unless the call is recorded
}

func (c *unaryCall) Run(ctx context.Context, recorded bool) (rpc.Code, error) {
	if stream := grpc.ServerTransportStreamFromContext; recorded && stream(ctx) != nil {
		c.sent = &sentMetadata{ServerTransportStream: stream(ctx)}
		ctx = grpc.NewContextWithServerTransportStream(ctx, c.sent)
	}
	c.reply, c.err = c.handler(ctx, c.request)
	return rpc.Code(statusOf(c.err).Code()), c.err
}

func (c *unaryCall) Message() any { return c.request }

func (c *unaryCall) Encode(message any) (rpc.Message, error) {
	m := protoOf(message)
	if m == nil {
		return rpc.Message{}, fmt.Errorf("weirgrpc: %T is not a protobuf message, so calls with it cannot be compared or replayed", message)
	}
	value, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	return rpc.Message{Type: string(proto.MessageName(m)), Value: value}, err
}

func protoOf(message any) proto.Message {
	if old, ok := message.(protoadapt.MessageV1); ok {
		return protoadapt.MessageV2Of(old)
	}
	m, _ := message.(proto.Message)
	return m
}

func (c *unaryCall) Result() (r rpc.Result, reply any) {
	r = resultOf(statusOf(c.err))
	if c.sent != nil {
		c.sent.mu.Lock()
		defer c.sent.mu.Unlock()
		r.Header, r.Trailer = http.Header(c.sent.header), http.Header(c.sent.trailer)
	}
	return r, c.reply
}

func (c *unaryCall) Answer(r *rpc.Result) error {
	// These fail only once the client has gone.
	_ = grpc.SetHeader(c.ctx, metadataOf(r.Header))
	_ = grpc.SetTrailer(c.ctx, metadataOf(r.Trailer))
	if c.reply = nil; r.Code != rpc.OK {
		return errorOf(r)
	}
	reply, err := (&anypb.Any{TypeUrl: r.Reply.Type, Value: r.Reply.Value}).UnmarshalNew()
	if err != nil { // no such type is linked in, and as unknown fields the bytes go out the same
		reply = new(emptypb.Empty)
		reply.ProtoReflect().SetUnknown(r.Reply.Value)
	}
	c.reply = protoadapt.MessageV1Of(reply)
	return nil
}

// sentMetadata notes what a handler sends beside its reply.
type sentMetadata struct {
	grpc.ServerTransportStream
	mu              sync.Mutex
	header, trailer metadata.MD
}

func (s *sentMetadata) SetHeader(md metadata.MD) error {
	s.note(&s.header, md)
	return s.ServerTransportStream.SetHeader(md)
}

func (s *sentMetadata) SendHeader(md metadata.MD) error {
	s.note(&s.header, md)
	return s.ServerTransportStream.SendHeader(md)
}

func (s *sentMetadata) SetTrailer(md metadata.MD) error {
	s.note(&s.trailer, md)
	return s.ServerTransportStream.SetTrailer(md)
}

func (s *sentMetadata) note(sent *metadata.MD, md metadata.MD) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*sent = metadata.Join(*sent, md)
}
