package redistest

import (
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// MasterName is what the sentinels of a SentinelSet call their master.
const MasterName = "main"

// A SentinelSet is a master, its replica, and three sentinels with a quorum of two.
type SentinelSet struct {
	master, replica *Server
	sentinels       []*Server
	admins          []*redis.SentinelClient
}

// StartSentinelSet runs the five until the test ends. The master and its replica
// get these extra arguments.
func StartSentinelSet(tb testing.TB, args ...string) *SentinelSet {
	tb.Helper()
	set, ctx := &SentinelSet{master: Start(tb, append([]string{"--repl-diskless-sync", "no"}, args...)...)}, tb.Context()
	host, port, _ := net.SplitHostPort(set.master.Addr)
	set.replica = Start(tb, append([]string{"--replicaof", host, port}, args...)...)
	replica := set.replica.Client(tb)
	await(tb, "the replica to catch up", func() bool { return strings.Contains(replica.Info(ctx, "replication").Val(), "master_link_status:up") })

	for range 3 {
		s := Start(tb, "--sentinel")
		admin := redis.NewSentinelClient(&redis.Options{Addr: s.Addr})
		tb.Cleanup(func() { _ = admin.Close() })
		if err := admin.Monitor(ctx, MasterName, host, port, "2").Err(); err != nil {
			tb.Fatal(err)
		}
		set.sentinels, set.admins = append(set.sentinels, s), append(set.admins, admin)
	}
	return set
}

// Addrs returns the sentinels' addresses.
func (s *SentinelSet) Addrs() []string { return addrsOf(s.sentinels) }

// FailOver lets the replica catch up, kills the master, and waits until every
// sentinel names the replica in its place. It works once.
func (s *SentinelSet) FailOver(tb testing.TB) {
	tb.Helper()
	ctx := tb.Context()
	for _, admin := range s.admins {
		await(tb, "the sentinels to find each other and the replica", func() bool {
			return len(admin.Sentinels(ctx, MasterName).Val()) == 2 && len(admin.Replicas(ctx, MasterName).Val()) == 1
		})
	}
	conn := s.master.Client(tb).Conn() // WAIT covers what came before this connection's last write
	defer conn.Close()
	if err := conn.Set(ctx, "redistest", "", time.Minute).Err(); err != nil {
		tb.Fatal(err)
	}
	await(tb, "the replica to catch up", func() bool { return conn.Wait(ctx, 1, time.Second).Val() == 1 })

	// The sentinels are quick only now, so that a busy machine causes no other failover.
	s.master.Stop()
	s.set(tb, "500", "3000")
	for _, admin := range s.admins {
		await(tb, "the failover", func() bool {
			return strings.Join(admin.GetMasterAddrByName(ctx, MasterName).Val(), ":") == s.replica.Addr
		})
	}
	s.set(tb, "30000", "180000")
}

func (s *SentinelSet) set(tb testing.TB, downAfterMillis, failoverTimeoutMillis string) {
	tb.Helper()
	for _, admin := range s.admins {
		if err := errors.Join(
			admin.Set(tb.Context(), MasterName, "down-after-milliseconds", downAfterMillis).Err(),
			admin.Set(tb.Context(), MasterName, "failover-timeout", failoverTimeoutMillis).Err(),
		); err != nil {
			tb.Fatal(err)
		}
	}
}
