package weirconnect

import (
	"context"
	"net/http"

	"connectrpc.com/connect"
	"google.golang.org/genproto/googleapis/rpc/errdetails"

	"github.com/weir/weir/internal/rpc"
	"github.com/weir/weir/retryclient"
)

// Client gives unary calls retryclient's backoff, budget, pacing, breakers and hooks.
// Each code counts as its HTTP status. Of cfg, Transport, Targets, LastResort and Hedge
// must be unset, and the Connect client's own HTTP client must not retry.
//
// A call that may have been processed is repeated only if it has an Idempotency-Key, if
// its method has an idempotency_level, or if retryclient.WithOptions says that it is
// safe. When no answer can be relied on, errors.As finds a *retryclient.Error. Its code
// is "unknown" if a refusal followed a lost reply.
//
// Connect hides the header of an answer that is not in its protocol, such as a proxy's
// 429. That counts as no answer, and its Retry-After goes unseen.
func Client(cfg retryclient.Config) (connect.Interceptor, error) {
	client, err := rpc.NewClient("weirconnect.Client", cfg)
	if err != nil {
		return nil, err
	}
	return connect.UnaryInterceptorFunc(func(next connect.UnaryFunc) connect.UnaryFunc {
		return func(ctx context.Context, request connect.AnyRequest) (response connect.AnyResponse, err error) {
			spec := request.Spec()
			if !spec.IsClient {
				return next(ctx, request)
			}
			err = client.Do(ctx, &rpc.Outgoing{
				Host: request.Peer().Addr, Procedure: spec.Procedure, Level: int(spec.IdempotencyLevel), Metadata: request.Header(),
				Try: func(ctx context.Context, added http.Header) rpc.Attempt {
					defer lend(request.Header(), added)()
					got, err := next(ctx, request)
					if err != nil {
						return attemptOf(err)
					}
					response = got
					fields := got.Header().Clone()
					merge(fields, got.Trailer())
					return rpc.Attempt{Fields: fields, Answered: true}
				},
			})
			if f, ok := err.(*rpc.Failure); ok { //nolint:errorlint // one inside a connect.Error is another call's
				return nil, connect.NewError(connect.Code(f.Code), f.Cause)
			} else if err != nil {
				return nil, err
			}
			return response, nil
		}
	}), nil
}

// lend sets fields until the returned function is called. A key that stayed would turn
// the caller's next use of the request into a replay.
func lend(h, fields http.Header) (takeBack func()) {
	before := make(http.Header, len(fields))
	for name, values := range fields {
		before[name], h[name] = h[name], values
	}
	return func() {
		for name, values := range before {
			if h[name] = values; values == nil {
				delete(h, name)
			}
		}
	}
}

// attemptOf leaves NotSent unset: retryclient finds that proof in net/http's trace and error.
func attemptOf(err error) rpc.Attempt {
	e := errorIn(err)
	a := rpc.Attempt{Err: err, Code: codeOf(err), Fields: e.Meta().Clone(), Answered: connect.IsWireError(e)}
	for _, detail := range e.Details() {
		value, _ := detail.Value()
		if info, ok := value.(*errdetails.RetryInfo); ok {
			a.RetryInfo = info.GetRetryDelay().AsDuration()
		}
	}
	return a
}
