package redistest

import (
	"context"
	"net"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

// Virtual returns a miniredis that runs inside a synctest bubble, with TIME and
// TTLs on the bubble's clock, and a client of it. Both end with the test.
func Virtual(tb testing.TB) (*miniredis.Miniredis, *redis.Client) {
	m := miniredis.NewMiniRedis()
	m.ClockTTL(true)
	tb.Cleanup(m.Close)
	return m, VirtualClient(tb, m)
}

// VirtualClient returns another client of a miniredis from Virtual.
func VirtualClient(tb testing.TB, m *miniredis.Miniredis) *redis.Client {
	c := redis.NewClient(&redis.Options{
		// A host name or a full pool makes go-redis use state that outlives the bubble.
		Addr:     "127.0.0.1:6379",
		PoolSize: 1024,
		Dialer:   func(context.Context, string, string) (net.Conn, error) { return m.Dial() },
	})
	tb.Cleanup(func() { _ = c.Close() })
	return c
}
