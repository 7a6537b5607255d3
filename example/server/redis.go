package main

import (
	"fmt"

	"github.com/redis/go-redis/v9"
)

const (
	redisURL    = "redis://HOST:6379"
	clusterURL  = "redis://HOST:7000?addr=HOST:7001"
	sentinelURL = "redis://HOST:26379?addr=HOST:26380&master_name=NAME"
)

// newRedisClient returns the client that the flags ask for, or nil for none.
func newRedisClient(opts options) (redis.UniversalClient, error) {
	switch {
	case opts.redis != "":
		o, err := parseURL("-redis", opts.redis, redisURL, redis.ParseURL)
		if err != nil {
			return nil, err
		}
		return redis.NewClient(o), nil
	case opts.cluster != "":
		o, err := parseURL("-redis-cluster", opts.cluster, clusterURL, redis.ParseClusterURL)
		if err != nil {
			return nil, err
		}
		return redis.NewClusterClient(o), nil
	case opts.sentinel != "":
		o, err := parseURL("-redis-sentinel", opts.sentinel, sentinelURL, redis.ParseFailoverURL)
		if err != nil {
			return nil, err
		}
		if o.MasterName == "" {
			return nil, fmt.Errorf("-redis-sentinel names no master; write it as %s", sentinelURL)
		}
		return redis.NewFailoverClient(o), nil
	}
	return nil, nil
}
