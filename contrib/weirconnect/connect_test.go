package weirconnect_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir/contrib/weirconnect"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/rpctest"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/retry"
)

var quick = retry.Backoff{Base: time.Millisecond}

func once() connect.Interceptor {
	return weirconnect.Server(middleware.Idempotency(must(idempotency.New(idempotency.Config{})), middleware.IdempotencyConfig{Scope: middleware.SharedScope()}))
}

// answering serves, over HTTP/1, err or else a reply with a header and a trailer.
func answering(t *testing.T, err error, interceptors ...connect.Interceptor) (url string, runs *atomic.Int32) {
	runs = new(atomic.Int32)
	server := httptest.NewServer(connect.NewUnaryHandler(rpctest.Pay, func(_ context.Context, r *connect.Request[text]) (*connect.Response[text], error) {
		runs.Add(1)
		response := connect.NewResponse(r.Msg)
		response.Header().Set("X-Id", "1")
		response.Trailer().Set("X-Cost", "2")
		return response, err
	}, connect.WithInterceptors(interceptors...)))
	t.Cleanup(server.Close)
	return server.URL + rpctest.Pay, runs
}

func keyed() *connect.Request[text] {
	request := connect.NewRequest(wrapperspb.String("paid"))
	request.Header().Set("Idempotency-Key", "k")
	return request
}

func TestReplayCrossesProtocolsAndPassesEarlierInterceptors(t *testing.T) {
	earlier := connect.UnaryInterceptorFunc(func(next connect.UnaryFunc) connect.UnaryFunc {
		return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
			info, _ := connect.CallInfoForHandlerContext(ctx)
			info.ResponseHeader().Add("X-Protocol", request.Peer().Protocol)
			response, err := next(ctx, request)
			response.Header().Set("X-Seen", response.Any().(*text).GetValue())
			return response, err
		}
	})
	url, runs := answering(t, nil, earlier, once())
	for protocol, option := range map[string]connect.ClientOption{connect.ProtocolConnect: connect.WithProtoJSON(), connect.ProtocolGRPCWeb: connect.WithGRPCWeb()} {
		got := must(connect.NewClient[text, text](http.DefaultClient, url, option).CallUnary(t.Context(), keyed()))
		if h := got.Header(); h.Get("X-Seen") != "paid" || h.Get("X-Id") != "1" || got.Trailer().Get("X-Cost") != "2" || !slices.Equal(h["X-Protocol"], []string{protocol}) {
			t.Errorf("%s: got %v and %v", protocol, h, got.Trailer())
		}
	}
	if runs.Load() != 1 {
		t.Errorf("got %d runs, want 1", runs.Load())
	}
}

func TestHandlers429IsNotRepeatedByAnHTTPClient(t *testing.T) {
	shared := connect.NewError(connect.CodeResourceExhausted, errors.New("the bank is busy"))
	shared.Meta().Set("Weir-Not-Processed", "true")
	shared.Meta().Set("X-Bank", "busy")
	url, runs := answering(t, shared, once())
	_, err := connect.NewClient[text, text](must(retryclient.New(retryclient.Config{Backoff: quick})), url).CallUnary(t.Context(), connect.NewRequest(new(text)))
	if got := failed(err); runs.Load() != 1 || !slices.Equal(got.Field("Weir-Not-Processed"), []string{"false"}) || got.Field("X-Bank") == nil {
		t.Errorf("got %+v after %d runs, want the handler's error once, marked as processed", got, runs.Load())
	}
	if len(shared.Meta()) != 2 {
		t.Errorf("the handler's own error was changed to %v", shared.Meta())
	}
}

func TestRequestThatIsUsedAgainGetsANewKey(t *testing.T) {
	url, runs := answering(t, nil, once())
	retries := must(weirconnect.Client(retryclient.Config{AddIdempotencyKey: true}))
	c, request := connect.NewClient[text, text](http.DefaultClient, url, connect.WithInterceptors(retries)), connect.NewRequest(new(text))
	must(c.CallUnary(t.Context(), request))
	if must(c.CallUnary(t.Context(), request)); runs.Load() != 2 {
		t.Errorf("got %d runs of two payments", runs.Load())
	}
}

func TestIdempotentMethodIsRepeated(t *testing.T) {
	for level, want := range map[connect.IdempotencyLevel]int32{connect.IdempotencyUnknown: 1, connect.IdempotencyNoSideEffects: 4, connect.IdempotencyIdempotent: 4} {
		url, runs := answering(t, connect.NewError(connect.CodeUnavailable, nil))
		retries := must(weirconnect.Client(retryclient.Config{Backoff: quick}))
		_, err := connect.NewClient[text, text](http.DefaultClient, url, connect.WithIdempotency(level), connect.WithInterceptors(retries)).CallUnary(t.Context(), connect.NewRequest(new(text)))
		if connect.CodeOf(err) != connect.CodeUnavailable || runs.Load() != want {
			t.Errorf("%v: got %v after %d runs, want %d", level, err, runs.Load(), want)
		}
	}
}

func TestProxysErrorProvesNothing(t *testing.T) {
	for _, status := range []int{http.StatusTooManyRequests, http.StatusBadGateway, http.StatusOK} {
		var runs atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			runs.Add(1)
			http.Error(w, "from a proxy", status)
		}))
		retries := must(weirconnect.Client(retryclient.Config{Backoff: quick}))
		_, err := connect.NewClient[text, text](server.Client(), server.URL+rpctest.Pay, connect.WithInterceptors(retries)).CallUnary(t.Context(), connect.NewRequest(new(text)))
		if e, _ := errors.AsType[*retryclient.Error](err); e == nil || !e.MaybeProcessed || runs.Load() != 1 {
			t.Errorf("%d: got %v after %d runs, want one, which may have been processed", status, err, runs.Load())
		}
		server.Close()
	}
}
