// Package shed limits the work in flight in one process, and refuses the rest
// quickly, so that an overloaded service keeps answering.
//
// A rate limit says how much a client may ask for. A [Shedder] says how much
// this process can do just now, whoever asks. It needs no store. For HTTP, use
// it through middleware.Shed. For anything else, pass the work to [Shedder.Do].
//
// # The limit
//
// Config.Limit fixes the number in flight. Use that where the number is known,
// such as the size of a connection pool. Otherwise the limit adapts. It does
// nothing about latency while demand is under it, so a mix of fast and slow
// routes is not mistaken for overload. When demand is over it, it moves to one
// and a half times the number in flight at which throughput stops rising, and
// follows that point as the service changes. To find the point it lowers the
// limit for a moment now and then, which costs a few percent of throughput.
//
// # The queue
//
// Requests over the limit wait, highest [Priority] first and then in order of
// arrival, up to Config.MaxWaiters of them for up to Config.MaxWait. A full queue
// refuses the lowest priority first. A request whose context has ended is never
// started. An adaptive Shedder lets a burst wait, but in a lasting overload it
// refuses whoever has waited half the usual latency, at the priorities that do
// not fit.
//
// # Bulkheads
//
// Shedders share nothing. Give each dependency or group of routes its own, and
// one that is stuck cannot take the slots of the others.
package shed
