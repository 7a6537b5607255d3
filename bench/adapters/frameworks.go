package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"

	"connectrpc.com/connect"
	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v5"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/weir/weir/bench/internal/compare"
	"github.com/weir/weir/bench/internal/sink"
	"github.com/weir/weir/contrib/weirconnect"
	"github.com/weir/weir/contrib/weirecho"
	"github.com/weir/weir/contrib/weirgin"
	"github.com/weir/weir/contrib/weirgrpc"
)

const (
	route     = "/users/:id"
	procedure = "/shop.Users/Get"
)

// Each framework serves one call in this process, through its adapter unless the wrapper is nil.
var frameworks = []struct {
	name string
	with func(name string, w wrapper) compare.Contender
}{
	{"Gin", func(name string, w wrapper) compare.Contender {
		if w == nil {
			return requests(name, ginWith(route), route, 1, http.StatusOK)
		}
		return requests(name, ginWith(route, weirgin.Wrap(w)), route, 1, http.StatusOK)
	}},
	{"Echo", func(name string, w wrapper) compare.Contender {
		e := echo.New()
		if w != nil {
			e.Use(weirecho.Wrap(w))
		}
		e.POST(route, func(c *echo.Context) error { return c.NoContent(http.StatusOK) })
		return requests(name, e, route, 1, http.StatusOK)
	}},
	{"Connect", func(name string, w wrapper) compare.Contender {
		var options []connect.HandlerOption
		if w != nil {
			options = append(options, connect.WithInterceptors(weirconnect.Server(w)))
		}
		get := func(_ context.Context, m *emptypb.Empty) (*emptypb.Empty, error) { return m, nil }
		return requests(name, connect.NewUnaryHandlerSimple(procedure, get, options...), procedure, 1, http.StatusOK)
	}},
	{"a gRPC handler", grpcWith},
}

func ginWith(route string, middleware ...gin.HandlerFunc) http.Handler {
	r := gin.New()
	r.Use(middleware...)
	r.POST(route, func(c *gin.Context) { c.Status(http.StatusOK) })
	return r
}

// grpcWith calls the interceptor itself, with the metadata and peer that grpc-go
// gives it, since a real call's time would drown a microsecond.
func grpcWith(name string, w wrapper) compare.Contender {
	intercept := func(ctx context.Context, m any, _ *grpc.UnaryServerInfo, h grpc.UnaryHandler) (any, error) {
		return h(ctx, m)
	}
	if w != nil {
		intercept = weirgrpc.UnaryServer(w)
	}
	ctx := peer.NewContext(context.Background(), &peer.Peer{Addr: &net.TCPAddr{IP: net.IPv4(198, 18, 0, 1), Port: 51000}})
	ctx = metadata.NewIncomingContext(ctx, metadata.Pairs(":authority", "shop.test", "content-type", "application/grpc", "user-agent", "grpc-go", "authorization", "Bearer a"))
	info, message := &grpc.UnaryServerInfo{FullMethod: procedure}, new(emptypb.Empty)
	return compare.Contender{Name: name, Run: func(_, n int) {
		for range n {
			_, err := intercept(ctx, message, info, func(_ context.Context, m any) (any, error) { return m, nil })
			check(err == nil, name, err)
		}
	}}
}

// requests posts from each of the addresses in turn, after one request from each.
func requests(name string, h http.Handler, path string, addresses, status int) compare.Contender {
	w, r := sink.New(), httptest.NewRequest(http.MethodPost, path, nil)
	r.Header.Set("Content-Type", "application/proto")
	r.Body = io.NopCloser(new(bytes.Reader))
	send := func(addr string) {
		w.Reset()
		r.RemoteAddr = addr
		h.ServeHTTP(w, r)
	}
	addrs, at := make([]string, addresses), 0
	for i := range addrs {
		addrs[i] = fmt.Sprintf("198.18.%d.%d:51000", i/256, i%256)
		send(addrs[i])
	}
	return compare.Contender{Name: name, Run: func(_, n int) {
		for range n {
			at = (at + 1) % addresses
			if send(addrs[at]); max(w.Status, http.StatusOK) != status {
				check(false, name, w.Status)
			}
		}
	}}
}
