package main

import (
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/weir/weir/ratelimit"
)

type options struct {
	addr, admin string
	drainDelay  time.Duration

	limit          ratelimit.Limit
	trustedProxies []netip.Prefix
	policy         string
	check          bool

	redis, cluster, sentinel string
	postgres                 string
	localFirst               bool
	storeTimeout             time.Duration
}

func parseFlags() (o options) {
	flag.StringVar(&o.addr, "addr", "127.0.0.1:8080", "the `address` to listen on; port 0 takes a free one")
	flag.StringVar(&o.admin, "admin", "", "serve the console at this `address`, with no authentication; read-only unless it is on loopback")
	flag.DurationVar(&o.drainDelay, "drain-delay", 0, "how long to keep serving after a signal, with /readyz failing")

	flag.TextVar(&o.limit, "limit", ratelimit.PerMinute(20), "the `limit` for each client IP over /v1/; with -policy, only if given")
	flag.Func("trusted-proxies", "the addresses or `networks`, with commas between, whose X-Forwarded-For counts", o.addProxies)
	flag.StringVar(&o.policy, "policy", "", "take limits from this `file`, and follow changes to it")
	flag.BoolVar(&o.check, "check", false, "check the file of -policy and exit")

	flag.StringVar(&o.redis, "redis", "", "keep state in the Redis at this `URL`, and not in memory: "+redisURL)
	flag.StringVar(&o.cluster, "redis-cluster", "", "or in the Redis Cluster at this `URL`: "+clusterURL)
	flag.StringVar(&o.sentinel, "redis-sentinel", "", "or in the master that the Sentinels at this `URL` name: "+sentinelURL)
	flag.StringVar(&o.postgres, "postgres", "", "or, with the payments themselves, in the PostgreSQL at this `URL`: "+postgresURL)
	flag.BoolVar(&o.localFirst, "local-first", false, "admit busy keys from credit, with no round trip to Redis")
	flag.DurationVar(&o.storeTimeout, "store-timeout", 0, "the bound on one store call (default 200ms for limits, 1s for payments)")
	flag.CommandLine.SetOutput(stderr{})
	flag.Parse()

	limitGiven := false
	flag.Visit(func(f *flag.Flag) { limitGiven = limitGiven || f.Name == "limit" })
	if o.policy != "" && !limitGiven {
		o.limit = ratelimit.Unlimited()
	}
	return o
}

func (o *options) addProxies(list string) error {
	for _, text := range strings.Fields(strings.ReplaceAll(list, ",", " ")) {
		if addr, err := netip.ParseAddr(text); err == nil {
			text = fmt.Sprintf("%s/%d", addr, addr.BitLen())
		}
		network, err := netip.ParsePrefix(text)
		if err != nil {
			return fmt.Errorf("%q is neither an address nor a network such as 10.0.0.0/8", text)
		}
		o.trustedProxies = append(o.trustedProxies, network)
	}
	return nil
}

func (o options) validate() error {
	switch {
	case flag.NArg() > 0:
		return errors.New("an argument has no flag before it; every setting has one, such as -policy FILE")
	case o.check && o.policy == "":
		return errors.New("-check needs -policy FILE")
	case o.redis != "" && o.cluster+o.sentinel != "", o.cluster != "" && o.sentinel != "":
		return errors.New("give only one of -redis, -redis-cluster and -redis-sentinel")
	case o.postgres != "" && o.redis+o.cluster+o.sentinel != "":
		return errors.New("give -postgres or a Redis, not both")
	case o.localFirst && o.redis+o.cluster+o.sentinel == "":
		return errors.New("-local-first needs -redis, -redis-cluster or -redis-sentinel")
	}
	return nil
}
