package weirconnect

import (
	"context"
	"errors"
	"os"

	"connectrpc.com/connect"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir/internal/rpc"
)

var errNoCallInfo = errors.New("weirconnect: an earlier interceptor replaced the call's context; derive the new one from it")

// errorIn returns the error that Connect sends for err. It is a copy, since handlers
// share errors between calls and Meta writes to its receiver.
func errorIn(err error) *connect.Error {
	switch e, _ := errors.AsType[*connect.Error](err); {
	case e != nil:
		return new(*e)
	case errors.Is(err, context.Canceled):
		return connect.NewError(connect.CodeCanceled, err)
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return connect.NewError(connect.CodeDeadlineExceeded, err)
	}
	return connect.NewError(connect.CodeUnknown, err)
}

func codeOf(err error) rpc.Code {
	if err == nil {
		return rpc.OK
	}
	return max(rpc.Code(errorIn(err).Code()), rpc.Canceled) // an error with no code is still an error
}

func withoutField(e *connect.Error, name string) *connect.Error {
	stripped := connect.NewError(e.Code(), e.Unwrap())
	for _, detail := range e.Details() {
		stripped.AddDetail(detail)
	}
	merge(stripped.Meta(), e.Meta())
	delete(stripped.Meta(), name)
	return stripped
}

func errorOf(r *rpc.Result) *connect.Error {
	e := connect.NewError(connect.Code(r.Code), errors.New(r.Message))
	add := func(m proto.Message) {
		if detail, err := connect.NewErrorDetail(m); err == nil {
			e.AddDetail(detail)
		}
	}
	for _, detail := range r.Details {
		add(&anypb.Any{TypeUrl: detail.Type, Value: detail.Value})
	}
	if r.RetryAfter > 0 {
		add(&errdetails.RetryInfo{RetryDelay: durationpb.New(r.RetryAfter)})
	}
	if r.Reason != "" {
		add(&errdetails.ErrorInfo{Domain: rpc.Domain, Reason: r.Reason, Metadata: r.About})
	}
	return e
}
