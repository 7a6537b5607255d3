package middleware

import (
	"net/netip"
	"strings"
)

// parseHop reads an address with or without brackets and a port. If it is plain
// IPv4, which has one spelling, ipv4 is that part of s.
func parseHop(s string) (addr netip.Addr, ipv4 string) {
	if octets, n := leadingIPv4(s); n > 0 {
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
func leadingIPv4(s string) (octets [4]byte, n int) {
	for i := range octets {
		start, value := n, 0
		for ; n < len(s) && n < start+3 && s[n]-'0' <= 9; n++ {
			value = value*10 + int(s[n]-'0')
		}
		if n == start || value > 255 || n > start+1 && s[start] == '0' {
			return octets, 0
		}
		octets[i] = byte(value)
		if i == 3 && (n == len(s) || s[n] == ':') {
			return octets, n
		}
		if n == len(s) || s[n] != '.' {
			break
		}
		n++
	}
	return octets, 0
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
