package retryclient_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/weir/weir/retryclient"
)

func BenchmarkFirstSuccess(b *testing.B) {
	for name, timeout := range map[string]time.Duration{"default": 0, "no timeout": -1} {
		b.Run(name, func(b *testing.B) {
			resp, body, req := new(http.Response), &countedBody{}, request(b.Context(), "GET", api, nil)
			h := http.Header{"Content-Type": {"application/json"}}
			transport := newClient(b, step(func(*http.Request) (*http.Response, error) {
				*resp = http.Response{StatusCode: http.StatusOK, Header: h, Body: body}
				return resp, nil
			}), retryclient.Config{AttemptTimeout: timeout}).Transport
			for b.Loop() {
				resp, _ := transport.RoundTrip(req)
				resp.Body.Close()
			}
		})
	}
}
