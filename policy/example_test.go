package policy_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/retryclient"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	byAccount := middleware.ByHeader("Account")
	planOf := func(*http.Request) (string, error) { return "free", nil }
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/search", func(http.ResponseWriter, *http.Request) {})

	p, err := policy.Load("testdata/policy.yaml", policy.Config{
		Keys: map[string]middleware.KeyFunc{"account": byAccount},
		Plan: planOf,
	})
	if err != nil {
		log.Fatal(err)
	}
	go p.Watch(ctx)
	handler := p.Wrap(mux) // or, with chi, r.Use(p.Wrap)

	for range 3 {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/v1/search", nil)
		r.Header.Set("Account", "ann")
		handler.ServeHTTP(w, r)
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 200 600
	// 200 200
	// 429 200
}

func ExamplePolicy_Usage() {
	ctx := context.Background()
	p, err := policy.Load("testdata/additions.yaml", policy.Config{
		Keys:   map[string]middleware.KeyFunc{"account": middleware.ByHeader("Account")},
		Plan:   func(*http.Request) (string, error) { return "pro", nil },
		Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Fatal(err)
	}
	r := httptest.NewRequest(http.MethodPost, "/v1/search", nil)
	r.Header = http.Header{"Account": {"acme"}, "X-User": {"ann"}}
	p.Wrap(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), r)

	err = p.Block(ctx, "account", "acme", time.Hour)
	if err != nil {
		log.Fatal(err)
	}
	usage, err := p.Usage(ctx, "account", "acme", "pro")
	if err != nil {
		log.Fatal(err)
	}
	month := usage[0].Limits[1]
	fmt.Println(month.Used, "of", month.Limit, "blocked for", month.BlockedFor.Round(time.Hour))
	// Output: 10 of 500000/month day=15 zone=Europe/Berlin blocked for 1h0m0s
}

func ExampleLoad_targets() {
	sign := func(out, _ *http.Request) error {
		out.Header.Set("Authorization", "Bearer sk-example")
		return nil
	}
	transport, err := retryclient.NewTransport(retryclient.Config{
		Targets: []retryclient.Target{{Name: "billing", Rewrite: sign}},
	})
	if err != nil {
		log.Fatal(err)
	}
	p, err := policy.Load("testdata/targets.yaml", policy.Config{Transport: transport})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Shutdown(context.Background()) //nolint:errcheck // slots in memory always come back

	for _, t := range transport.Targets() {
		fmt.Println(t.Name, t.URL, t.Fallbacks)
	}
	// Output:
	// billing https://billing.example.com/v1 [billing-eu]
	// billing-eu https://eu.billing.example.com/v1 []
}

func ExampleError() {
	_, err := policy.Load("testdata/broken.yaml", policy.Config{})
	fmt.Println(err)
	if e, ok := errors.AsType[*policy.Error](err); ok {
		fmt.Println(len(e.Problems), "problems, the first on line", e.Problems[0].Line)
	}
	// Output:
	// testdata/broken.yaml:4:5: rules["POST /login"].limts: unknown field "limts"; did you mean "limits"?
	// testdata/broken.yaml:6:20: rules["/v1/"].limits[1]: limit "1000": the period is missing; write it as in 1000/min
	// 2 problems, the first on line 4
}
