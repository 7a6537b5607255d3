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
// limit for a moment now and then, which costs a few percent of throughput, at
// the expense of the lowest priority.
//
// Under pressure it doubles for as long as latency stays at its base. A failure
// counts as time spent and no throughput, so timeouts cannot hide a queue. If a
// cut makes requests no faster, they were slow by nature, and the limit goes
// back. The one wait that counts while demand is under the limit is for a CPU.
//
// The limit needs a few hundred requests to settle after a change, and thousands
// where a few take a hundred times as long as the rest. With one or two workers
// and high-priority traffic, latency settles higher than elsewhere.
//
// # Bursts
//
// Pressure that is over within 5 s leaves the limit where it was. If requests
// were refused, the limit then rests up to four times as high, and rises again
// with each burst that needs more and is no slower for it. A burst that is half
// as slow again undoes the last rise, and none is tried for 30 minutes. What
// bursts have shown is forgotten after 25 hours without one.
//
// # The queue
//
// Requests over the limit wait, highest [Priority] first, then by [Request].Tenant
// and then in order of arrival, up to Config.MaxWaiters of them for up to
// Config.MaxWait. A full queue refuses the lowest priority first. A request whose
// context has ended is never started.
//
// An adaptive Shedder lets a burst wait. Once a line has stood for eight times
// the usual latency (100 ms at least), the priority or tenant that does not fit
// waits only half that latency (5 ms at least). A tenant is forgotten when it has
// no request, so it may then wait the longer time again.
//
// # Bulkheads
//
// Shedders share nothing. Give each dependency or group of routes its own, and
// one that is stuck cannot take the slots of the others.
package shed
