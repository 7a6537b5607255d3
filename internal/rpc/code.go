// Package rpc presents a remote procedure call as an HTTP exchange, so that gRPC
// and Connect go through the same wrappers and the same retrying transport as
// everything else. It knows neither framework, nor protobuf.
package rpc

import "net/http"

// A Code is a status code of gRPC, which Connect shares.
type Code uint32

// The codes, in the order of their numbers.
const (
	OK Code = iota
	Canceled
	Unknown
	InvalidArgument
	DeadlineExceeded
	NotFound
	AlreadyExists
	PermissionDenied
	ResourceExhausted
	FailedPrecondition
	Aborted
	OutOfRange
	Unimplemented
	Internal
	Unavailable
	DataLoss
	Unauthenticated
)

// Pushback is the trailer by which a server says when to retry, or with -1 not to (gRFC A6).
const Pushback = "Grpc-Retry-Pushback-Ms"

const shouldRetry = "X-Should-Retry"

// status is the mapping of google/rpc/code.proto, except that Canceled is a failure
// and not 499, which would be kept as an answer.
func (c Code) status() int {
	switch c {
	case OK:
		return http.StatusOK
	case InvalidArgument, FailedPrecondition, OutOfRange:
		return http.StatusBadRequest
	case Unauthenticated:
		return http.StatusUnauthorized
	case PermissionDenied:
		return http.StatusForbidden
	case NotFound:
		return http.StatusNotFound
	case AlreadyExists, Aborted:
		return http.StatusConflict
	case ResourceExhausted:
		return http.StatusTooManyRequests
	case Unimplemented:
		return http.StatusNotImplemented
	case Unavailable:
		return http.StatusServiceUnavailable
	case DeadlineExceeded:
		return http.StatusGatewayTimeout
	}
	return http.StatusInternalServerError
}

// codeOf returns the code for a wrapper's refusal. One that names a wait gets a
// code that retry policies list.
func codeOf(status int, waits bool) Code {
	switch {
	case status == http.StatusTooManyRequests:
		return ResourceExhausted
	case waits, status == http.StatusServiceUnavailable, status == http.StatusBadGateway:
		return Unavailable
	}
	switch status {
	case http.StatusUnauthorized:
		return Unauthenticated
	case http.StatusForbidden:
		return PermissionDenied
	case http.StatusNotFound:
		return NotFound
	case http.StatusConflict:
		return Aborted
	case http.StatusGone: // the call has run, and its result was not kept
		return AlreadyExists
	case http.StatusPaymentRequired, http.StatusPreconditionFailed:
		return FailedPrecondition
	case http.StatusRequestTimeout, http.StatusGatewayTimeout:
		return DeadlineExceeded
	case http.StatusNotImplemented:
		return Unimplemented
	}
	if status/100 == 4 {
		return InvalidArgument
	}
	return Internal
}
