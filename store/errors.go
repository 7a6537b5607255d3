package store

import "errors"

// ErrNotApplied marks a failed call that certainly changed nothing, such as one
// that never reached the back end. After any other error, the call may or may
// not have taken effect.
var ErrNotApplied = errors.New("the store did not apply the call")

// ErrBusy marks a call that was given up while the back end was answering others,
// such as one that waited too long in this process's own queue. It is no evidence
// of an outage, so the caller refuses the request and does not guess.
var ErrBusy = errors.New("the store is answering, but this call waited too long")

// ErrUnreadable marks a call that met a key whose limits or slots are damaged, or
// were not written by Weir. It is no evidence of an outage for other keys.
var ErrUnreadable = errors.New("the key holds something that Weir did not write")

// A DoubtfulError is the error of a call that was given up while it might still
// reach the back end. A back end that later learns the call's fate may return one.
type DoubtfulError interface {
	error
	// IfNotApplied runs f once, if the call turns out to have changed nothing.
	// f must not block.
	IfNotApplied(f func())
}
