package policy_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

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
