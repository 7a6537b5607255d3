package weirgrpc

import (
	"net/http"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir/internal/rpc"
)

// statusOf returns the status that grpc-go sends for a handler's error.
func statusOf(err error) *status.Status {
	if s, ok := status.FromError(err); ok {
		return s
	}
	return status.FromContextError(err)
}

func resultOf(s *status.Status) rpc.Result {
	r := rpc.Result{Code: rpc.Code(s.Code()), Message: s.Message()}
	for _, detail := range s.Proto().GetDetails() {
		r.Details = append(r.Details, rpc.Message{Type: detail.GetTypeUrl(), Value: detail.GetValue()})
	}
	return r
}

func errorOf(r *rpc.Result) error {
	s := &statuspb.Status{Code: int32(r.Code), Message: r.Message}
	for _, detail := range r.Details {
		s.Details = append(s.Details, &anypb.Any{TypeUrl: detail.Type, Value: detail.Value})
	}
	add := func(m proto.Message) {
		if detail, err := anypb.New(m); err == nil {
			s.Details = append(s.Details, detail)
		}
	}
	if r.RetryAfter > 0 {
		add(&errdetails.RetryInfo{RetryDelay: durationpb.New(r.RetryAfter)})
	}
	if r.Reason != "" {
		add(&errdetails.ErrorInfo{Domain: rpc.Domain, Reason: r.Reason, Metadata: r.About})
	}
	return status.ErrorProto(s)
}

// headerOf takes md over.
func headerOf(md metadata.MD) http.Header {
	for name, values := range md {
		if canonical := http.CanonicalHeaderKey(name); canonical != name {
			delete(md, name)
			md[canonical] = values
		}
	}
	return http.Header(md)
}

func metadataOf(h http.Header) metadata.MD {
	md := make(metadata.MD, len(h))
	for name, values := range h {
		md[strings.ToLower(name)] = values
	}
	return md
}
