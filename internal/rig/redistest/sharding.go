package redistest

import (
	"context"
	"errors"
	"hash/crc32"
	"sync/atomic"
	"testing"

	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
)

// A ShardingProxy shows several servers as one. It sends each script to the server
// of its first key, and checks no other.
type ShardingProxy struct {
	// Addr is the address for the client.
	Addr string
	// SeveralKeys counts the scripts that had more than one key.
	SeveralKeys atomic.Int64
}

// NewShardingProxy serves EVAL and EVALSHA from these servers until the test ends.
func NewShardingProxy(tb testing.TB, servers ...*Server) *ShardingProxy {
	tb.Helper()
	front, err := server.NewServer("127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(front.Close)
	p, clients := &ShardingProxy{Addr: front.Addr().String()}, make([]*redis.Client, len(servers))
	for i, s := range servers {
		clients[i] = s.Client(tb)
	}
	forward := func(peer *server.Peer, name string, args []string) {
		if args[1] != "1" {
			p.SeveralKeys.Add(1)
		}
		command := []any{name}
		for _, arg := range args {
			command = append(command, arg)
		}
		reply, err := clients[int(crc32.ChecksumIEEE([]byte(args[2])))%len(clients)].Do(context.Background(), command...).Result()
		if err != nil && !errors.Is(err, redis.Nil) {
			peer.WriteError(err.Error())
			return
		}
		writeReply(peer, reply)
	}
	if err := errors.Join(front.Register("EVAL", forward), front.Register("EVALSHA", forward)); err != nil {
		tb.Fatal(err)
	}
	return p
}

func writeReply(peer *server.Peer, reply any) {
	switch v := reply.(type) {
	case int64:
		peer.WriteInt(int(v))
	case string:
		peer.WriteBulk(v)
	case []any:
		peer.WriteLen(len(v))
		for _, item := range v {
			writeReply(peer, item)
		}
	default:
		peer.WriteNull()
	}
}
