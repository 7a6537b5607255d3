// Package weirconnect runs Weir's wrappers as an interceptor of Connect handlers, and
// gives a client's unary calls the retries of package retryclient. Both work with all
// of Connect's protocols.
//
// Around the handler itself, a wrapper would refuse in a form that RPC clients read as
// "unavailable", and could not see the code of a failure in the gRPC protocols.
//
// # What a wrapper sees
//
// A call is a request to its procedure, such as "/shop.Orders/Create", which is also its
// route, with the call's header, peer and context. The body is the unary request in
// protobuf's binary form, whatever the client's codec, and [Message] gives the request itself.
//
// The handler's code reaches a wrapper as the HTTP status that Connect pairs with it, and
// "canceled" as 500. So Idempotency replays a reply, and also an error such as
// "failed_precondition", with its details and the handler's metadata, and lets
// "unavailable" or "internal" run again. It leaves streams alone.
//
// The client's deadline does not reach a handler under Idempotency, so that a payment is not
// stopped half way. It hides any timeout that was set earlier, so give the server's own budget
// as a middleware.Deadline among the wrappers.
//
// # What a client sees
//
// A wrapper's 429 is "resource_exhausted", and any other refusal that names a wait is
// "unavailable". Both have RetryInfo, Retry-After and gRPC's pushback field. Every refusal
// has an ErrorInfo in the domain "weir", whose reason is Weir's error code in upper case.
// grpc-go reads these, but its retry policy does not act on them: it needs a response that
// has only trailers, which net/http cannot send.
//
// "Weir-Not-Processed" is "true" on a refusal made before the handler ran, and "false" on
// any error of the handler's, though the status of either may be 429.
package weirconnect
