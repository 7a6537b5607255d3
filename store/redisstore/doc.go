// Package redisstore keeps rate limits, concurrency slots and idempotency records
// in Redis or Valkey, so that all replicas share them.
//
//	st, err := redisstore.New(redis.NewClient(&redis.Options{Addr: addr}), redisstore.Config{})
//	defer st.Close()
//
// It takes any go-redis client: one server, Sentinel or Cluster. Default options
// are fine. Each operation is one script on Redis's own clock, and is never sent
// twice, so a lost reply cannot charge twice. Calls that arrive together share a
// round trip, and a lone one goes at once. Each kind of call has its own queue, so
// that decisions and renewals never wait behind large records. Together they keep
// at most 20 connections to a server busy, and as many again that have gone silent.
//
// With Config.LocalFirst, a busy key is decided in this process from credit that
// Redis has set aside for it, and the limit still holds over all replicas.
//
// Every key starts with "<prefix>:v1:" and has a TTL. Names and keys enter it
// only as a digest. Run Redis with maxmemory-policy noeviction, since any other
// policy may drop them; records are refused under one, unless their claim accepts
// that. docs/redis.md has the layout, the ACL and sizing.
package redisstore
