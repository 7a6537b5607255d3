// Command memory is a user's program that keeps its state in memory. CI builds it
// outside the module, and checks that it links no Redis, YAML or Prometheus code.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/go-chi/chi/v5"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient"
)

func main() {
	r := chi.NewRouter()
	r.Use(middleware.LimitByIP(ratelimit.PerMinute(100)))
	r.Get("/", func(http.ResponseWriter, *http.Request) {})
	server := httptest.NewServer(r)
	defer server.Close()

	client, err := retryclient.New(retryclient.Config{})
	if err != nil {
		log.Fatal(err)
	}
	resp, err := client.Get(server.URL)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	if left := resp.Header.Get("X-RateLimit-Remaining"); left != "99" {
		log.Fatalf("got %s with %q remaining, want 99", resp.Status, left)
	}
	fmt.Println("memory: limited")
}
