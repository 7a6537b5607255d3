package middleware

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	manyClients = 8  // behind one address, these are worth a warning
	maxSuspects = 64 // addresses watched at once
)

// suspects finds a proxy that is not trusted: an address that is taken for the
// client, while the header names many others behind it.
type suspects struct {
	public atomic.Bool // one of them is a public address

	mu     sync.Mutex
	behind map[netip.Addr][]netip.Addr
}

// add notes a client behind proxy, and reports whether there are many.
func (s *suspects) add(proxy, client netip.Addr) bool {
	if !client.IsValid() || !s.mu.TryLock() { // a sample will do, so no request waits
		return false
	}
	defer s.mu.Unlock()
	clients, known := s.behind[proxy]
	if !known && len(s.behind)%maxSuspects == 0 {
		s.behind = map[netip.Addr][]netip.Addr{}
	}
	if len(clients) < manyClients && !slices.Contains(clients, client) {
		clients = append(clients, client)
		s.behind[proxy] = clients
	}
	if !isInternalAddr(proxy) {
		s.public.Store(true)
	}
	return len(clients) == manyClients
}

// acquit is for a request whose header ends at its client. So the proxies are
// known, and a public address with others behind it is only a client that says so.
func (s *suspects) acquit() {
	if s.public.Load() && s.mu.TryLock() {
		defer s.mu.Unlock()
		s.public.Store(false)
		maps.DeleteFunc(s.behind, func(proxy netip.Addr, _ []netip.Addr) bool { return !isInternalAddr(proxy) })
	}
}
