package store

// A Fleet is a back end, shared by many replicas, that helps them through its
// own outages. It is optional. No method waits for the network.
type Fleet interface {
	// Join counts this replica among those that serve name, for as long as the
	// back end is open. It is safe to repeat.
	Join(name string)

	// Replicas returns the last known number of replicas that serve name, at least 1.
	Replicas(name string) int

	// Owe records a charge, or the refund of one, that the back end has not
	// seen. Once it can be reached, it charges what has not expired by then.
	// UnixMicro is the time of the charge, on this replica's clock.
	Owe(SettleRequest)
}

// Sharded is a back end whose parts can fail one at a time. It is optional.
type Sharded interface {
	// Shard names the part that holds a key's limits and slots, such as by its
	// address. It does not wait for the network, and may return "" if it does
	// not know.
	Shard(name, key string) string
}
