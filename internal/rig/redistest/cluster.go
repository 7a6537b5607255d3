package redistest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

const clusterSlots = 16384

// A Cluster is three masters, at first with no replicas. It goes on serving the other
// slots when one master is down.
type Cluster struct {
	// Masters are the servers.
	Masters []*Server

	admins []*redis.Client
	ids    []string
	bus    string // the port of the last master's bus
}

// StartCluster runs a Redis Cluster until the test ends. Each server gets these extra arguments.
func StartCluster(tb testing.TB, args ...string) *Cluster {
	tb.Helper()
	c, ctx := &Cluster{}, tb.Context()
	for i := range 3 {
		s, bus := startClusterNode(tb, args)
		admin := s.Client(tb)
		id, err := admin.Do(ctx, "cluster", "myid").Text()
		err = errors.Join(err,
			admin.Do(ctx, "cluster", "set-config-epoch", i+1).Err(),
			admin.ClusterAddSlotsRange(ctx, i*clusterSlots/3, (i+1)*clusterSlots/3-1).Err())
		host, port, _ := net.SplitHostPort(s.Addr)
		for _, earlier := range c.admins {
			err = errors.Join(err, earlier.Do(ctx, "cluster", "meet", host, port, bus).Err())
		}
		if err != nil {
			tb.Fatalf("forming the cluster: %v", err)
		}
		c.Masters, c.admins, c.ids = append(c.Masters, s), append(c.admins, admin), append(c.ids, id)
		c.bus = bus
	}
	for _, admin := range c.admins {
		await(tb, "the cluster to form", func() bool {
			info := admin.ClusterInfo(ctx).Val()
			return strings.Contains(info, "cluster_state:ok") && strings.Contains(info, fmt.Sprint("cluster_slots_ok:", clusterSlots))
		})
	}
	return c
}

// startClusterNode also returns the port of the node's bus. The default, 10,000
// above its own, may be taken or out of range.
func startClusterNode(tb testing.TB, args []string) (s *Server, bus string) {
	tb.Helper()
	s = Start(tb)
	var err error
	for range 5 {
		var addr string
		if addr, err = FreeAddr(); err != nil {
			break
		}
		_, bus, _ = net.SplitHostPort(addr)
		s.args = append([]string{"--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-require-full-coverage", "no"}, args...)
		if err = s.Restart(); err == nil {
			return s, bus
		}
	}
	tb.Fatal(err)
	return nil, ""
}

// Addrs returns the masters' addresses.
func (c *Cluster) Addrs() []string { return addrsOf(c.Masters) }

// AddReplica gives the first master a replica, and waits until it could take over.
// The function that it returns makes it do so at once, as an election would, and
// waits until the other masters know.
func (c *Cluster) AddReplica(tb testing.TB) (promote func()) {
	tb.Helper()
	ctx := tb.Context()
	s, _ := startClusterNode(tb, nil)
	admin := s.Client(tb)
	host, port, _ := net.SplitHostPort(c.Masters[len(c.Masters)-1].Addr)
	if err := errors.Join(
		c.admins[0].ConfigSet(ctx, "repl-diskless-sync", "no").Err(),
		admin.Do(ctx, "cluster", "meet", host, port, c.bus).Err(),
	); err != nil {
		tb.Fatal(err)
	}
	await(tb, "the replica to meet its master", func() bool { return admin.ClusterReplicate(ctx, c.ids[0]).Err() == nil })
	await(tb, "the replica to catch up", func() bool { return strings.Contains(admin.Info(ctx, "replication").Val(), "master_link_status:up") })
	for _, master := range c.admins {
		await(tb, "the masters to know the replica", func() bool {
			replicas, _ := master.Do(ctx, "cluster", "replicas", c.ids[0]).Slice()
			return len(replicas) == 1
		})
	}
	return func() {
		if err := admin.Do(ctx, "cluster", "failover", "takeover").Err(); err != nil {
			tb.Fatal(err)
		}
		for _, master := range c.admins[1:] {
			await(tb, "the promotion", func() bool {
				return slices.ContainsFunc(strings.Split(master.ClusterNodes(ctx).Val(), "\n"), func(node string) bool {
					return strings.Contains(node, " "+s.Addr+"@") && strings.Contains(node, " 0-") // it has the first slots
				})
			})
		}
	}
}

// MoveKey hands key's slot to the next master, as a resharding does. It calls
// between after each step: with the move begun, with the keys moved, and at the end.
func (c *Cluster) MoveKey(ctx context.Context, key string, between func()) error {
	slot, err := c.admins[0].ClusterKeySlot(ctx, key).Result()
	from := -1
	for i, admin := range c.admins {
		if admin.Exists(ctx, key).Err() == nil { // the others answer MOVED
			from = i
		}
	}
	if err != nil || from < 0 {
		return errors.Join(fmt.Errorf("no master serves %s", key), err)
	}
	to := (from + 1) % len(c.admins)
	set := func(node int, state string, other int) {
		err = errors.Join(err, c.admins[node].Do(ctx, "cluster", "setslot", slot, state, c.ids[other]).Err())
	}
	set(to, "importing", from)
	set(from, "migrating", to)
	between()
	host, port, _ := net.SplitHostPort(c.Masters[to].Addr)
	for _, moving := range c.admins[from].ClusterGetKeysInSlot(ctx, int(slot), 1000).Val() {
		err = errors.Join(err, c.admins[from].Migrate(ctx, host, port, moving, 0, time.Minute).Err())
	}
	between()
	for _, node := range []int{to, from, (to + 1) % len(c.admins)} {
		set(node, "node", to)
	}
	between()
	return err
}

func addrsOf(servers []*Server) []string {
	addrs := make([]string, len(servers))
	for i, s := range servers {
		addrs[i] = s.Addr
	}
	return addrs
}

// await polls until done. Its limit allows for a Sentinel that a stalled machine
// has put in tilt mode for 30 s.
func await(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting for %s", what)
		}
	}
}
