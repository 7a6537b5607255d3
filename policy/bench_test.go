package policy_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/weir/weir/policy"
)

func manyRules(b *testing.B, n int) string {
	routes := make([]string, n)
	for i := range routes {
		routes[i] = fmt.Sprintf("GET /v1/r%d/{id}: {limits: 1000000000/s}", i)
	}
	path := filepath.Join(b.TempDir(), "policy.yaml")
	if err := os.WriteFile(path, []byte(rules(routes...)), 0o600); err != nil {
		b.Fatal(err)
	}
	return path
}

func BenchmarkWrap(b *testing.B) {
	for _, n := range []int{1, 1000} {
		p, err := policy.Load(manyRules(b, n), policy.Config{})
		if err != nil {
			b.Fatal(err)
		}
		handler := p.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		for name, line := range map[string]string{"limited": "/v1/r0/7", "unmatched": "/v2/r0/7"} {
			b.Run(fmt.Sprintf("%s/rules=%d", name, n), func(b *testing.B) {
				b.ReportAllocs()
				w, r := httptest.NewRecorder(), request(line)
				for b.Loop() {
					clear(w.Header())
					handler.ServeHTTP(w, r)
				}
			})
		}
	}
}

func BenchmarkLoad(b *testing.B) {
	path := manyRules(b, 1000)
	for b.Loop() {
		if _, err := policy.Load(path, policy.Config{}); err != nil {
			b.Fatal(err)
		}
	}
}
