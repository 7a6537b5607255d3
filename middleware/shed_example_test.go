package middleware_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit/shed"
)

func ExampleShed() {
	r := chi.NewRouter()

	shedder, err := shed.New(shed.Config{Name: "api"})
	if err != nil {
		log.Fatal(err)
	}
	r.Use(middleware.Shed(shedder, middleware.ShedConfig{
		Priority: func(r *http.Request) shed.Priority {
			if r.URL.Path == "/checkout" {
				return shed.PriorityHigh
			}
			return shed.PriorityNormal
		},
		Tenant: middleware.ByIP(middleware.IPConfig{}),
	}))

	r.Post("/checkout", func(http.ResponseWriter, *http.Request) {
		fmt.Println(shedder.Stats().InFlight, "in flight")
	})
	r.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/checkout", nil))
	// Output: 1 in flight
}

func ExampleDeadline() {
	search := func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done() // as a query would, that takes too long
	}
	r := chi.NewRouter()

	r.Use(middleware.Deadline(10*time.Second, middleware.DeadlineConfig{}))
	r.With(middleware.Deadline(2*time.Second, middleware.DeadlineConfig{})).Get("/search", search)

	req, answer := httptest.NewRequest(http.MethodGet, "/search", nil), httptest.NewRecorder()
	req.Header.Set("X-Request-Timeout-Ms", "5")
	r.ServeHTTP(answer, req)
	fmt.Println(answer.Code)
	// Output: 504
}
