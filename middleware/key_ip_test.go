package middleware_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	chimw "github.com/go-chi/chi/v5/middleware"

	"github.com/weir/weir/middleware"
)

type clientIPCase struct {
	Name      string
	Remote    string `json:"remote_addr"`
	Trusted   []netip.Prefix
	Header    string
	Headers   map[string][]string `json:"request_headers"`
	SameKeyAs string              `json:"same_key_as"`
}

func (c clientIPCase) run(t *testing.T) {
	r := requestFrom(c.Remote)
	for name, lines := range c.Headers {
		r.Header[http.CanonicalHeaderKey(name)] = lines
	}
	got := mustKey(t, middleware.ByIP(middleware.IPConfig{TrustedProxies: c.Trusted, Header: c.Header, Logger: slog.New(slog.DiscardHandler)}), r)
	if want := mustKey(t, middleware.ByIP(middleware.IPConfig{}), requestFrom(c.SameKeyAs)); got != want {
		t.Errorf("key of %+v = %q, want %q", c, got, want)
	}
}

func TestClientIPCases(t *testing.T) {
	text, err := os.ReadFile("../testdata/client-ip.json")
	if err != nil {
		t.Fatal(err)
	}
	var cases []clientIPCase
	if err := json.Unmarshal(text, &cases); err != nil || len(cases) == 0 {
		t.Fatalf("read %d cases: %v", len(cases), err)
	}
	for _, c := range cases {
		t.Run(c.Name, c.run)
	}
}

func TestClientTextInsideAProxysForwardedElementNamesNoClient(t *testing.T) {
	for _, element := range []string{
		`for=203.0.113.7;host="x,for=198.51.100.1"`,
		`for=203.0.113.7;host="x;for=198.51.100.1"`,
		`for=203.0.113.7;host="x\",for=198.51.100.1;a=\"b"`,
		`for=203.0.113.7;host="x,for=198.51.100.1;\\"`,
	} {
		t.Run(element, clientIPCase{
			Remote: "10.0.0.1:1", Trusted: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}, Header: "forwarded",
			Headers: map[string][]string{"Forwarded": {element}}, SameKeyAs: "203.0.113.7",
		}.run)
	}
}

func TestTrustedProxiesMayBeMappedOrUnmasked(t *testing.T) {
	for _, prefix := range []string{"::ffff:10.0.0.0/104", "10.9.9.9/8"} {
		t.Run(prefix, clientIPCase{
			Remote: "10.0.0.1:1", Trusted: []netip.Prefix{netip.MustParsePrefix(prefix)},
			Headers: map[string][]string{"X-Forwarded-For": {"203.0.113.7"}}, SameKeyAs: "203.0.113.7",
		}.run)
	}
}

func TestIPKeysAreSpelledAsDocumented(t *testing.T) {
	for _, c := range []struct {
		remote string
		bits   int
		want   string
	}{
		{"203.0.113.7:1", 0, "203.0.113.7"},
		{"1.1.1.1:1", 8, "1.1.1.1"},
		{"[2001:db8:1:2::9]:1", 0, "2001:db8:1:2::/64"},
		{"[2001:db8:1:3::9]:1", 0, "2001:db8:1:3::/64"},
		{"[2001:db8:1:3::9]:1", 48, "2001:db8:1::/48"},
		{"[2001:db8:1:3::9]:1", 128, "2001:db8:1:3::9/128"},
		{"[64:ff9b::203.0.113.7]:1", 0, "203.0.113.7"},
	} {
		if got := mustKey(t, middleware.ByIP(middleware.IPConfig{IPv6Bits: c.bits}), requestFrom(c.remote)); got != c.want {
			t.Errorf("key of %s with %d bits = %q, want %q", c.remote, c.bits, got, c.want)
		}
	}
}

func TestRequestWithNoAddressLacksItsKey(t *testing.T) {
	for _, remote := range []string{"", "pipe", "example.com:80"} {
		_, err := middleware.ByIP(middleware.IPConfig{})(requestFrom(remote))
		wantKeyError(t, err, "missing_key", "IP address")
	}
}

func TestByIPUsesTheAddressThatChiResolved(t *testing.T) {
	type otherKey struct{}
	key := middleware.ByIP(middleware.IPConfig{})
	var got string
	h := chimw.ClientIPFromXFF("192.0.2.0/24")(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		ctx := context.WithValue(context.WithoutCancel(r.Context()), otherKey{}, netip.MustParseAddr("198.51.100.9"))
		ctx, cancel := context.WithTimeout(ctx, time.Hour)
		defer cancel()
		got = mustKey(t, key, r.WithContext(ctx))
	}))
	for _, c := range [][2]string{{"junk", "192.0.2.1"}, {"203.0.113.7", "203.0.113.7"}, {"2001:db8::1", "2001:db8::/64"}, {"junk", "192.0.2.1"}} {
		h.ServeHTTP(httptest.NewRecorder(), requestFrom("192.0.2.1:1", "X-Forwarded-For", c[0]))
		if got != c[1] {
			t.Errorf("key with X-Forwarded-For %q = %q, want %q", c[0], got, c[1])
		}
	}
}

