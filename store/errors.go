package store

import "errors"

// ErrNotApplied marks a failed call that certainly changed nothing, such as one
// that never reached the back end. After any other error, the call may or may
// not have taken effect.
var ErrNotApplied = errors.New("the store did not apply the call")
