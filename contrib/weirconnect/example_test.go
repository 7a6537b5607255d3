package weirconnect_test

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/weir/weir/contrib/weirconnect"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient"
)

func Example() {
	runner, err := idempotency.New(idempotency.Config{})
	if err != nil {
		log.Fatal(err)
	}
	limit := middleware.LimitByIP(ratelimit.PerHour(2))
	once := middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: middleware.SharedScope()})

	forHandlers := connect.WithInterceptors(weirconnect.Server(limit, once))
	retries, err := weirconnect.Client(retryclient.Config{})
	if err != nil {
		log.Fatal(err)
	}
	forClients := connect.WithInterceptors(retries)

	const procedure = "/shop.Payments/Pay"
	server := httptest.NewServer(connect.NewUnaryHandlerSimple(procedure, func(context.Context, *emptypb.Empty) (*emptypb.Empty, error) {
		fmt.Println("the handler runs")
		return nil, connect.NewError(connect.CodeFailedPrecondition, nil)
	}, forHandlers))
	defer server.Close()
	client := connect.NewClient[emptypb.Empty, emptypb.Empty](server.Client(), server.URL+procedure, forClients)
	for range 3 {
		request := connect.NewRequest(&emptypb.Empty{})
		request.Header().Set("Idempotency-Key", "order-1")
		_, err := client.CallUnary(context.Background(), request)
		fmt.Println(connect.CodeOf(err))
	}
	// Output:
	// the handler runs
	// failed_precondition
	// failed_precondition
	// resource_exhausted
}
