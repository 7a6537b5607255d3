package middleware_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/weir/weir/middleware"
)

func networks(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

func TestCloudFrontsPortIsNoPartOfTheAddress(t *testing.T) {
	key := middleware.ByIP(middleware.IPConfig{TrustedProxies: networks("10.0.0.0/8"), Header: "CloudFront-Viewer-Address"})
	for value, want := range map[string]string{
		"2001:db8:3:4::5:50123":      "2001:db8:3:4::/64",
		"2001:db8:3:4:5:6:7:8:443":   "2001:db8:3:4::/64",
		"2001:db8::4:5:6:7:443":      "2001:db8::/64", // read whole, it is in 2001:db8:0:4::/64
		"2001:db8:3:4:::50123":       "2001:db8:3:4::/64",
		"[2001:db8:3:4::5]:50123":    "2001:db8:3:4::/64",
		"::ffff:198.51.100.10:46532": "198.51.100.10",
		"198.51.100.10:46532":        "198.51.100.10",
	} {
		if got := mustKey(t, key, requestFrom("10.0.0.1:1", "CloudFront-Viewer-Address", value)); got != want {
			t.Errorf("key of %s = %q, want %q", value, got, want)
		}
	}
}

func TestTrustingEveryAddressLetsNoClientChooseItsKey(t *testing.T) {
	for _, all := range [][]netip.Prefix{
		networks("0.0.0.0/0"), networks("::/0", "0.0.0.0/0"), networks("0.0.0.0/1", "128.0.0.0/1"), networks("::ffff:0:0/96"),
	} {
		key := middleware.ByIP(middleware.IPConfig{TrustedProxies: all, Logger: slog.New(slog.DiscardHandler)})
		for _, c := range [][3]string{
			{"10.0.0.1:1", "198.51.100.1, 203.0.113.7", "203.0.113.7"},
			{"10.0.0.1:1", "198.51.100.1, 192.168.0.7", "192.168.0.7"},
			{"203.0.113.7:1", "198.51.100.1", "203.0.113.7"},
		} {
			if got := mustKey(t, key, requestFrom(c[0], "X-Forwarded-For", c[1])); got != c[2] {
				t.Errorf("trusting %v, the key of %q from %s = %q, want %q", all, c[1], c[0], got, c[2])
			}
		}
	}
}

func TestClientsThatCollapseIntoOneKeyAreWarnedOfOnce(t *testing.T) {
	for name, c := range map[string]struct {
		trusted, peer string
		headers       []string // each takes the client's number
		names         string   // the proxy in the warning; empty for none
	}{
		"IPv6 loopback":            {"127.0.0.1/32", "[::1]:1", []string{"198.51.100.%d"}, "::1"},
		"Google's load balancer":   {"35.191.0.0/16", "35.191.0.9:1", []string{"198.51.100.%d,192.0.2.80"}, "192.0.2.80"},
		"a second private proxy":   {"10.1.0.0/16", "10.1.0.1:1", []string{"198.51.100.%d, 10.2.0.1", "203.0.113.%d"}, "10.2.0.1"},
		"a public proxy":           {"10.0.0.0/8", "192.0.2.80:1", []string{"198.51.100.%d"}, "192.0.2.80"},
		"all is well":              {"10.0.0.0/8", "10.0.0.1:1", []string{"198.51.100.%d"}, ""},
		"one client makes them up": {"10.0.0.0/8", "10.0.0.1:1", []string{"198.51.100.%d, 192.0.2.80", "203.0.113.%d"}, ""},
	} {
		var log bytes.Buffer
		key := middleware.ByIP(middleware.IPConfig{TrustedProxies: networks(c.trusted), Logger: slog.New(slog.NewTextHandler(&log, nil))})
		for i := range 100 {
			for _, header := range c.headers {
				mustKey(t, key, requestFrom(c.peer, "X-Forwarded-For", fmt.Sprintf(header, i)))
			}
		}
		got, mend := log.String(), c.names+" is yours, add it to IPConfig.TrustedProxies"
		if c.names == "" && got != "" || c.names != "" && (strings.Count(got, "\n") != 1 || !strings.Contains(got, mend)) {
			t.Errorf("%s: got the log %q, want one line for the proxy %q", name, got, c.names)
		}
	}
}

func BenchmarkByIP(b *testing.B) {
	// The context is as deep as a server's.
	ctx := context.WithValue(context.WithValue(context.Background(), http.ServerContextKey, new(http.Server)), http.LocalAddrContextKey, new(int))
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ctx, cancel = context.WithCancel(ctx)
	defer cancel()
	key, r := middleware.ByIP(middleware.IPConfig{}), requestFrom("203.0.113.7:50123", "Accept", "*/*").WithContext(ctx)
	for b.Loop() {
		_, _ = key(r)
	}
}
