package weirconnect

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/weir/weir/internal/rpc"
)

type unaryCall struct {
	exchange rpc.Exchange
	info     connect.CallInfo
	request  connect.AnyRequest
	next     connect.UnaryFunc

	response connect.AnyResponse
	err      error
	// What earlier interceptors had set when the handler began. They do so again for a replay.
	header, trailer http.Header
}

func (c *unaryCall) Run(ctx context.Context, recorded bool) (rpc.Code, error) {
	if recorded {
		c.header, c.trailer = c.info.ResponseHeader().Clone(), c.info.ResponseTrailer().Clone()
	}
	c.response, c.err = c.next(ctx, c.request)
	return codeOf(c.err), c.err
}

func (c *unaryCall) Message() any { return c.request.Any() }

func (c *unaryCall) Encode(message any) (rpc.Message, error) {
	m, ok := message.(proto.Message)
	if !ok {
		return rpc.Message{}, fmt.Errorf("weirconnect: %T is not a protobuf message, so calls with it cannot be compared or replayed", message)
	}
	value, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	return rpc.Message{Type: string(proto.MessageName(m)), Value: value}, err
}

func (c *unaryCall) Result() (r rpc.Result, reply any) {
	r.Header, r.Trailer = addedTo(c.header, c.info.ResponseHeader()), addedTo(c.trailer, c.info.ResponseTrailer())
	if c.err == nil {
		merge(r.Header, c.response.Header())
		merge(r.Trailer, c.response.Trailer())
		return r, c.response.Any()
	}
	e := errorIn(c.err)
	r.Code, r.Message = rpc.Code(e.Code()), e.Message()
	for _, detail := range e.Details() {
		r.Details = append(r.Details, rpc.Message{Type: "type.googleapis.com/" + detail.Type(), Value: detail.Bytes()})
	}
	if !connect.IsWireError(e) { // Connect does not pass on an upstream's
		merge(r.Header, e.Meta())
	}
	return r, nil
}

func (c *unaryCall) Answer(r *rpc.Result) error {
	if c.response = nil; r.Code != rpc.OK {
		e := errorOf(r)
		merge(e.Meta(), r.Header)
		merge(c.info.ResponseTrailer(), r.Trailer)
		return e
	}
	reply, err := (&anypb.Any{TypeUrl: r.Reply.Type, Value: r.Reply.Value}).UnmarshalNew()
	if method, ok := c.request.Spec().Schema.(protoreflect.MethodDescriptor); ok && err != nil { // no such type is linked in
		reply = dynamicpb.NewMessage(method.Output())
		err = proto.Unmarshal(r.Reply.Value, reply)
	}
	if err != nil {
		return connect.NewError(connect.CodeInternal, fmt.Errorf("weirconnect: replaying a %s: %w", r.Reply.Type, err))
	}
	c.response = replayed{connect.NewResponse(&struct{}{}), reply}
	merge(c.response.Header(), r.Header)
	merge(c.response.Trailer(), r.Trailer)
	return nil
}

// replayed stands in for a connect.Response, whose type parameter is not known here.
type replayed struct {
	connect.AnyResponse
	reply proto.Message
}

func (r replayed) Any() any { return r.reply }

func addedTo(before, after http.Header) http.Header {
	added := http.Header{}
	for name, values := range after {
		if old := before[name]; len(values) >= len(old) && slices.Equal(values[:len(old)], old) {
			values = values[len(old):]
		}
		if len(values) > 0 {
			added[name] = values
		}
	}
	return added
}

func merge(to, from http.Header) {
	for name, values := range from {
		to[name] = slices.Concat(to[name], values)
	}
}
