// Command client times a whole GET that succeeds first time, over net/http on loopback:
//
//	go run ./client
package main

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/weir/weir/bench/internal/compare"
	"github.com/weir/weir/retryclient"
)

func contender(name, url string, client *http.Client) compare.Contender {
	return compare.Contender{Name: name, Run: func(_, n int) {
		req, err := http.NewRequest(http.MethodGet, url, nil)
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
			_, _ = io.Copy(io.Discard, resp.Body)
			resp.Body.Close()
		}
	}}
}

func measure(title, url string, callers int) {
	inner := &http.Transport{MaxIdleConnsPerHost: callers}
	defer inner.CloseIdleConnections()
	weir, err := retryclient.New(retryclient.Config{Transport: inner})
	if err != nil {
		log.Fatal(err)
	}
	hashicorp := retryablehttp.NewClient()
	hashicorp.HTTPClient, hashicorp.Logger = &http.Client{Transport: inner}, nil
	results := compare.Run(compare.Plan{Callers: callers, Rounds: 21},
		contender("Weir", url, weir),
		contender("go-retryablehttp", url, hashicorp.StandardClient()),
		contender("failsafe-go", url, &http.Client{Transport: failsafehttp.NewRoundTripper(inner, failsafehttp.NewRetryPolicyBuilder().Build())}), //nolint:bodyclose // a policy, not a response
	)
	speed := compare.Print(title, results[0], results[1:]...)
	compare.Verdict(speed >= 0.9, "0.9x the best peer (%.2fx)", speed)
}

func main() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"id":1,"name":"thing"}`)
	}))
	defer server.Close()
	measure("A whole GET on loopback, one caller", server.URL+"/v1/things", 1)
	measure("A whole GET on loopback, eight callers", server.URL+"/v1/things", 8)
}
