// Package weir makes an HTTP API safe to overload and safe to retry. It holds no
// code itself; start with the package for your job:
//
//   - [github.com/weir/weir/middleware]: rate limits, idempotency keys,
//     concurrency caps, load shedding and deadlines, for net/http and chi.
//   - [github.com/weir/weir/retryclient]: an http.Client that retries,
//     paces itself and fails over.
//   - [github.com/weir/weir/ratelimit] and
//     [github.com/weir/weir/idempotency]: the same guarantees without HTTP.
//   - [github.com/weir/weir/store/redisstore]: state that replicas share.
package weir
