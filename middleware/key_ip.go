package middleware

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/weir/weir/internal/chiip"
)

// IPConfig configures [ByIP]. The zero value trusts no proxy.
type IPConfig struct {
	// TrustedProxies are the networks of your own proxies. Header is read only
	// when the request comes from one of them. Empty means none.
	//
	// A network as wide as 0.0.0.0/0 holds the clients too. So it trusts only a peer
	// with a private address, and takes the address that this peer added.
	TrustedProxies []netip.Prefix

	// TrustUnixSocket trusts a peer on a Unix socket as a proxy. False means
	// that all such peers are one client, with the key "unix".
	TrustUnixSocket bool

	// Header is the one header in which your proxies name the client: a list of
	// addresses, a single one such as CF-Connecting-IP or CloudFront-Viewer-Address,
	// or RFC 7239's Forwarded. They must append to it or overwrite it.
	// Empty means X-Forwarded-For.
	Header string

	// IPv6Bits is the length of the prefix that makes one IPv6 client, from 1 to
	// 128. Zero means 64, the least that a provider gives one subscriber.
	IPv6Bits int

	// Logger gets one warning if clients seem to share the key of a proxy that
	// is not trusted. Nil means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

// ByIP keys a request by its client's address: "203.0.113.7" for IPv4, and a
// prefix such as "2001:db8:1:2::/64" for IPv6.
//
// If one of chi's ClientIPFrom wrappers has resolved an address other than the
// peer's, that is the client. Otherwise it is the peer or, if the peer is a
// trusted proxy, the rightmost address in the header that is not one. What a
// client puts to the left of that is never read.
func ByIP(cfg IPConfig) KeyFunc {
	if cfg.IPv6Bits < 0 || cfg.IPv6Bits > 128 {
		panic(fmt.Sprintf("middleware: IPConfig.IPv6Bits is %d; use 1 to 128, or 0 for 64", cfg.IPv6Bits))
	}
	k := &ipKeys{
		trustUnix: cfg.TrustUnixSocket,
		header:    keyHeaderName("IPConfig.Header", cmp.Or(cfg.Header, "X-Forwarded-For")),
		bits:      cmp.Or(cfg.IPv6Bits, 64),
		log:       cfg.Logger,
	}
	for i, p := range cfg.TrustedProxies {
		if !p.IsValid() {
			panic(fmt.Sprintf(`middleware: IPConfig.TrustedProxies[%d] is not a valid prefix; use one like netip.MustParsePrefix("10.0.0.0/8")`, i))
		}
		if p.Addr().Is4In6() && p.Bits() >= 96 {
			p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
		}
		if p.Bits() < 7 || p.Bits() == 7 && p.Addr().Is4() { // the widest private networks are 10/8 and fc00::/7
			k.wide = append(k.wide, p)
		} else {
			k.trusted = append(k.trusted, p)
		}
	}
	return k.key
}

type ipKeys struct {
	trusted   []netip.Prefix
	wide      []netip.Prefix
	trustUnix bool
	header    string
	bits      int
	log       *slog.Logger
	chi       chiip.Reader
	suspects  suspects
	warned    atomic.Bool
}

func (k *ipKeys) key(r *http.Request) (string, error) {
	addr, text := parseHop(r.RemoteAddr)
	if resolved := k.chi.Addr(r.Context()); resolved.IsValid() {
		// If chi only repeats the peer, that may still be a proxy.
		if resolved = resolved.Unmap().WithZone(""); resolved != addr {
			return k.format(resolved), nil
		}
	}
	unix := !addr.IsValid()
	if unix && !onUnixSocket(r) {
		return "", missingKey("The request has no client IP address.")
	}
	if unix && k.trustUnix || within(k.trusted, addr) || within(k.wide, addr) && isInternalAddr(addr) {
		addr, text = k.behindProxies(r, addr, text)
	} else if !k.warned.Load() {
		k.checkPeer(r, addr)
	}
	switch {
	case text != "":
		return text, nil
	case !addr.IsValid():
		return "unix", nil
	}
	return k.format(addr), nil
}

func within(networks []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(networks, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// behindProxies follows the header leftward from a trusted peer. Where it names
// no address, the last proxy stands for the client.
func (k *ipKeys) behindProxies(r *http.Request, addr netip.Addr, text string) (netip.Addr, string) {
	hops := hops{name: k.header, lines: r.Header[k.header]}
	for next, nextText := hops.next(); next.IsValid(); next, nextText = hops.next() {
		if addr, text = next, nextText; within(k.trusted, addr) {
			continue
		}
		if k.warned.Load() {
			break
		}
		if behind, _ := hops.next(); !behind.IsValid() {
			k.suspects.acquit()
		} else if k.suspects.add(addr, behind) {
			k.warn(r, addr, k.header)
		}
		break
	}
	return addr, text
}

// checkPeer warns if a peer that is not trusted seems to be a proxy.
func (k *ipKeys) checkPeer(r *http.Request, peer netip.Addr) {
	names := []string{k.header, "X-Forwarded-For", "Forwarded", "X-Real-Ip"}
	local := !peer.IsValid() || isInternalAddr(peer)
	if !local { // this is every request of a server with no proxy, so it must be cheap
		names = names[:1]
	}
	for _, name := range names {
		if lines := r.Header[name]; len(lines) > 0 {
			hops := hops{name: name, lines: lines}
			trustsNone := len(k.trusted)+len(k.wide) == 0 && !k.trustUnix
			if client, _ := hops.next(); local && trustsNone || k.suspects.add(peer, client) {
				k.warn(r, peer, name)
			}
			return
		}
	}
}

func (k *ipKeys) warn(r *http.Request, proxy netip.Addr, header string) {
	if k.warned.Swap(true) {
		return
	}
	mend := "set IPConfig.TrustUnixSocket"
	if proxy.IsValid() {
		mend = fmt.Sprintf("if %v is yours, add it to IPConfig.TrustedProxies", proxy)
	}
	cmp.Or(k.log, slog.Default()).WarnContext(r.Context(),
		"middleware: requests come through a proxy that is not trusted, so all its clients share one key; "+mend+", and name its header in IPConfig.Header",
		"peer", r.RemoteAddr, "header", header)
}

func (k *ipKeys) format(addr netip.Addr) string {
	// RFC 6052: a translator puts every IPv4 client into this one prefix.
	if b := addr.As16(); string(b[:12]) == "\x00\x64\xff\x9b\x00\x00\x00\x00\x00\x00\x00\x00" {
		addr = netip.AddrFrom4([4]byte(b[12:]))
	}
	if addr.Is4() {
		return addr.String()
	}
	prefix, _ := addr.Prefix(k.bits) // ByIP checked the bits
	return string(prefix.AppendTo(make([]byte, 0, 64)))
}

func isInternalAddr(addr netip.Addr) bool {
	if addr.Is4() {
		switch b := addr.As4(); b[0] {
		case 100: // RFC 6598's shared space, which clusters use
			return b[1]&0xc0 == 64
		case 10, 127, 169, 172, 192:
		default:
			return false
		}
	}
	return addr.IsPrivate() || addr.IsLoopback() || addr.IsLinkLocalUnicast()
}

func onUnixSocket(r *http.Request) bool {
	_, ok := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return ok || strings.HasPrefix(r.RemoteAddr, "@") || strings.HasPrefix(r.RemoteAddr, "/")
}
