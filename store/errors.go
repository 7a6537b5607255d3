package store

import "errors"

// ErrNotApplied marks a failed call that certainly changed nothing, such as one
// that never reached the back end. After any other error, the call may or may
// not have taken effect.
var ErrNotApplied = errors.New("the store did not apply the call")

// A DoubtfulError is the error of a call that was given up while it might still
// reach the back end. A back end that later learns the call's fate may return one.
type DoubtfulError interface {
	error
	// IfNotApplied runs f once, if the call turns out to have changed nothing.
	// f must not block.
	IfNotApplied(f func())
}