func TestTrustedProxyIsLookedBehindWhenChiOnlyRepeatsThePeer(t *testing.T) {
	key := middleware.ByIP(middleware.IPConfig{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}})
	h := chimw.ClientIPFromRemoteAddr(showKey(key)(reached))
	replyTo(t, h, requestFrom("10.0.0.1:1", "X-Forwarded-For", "203.0.113.7")).has("Key", "203.0.113.7")
}

func TestUntrustedPrivateProxyIsLoggedOnce(t *testing.T) {
	for _, c := range []struct {
		name     string
		r        *http.Request
		trusted  []netip.Prefix
		warnings int
	}{
		{"private", requestFrom("10.0.0.1:1", "X-Forwarded-For", "203.0.113.7", "X-Real-IP", "203.0.113.7"), nil, 1},
		{"loopback", requestFrom("[::1]:1", "Forwarded", "for=203.0.113.7"), nil, 1},
		{"public", requestFrom("203.0.113.9:1", "X-Forwarded-For", "203.0.113.7"), nil, 0},
		{"no header", requestFrom("10.0.0.1:1"), nil, 0},
		{"another proxy trusted", requestFrom("10.0.0.1:1", "X-Forwarded-For", "203.0.113.7"), []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}, 0},
	} {
		var log bytes.Buffer
		key := middleware.ByIP(middleware.IPConfig{TrustedProxies: c.trusted, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		for range 3 {
			mustKey(t, key, c.r)
		}
		if got := strings.Count(log.String(), "IPConfig.TrustedProxies"); got != c.warnings {
			t.Errorf("%s: %d warnings, want %d:\n%s", c.name, got, c.warnings, &log)
		}
	}
}

func TestUnixSocketPeerIsOneClientOrATrustedProxy(t *testing.T) {
	dir, err := os.MkdirTemp("", "weir") // t.TempDir is too long for a socket's name
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "s")
	l, err := net.Listen("unix", socket)
	if err != nil {
		t.Skipf("no Unix sockets here: %v", err)
	}
	var log bytes.Buffer
	plain := middleware.ByIP(middleware.IPConfig{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	trusting := middleware.ByIP(middleware.IPConfig{TrustUnixSocket: true})
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a, _ := plain(r)
		b, _ := trusting(r)
		fmt.Fprint(w, a, " ", b, " ", strings.Count(log.String(), "TrustUnixSocket"))
	})}
	go server.Serve(l) //nolint:errcheck // it ends with Close
	defer server.Close()
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }}
	defer transport.CloseIdleConnections()

	for _, c := range [][2]string{{"", "unix unix 1"}, {"198.51.100.1, 203.0.113.7", "unix 203.0.113.7 1"}} {
		r, _ := http.NewRequest(http.MethodGet, "http://socket/", nil)
		r.Header.Set("X-Forwarded-For", c[0])
		resp, err := transport.RoundTrip(r)
		if err != nil {
			t.Fatal(err)
		}
		got, _ := io.ReadAll(resp.Body)
		resp.Body.Close()
		if string(got) != c[1] {
			t.Errorf("keys and warnings with X-Forwarded-For %q = %q, want %q", c[0], got, c[1])
		}
	}
}

func FuzzTextLeftOfTheClientChangesNothing(f *testing.F) {
	for _, seed := range []string{"", `for="`, `\`, "10.0.0.3", `a="\",`} {
		f.Add(seed)
	}
	trusted := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	f.Fuzz(func(t *testing.T, text string) {
		for header, appended := range map[string]string{"X-Forwarded-For": "203.0.113.7, 10.0.0.2", "Forwarded": `for="203.0.113.7:1";proto=https`} {
			key := middleware.ByIP(middleware.IPConfig{TrustedProxies: trusted, Header: header})
			if got := mustKey(t, key, requestFrom("10.0.0.1:1", header, text+", "+appended)); got != "203.0.113.7" {
				t.Errorf("%s after %q gives the key %q, want 203.0.113.7", header, text, got)
			}
		}
	})
}

func FuzzIPv4PeersAreReadAsNetipReadsThem(f *testing.F) {
	for _, seed := range []string{
		"0.0.0.0", "255.255.255.255", "256.1.1.1", "1.2.3", "1.2.3.", "1.2.3.4.", "1.2.3.4.5", "01.2.3.4", "1.2.3.04", "1.2.3.1000", "1..3.4", "1.2.3.4x", "1,2.3.4",
	} {
		f.Add(seed)
	}
	key := middleware.ByIP(middleware.IPConfig{})
	f.Fuzz(func(t *testing.T, host string) {
		if strings.ContainsAny(host, ":[@/") {
			t.Skip()
		}
		want := ""
		if addr, err := netip.ParseAddr(host); err == nil {
			want = addr.String()
		}
		for _, remote := range []string{host, host + ":80"} {
			if got, _ := key(requestFrom(remote)); got != want {
				t.Errorf("key of %q = %q, want %q", remote, got, want)
			}
		}
	})
}
