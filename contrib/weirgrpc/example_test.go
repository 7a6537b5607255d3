package weirgrpc_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/contrib/weirgrpc"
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

	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(weirgrpc.UnaryServer(limit, once)),
		grpc.ChainStreamInterceptor(weirgrpc.StreamServer(limit)),
	)
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = server.Serve(ln) }()
	defer server.Stop()

	addr, creds := ln.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())
	retries, err := weirgrpc.UnaryClient(retryclient.Config{})
	if err != nil {
		log.Fatal(err)
	}
	conn, err := grpc.NewClient(addr, creds, grpc.WithChainUnaryInterceptor(retries))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	ctx := metadata.AppendToOutgoingContext(context.Background(), "idempotency-key", "order-1")
	for range 3 {
		var trailer metadata.MD
		_, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{}, grpc.Trailer(&trailer))
		fmt.Println(status.Code(err), trailer["idempotent-replayed"])
	}
	// Output:
	// OK []
	// OK [true]
	// ResourceExhausted []
}
