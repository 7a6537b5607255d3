package weirotel_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/weir/weir/contrib/weirotel"
	"github.com/weir/weir/retryclient"
)

func Example() {
	observer, err := weirotel.New(weirotel.Config{})
	if err != nil {
		log.Fatal(err)
	}
	client, err := retryclient.New(retryclient.Config{
		Hooks:     []retryclient.Hook{observer.ObserveClient},
		Transport: weirotel.NewTransport(http.DefaultTransport),
	})
	if err != nil {
		log.Fatal(err)
	}

	statuses := make(chan int, 2)
	statuses <- http.StatusServiceUnavailable
	statuses <- http.StatusOK
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(<-statuses) }))
	defer server.Close()

	spans := tracetest.NewSpanRecorder()
	ctx, checkout := trace.NewTracerProvider(trace.WithSpanProcessor(spans)).Tracer("shop").Start(context.Background(), "checkout")
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
	if response, err := client.Do(request); err == nil {
		response.Body.Close()
	}
	checkout.End()

	for _, span := range spans.Ended() {
		for _, a := range span.Attributes() {
			if a.Key == "http.request.resend_count" {
				fmt.Println(a.Key, a.Value.AsInt64())
			}
		}
		for _, event := range span.Events() {
			fmt.Println(span.Name(), event.Name, event.Attributes[0].Value.AsString())
		}
	}
	// Output:
	// http.request.resend_count 1
	// checkout weir.client attempt
	// checkout weir.client retry
	// checkout weir.client attempt
}
