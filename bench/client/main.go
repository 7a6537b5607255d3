// Command client measures what a retrying client adds to a GET that succeeds
// first time, over a stub transport:
//
//	go run ./client
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"

	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/weir/weir/bench/internal/compare"
	"github.com/weir/weir/retryclient"
)

// stub answers at once. Like a real transport it looks at the context, and gives
// a new response with headers and a body to close.
type stub struct {
	header http.Header
	// derives makes it derive a context from the request's, as net/http does. That
	// costs more under a context that can be cancelled, such as a timed attempt's.
	derives bool
}

type emptyBody struct{ http.Response }

func (*emptyBody) Read(p []byte) (int, error) { return http.NoBody.Read(p) }
func (*emptyBody) Close() error               { return nil }

func (s stub) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	if s.derives {
		_, cancel := context.WithCancel(req.Context())
		defer cancel()
	}
	r := new(emptyBody)
	r.Response = http.Response{StatusCode: http.StatusOK, ProtoMajor: 1, Header: s.header, Body: r, Request: req}
	return &r.Response, nil
}

func contender(name string, client *http.Client) compare.Contender {
	return compare.Contender{Name: name, Run: func(_, n int) {
		req, err := http.NewRequest(http.MethodGet, "http://127.0.0.1:8080/v1/things", nil)
		if err != nil {
			log.Fatal(err)
		}
		req.Header.Set("Accept", "application/json")
		req.Header.Set("Authorization", "Bearer token")
		for range n {
			resp, err := client.Do(req)
			if err != nil || resp.StatusCode != http.StatusOK {
				log.Fatalf("%s: response %v, error %v", name, resp, err)
			}
			resp.Body.Close()
		}
	}}
}

func weir(cfg retryclient.Config) *http.Client {
	client, err := retryclient.New(cfg)
	if err != nil {
		log.Fatal(err)
	}
	return client
}

func measure(title string, callers int, derives bool) {
	judged := callers == 1 && !derives
	inner := stub{http.Header{"Content-Type": {"application/json"}, "Date": {"Thu, 01 Jan 2026 00:00:00 GMT"}, "Content-Length": {"0"}}, derives}
	hashicorp := retryablehttp.NewClient()
	hashicorp.HTTPClient, hashicorp.Logger = &http.Client{Transport: inner}, nil
	results := compare.Run(compare.Plan{Callers: callers, Rounds: 21},
		contender("bare", &http.Client{Transport: inner}),
		contender("Weir", weir(retryclient.Config{Transport: inner})),
		contender("Weir", weir(retryclient.Config{Transport: inner, AttemptTimeout: -1})),
		contender("go-retryablehttp", hashicorp.StandardClient()),
		contender("failsafe-go", &http.Client{Transport: failsafehttp.NewRoundTripper(inner, failsafehttp.NewRetryPolicyBuilder().Build())}), //nolint:bodyclose // a policy, not a response
	)
	bare := results[0]
	standard, untimed := results[1].Minus(bare), results[2].Minus(bare)
	peers := []compare.Result{results[3].Minus(bare), results[4].Minus(bare)}

	speed := compare.Print(fmt.Sprintf("%s, default settings (added to a bare client's %.0f ns)", title, bare.Median()), standard, peers...)
	if judged {
		compare.Verdict(speed > 1, "faster than both (%.2fx)", speed)
		compare.Verdict(standard.Allocs+0.5 < min(peers[0].Allocs, peers[1].Allocs), "fewer allocations than both (%.0f)", standard.Allocs)
	}
	speed = compare.Print(title+", attempt timeout off", untimed, peers...)
	if judged {
		compare.Verdict(speed >= 3, "3x faster than both (%.2fx)", speed)
		compare.Verdict(untimed.Allocs < 2.5, "at most 2 allocations (%.0f)", max(untimed.Allocs, 0))
	}
}

func main() {
	measure("One caller", 1, false)
	measure("Eight callers", 8, false)
	measure("One caller, and a stub that derives a context", 1, true)
}
