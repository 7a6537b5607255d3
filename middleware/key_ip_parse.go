package middleware

import (
	"encoding/binary"
	"net/netip"
	"strings"
)

// hops reads the addresses of a header from the right, where the last proxy wrote.
type hops struct {
	name  string
	lines []string
	line  string // what is left of the one being read
}

// next returns the zero Addr at the end, and for a hop that is no address.
func (h *hops) next() (addr netip.Addr, ipv4 string) {
	var hop string
	for hop == "" {
		if h.line == "" {
			if len(h.lines) == 0 {
				return netip.Addr{}, ""
			}
			h.lines, h.line = h.lines[:len(h.lines)-1], h.lines[len(h.lines)-1]
		}
		h.line, hop = cutLastItem(h.line, ',')
	}
	if h.name == "Forwarded" {
		hop = forwardedFor(hop)
	}
	// CloudFront always adds the port, with no brackets, so it can pass for part of IPv6.
	if addr, ipv4 = parseHop(hop); !addr.IsValid() || h.name == "Cloudfront-Viewer-Address" {
		if i := strings.LastIndexByte(hop, ':'); i > 0 && strings.Trim(hop[i+1:], "0123456789") == "" {
			if bare, text := parseHop(hop[:i]); bare.IsValid() {
				return bare, text
			}
		}
	}
	return addr, ipv4
}

// parseHop reads an address with or without brackets and a port. If it is plain
// IPv4, which has one spelling, ipv4 is that part of s.
func parseHop(s string) (addr netip.Addr, ipv4 string) {
	if bits, n := leadingIPv4(s); n > 0 {
		var octets [4]byte
		binary.BigEndian.PutUint32(octets[:], bits)
		return netip.AddrFrom4(octets), s[:n]
	}
	if rest, ok := strings.CutPrefix(s, "["); ok {
		s, _, _ = strings.Cut(rest, "]")
	}
	addr, _ = netip.ParseAddr(s)
	return addr.Unmap().WithZone(""), ""
}

// leadingIPv4 reads the IPv4 address that fills s up to any colon, and returns
// its length, or 0. It takes what netip.ParseAddr takes, in a third of the time.
func leadingIPv4(s string) (bits uint32, n int) {
	octet, start, dots := uint32(0), 0, 0
	for ; n < len(s) && s[n] != ':'; n++ {
		if digit := s[n] - '0'; digit <= 9 && (octet > 0 || n == start) && octet < 256 {
			octet = octet*10 + uint32(digit)
		} else if s[n] == '.' && n > start && octet < 256 {
			bits, octet, start, dots = bits<<8|octet, 0, n+1, dots+1
		} else {
			return 0, 0
		}
	}
	if dots != 3 || n == start || octet > 255 {
		return 0, 0
	}
	return bits<<8 | octet, n
}

// forwardedFor returns the "for" parameter of one element of RFC 7239's Forwarded.
func forwardedFor(element string) string {
	for element != "" {
		var pair string
		element, pair = cutLastItem(element, ';')
		if name, value, _ := strings.Cut(pair, "="); strings.EqualFold(strings.TrimSpace(name), "for") {
			return strings.Trim(value, "\" \t")
		}
	}
	return ""
}

// cutLastItem splits s at its last sep outside quotes. It reads from the right,
// which a proxy wrote, so a client's unclosed quote on the left changes nothing.
func cutLastItem(s string, sep byte) (rest, last string) {
	quoted := false
	for i := len(s) - 1; i >= 0; i-- {
		switch {
		case s[i] == sep && !quoted:
			return s[:i], strings.TrimSpace(s[i+1:])
		case s[i] == '"' && (!quoted || i == 0 || s[i-1] != '\\'):
			quoted = !quoted
		}
	}
	return "", strings.TrimSpace(s)
}
