// Package memstore keeps rate limits, concurrency slots and idempotency records
// in the memory of one process.
//
// A limiter or runner with no Store gets a memstore of its own. Make one
// yourself to share it, to change its bounds or its clock, or to read its
// statistics. Replicas do not share it: for a fleet, use redisstore or pgstore.
//
// A Store starts no goroutine. Calls sweep what has expired, a small part at a time.
//
// With Config.MaxKeys rate-limit keys, each new one displaces a key that has
// spent little of its allowance and has not been used lately, so a flood of fresh
// keys frees neither one that is being refused nor a guesser. Records are never displaced.
package memstore
