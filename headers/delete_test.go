package headers_test

import (
	"maps"
	"net/http"
	"slices"
	"testing"

	"github.com/weir/weir/headers"
)

func TestDeleteRateLimitRemovesEveryVendorsQuota(t *testing.T) {
	h := http.Header{}
	for _, name := range []string{
		"RateLimit", "RateLimit-Policy", "X-RateLimit-Remaining-Tokens", "X-Rate-Limit-Reset", "anthropic-ratelimit-requests-limit", "Retry-After",
	} {
		h.Set(name, "1")
	}
	if headers.DeleteRateLimit(h); !slices.Equal(slices.Collect(maps.Keys(h)), []string{"Retry-After"}) {
		t.Errorf("got %v, want only Retry-After", h)
	}
}
