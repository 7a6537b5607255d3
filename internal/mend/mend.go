// Package mend keeps the cause of an error apart from its mend, for those who show
// the two in different places.
package mend

// An Error is a fault in a user's value.
type Error struct{ Cause, Mend string }

func (e *Error) Error() string { return e.Cause + "; " + e.Mend }

// New returns an [*Error].
func New(cause, mend string) error { return &Error{cause, mend} }
