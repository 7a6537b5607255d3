// Package headers reads and writes the HTTP fields of rate limits, retries and
// idempotency keys. Its functions are pure: the time is passed in.
//
// A client asks [ParseWait] how long a response told it to stay away, and
// [ParseQuotas] what is left. Both read the fields as real APIs spell them:
//
//	Retry-After                          seconds, a fraction, a date or an epoch
//	Retry-After-Ms, X-Ms-Retry-After-Ms  milliseconds
//	X-RateLimit-Remaining and -Reset     also X-Rate-Limit-*, RateLimit-* and -Reset-After
//	X-RateLimit-Remaining-Tokens         and other named quotas, with any vendor's prefix
//	RateLimit, RateLimit-Policy          the IETF drafts 6 to 12
//
// A moment in a response is measured from that response's Date, when it has
// one, so a wrong clock on either side does not shorten a wait. A value that
// cannot be read counts as absent, and one too large for a [time.Duration]
// becomes the largest.
//
// A server calls [Writer.Write] to describe a limit, and [Style.Names] for the
// fields that a browser must be allowed to read.
//
// Packages middleware and retryclient call this package for you. Use it
// directly to build a wrapper or a client of your own.
package headers
