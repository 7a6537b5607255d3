// Package weirgrpc runs Weir's wrappers as interceptors of a grpc-go server, and
// gives a client's unary calls the retries of package retryclient.
//
// # What a wrapper sees
//
// A call is a POST to its full method, such as "/shop.Orders/Create", which is also
// its route. Its metadata is the header, so middleware.ByHeader reads it, and its peer
// is the RemoteAddr; peers with no IP address count as a Unix socket. The context is the
// call's, with whatever earlier interceptors put there. The body is the unary request in
// protobuf's binary form, and [Message] gives the request itself.
//
// The handler's code reaches a wrapper as the HTTP status that google/rpc/code.proto
// pairs with it, and CANCELED as 500. So Idempotency replays a reply, and also a status
// such as FAILED_PRECONDITION, with its details and the handler's metadata, and lets
// UNAVAILABLE or INTERNAL run again. It leaves streams alone. Under it,
// grpc.SetSendCompressor returns an error.
//
// The client's deadline does not reach a handler under Idempotency, so that a payment is not
// stopped half way. It hides any longer timeout that was set earlier, so give the server's own budget
// as a middleware.Deadline among the wrappers.
//
// # What a client sees
//
// A wrapper's 429 is RESOURCE_EXHAUSTED, and any other refusal that names a wait is
// UNAVAILABLE. Both have RetryInfo and the pushback trailer. Every refusal has an
// ErrorInfo in the domain "weir", whose reason is Weir's error code in upper case.
//
// A wrapper's header fields go in the trailer, since grpc-go retries no call that has
// sent a header. If every value of "weir-not-processed" there is "true", the handler did
// not run. Nothing else proves that: a handler can return any status, even a refusal
// that it got from another server.
package weirgrpc
