// Package breaker stops calls to a target that keeps failing, and lets a few
// through later to see whether it has recovered.
//
// A [Set] holds one breaker for each target that it is asked about:
//
//	Closed   → Open      Failures in a row, or FailureRatio of recent calls
//	Open     → HalfOpen  the first call after CoolDown, which is a probe
//	HalfOpen → Closed    a probe succeeds
//	HalfOpen → Open      a probe fails
//
// Wrap a function in [Set.Run], or take a [Ticket] from [Set.Allow] and report
// the outcome yourself. A refusal is an [*OpenError], which says when to come
// back. For HTTP, give the Set to retryclient.
//
// A probe that is cancelled or panics frees its place at once, and one that
// hangs frees it after ProbeTimeout. The result of a call that began before the
// latest change of state is ignored.
//
// Targets may name a provider. When one of them opens while another is still
// failing, the provider opens, and refuses calls to all of its targets for a
// CoolDown. One successful probe of any of them closes it.
package breaker
