package prom_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weir/weir/metrics/prom"
	"github.com/weir/weir/ratelimit"
)

func Example() {
	metrics := prom.New(prom.Config{})
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics)

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	limiter, err := ratelimit.New(ratelimit.Config{
		Name:   "api",
		Limits: []ratelimit.Limit{ratelimit.PerDay(2)},
		Hooks:  []ratelimit.Hook{metrics.ObserveLimit},
	})
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		_, _ = limiter.Allow(context.Background(), "alice")
	}

	scrape := httptest.NewRecorder()
	mux.ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "weir_ratelimit") && !strings.HasSuffix(line, " 0\n") {
			fmt.Print(line)
		}
	}
	// Output:
	// weir_ratelimit_decisions_total{degraded="false",limiter="api",outcome="allowed",shadow="false"} 2
	// weir_ratelimit_decisions_total{degraded="false",limiter="api",outcome="refused",shadow="false"} 1
}
