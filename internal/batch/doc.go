// Package batch queues calls to a back end, sends those that arrive together in
// one round trip, and bounds how long each caller waits. It does no I/O.
//
// A [Shard] is one server, and has a [Lane] for each kind of call, so that small
// ones never queue behind bulk. A call moves between these states:
//
//	queued → sent       a sender takes its batch
//	queued → given up   it is never sent, and its error wraps store.ErrNotApplied
//	sent   → done       the lane's Send has returned
//	sent   → given up   its error is a store.DoubtfulError
//
// A call's timeout counts only the shard's silence, and only while this process
// is running. While the shard answers others the call waits on, and is given up
// as store.ErrBusy after ten timeouts in the queue, or two after it was sent.
//
// Senders are goroutines that end when their lane is empty. A shard has one
// timer, which runs only while it has calls.
package batch
