// Package mend keeps the cause of an error apart from its mend, for those who show
// the two in different places.
package mend

// An Error is a fault in a user's value.
type Error struct {
	Field       string // that holds the value, where a caller needs to tell; else empty
	Cause, Mend string
}

func (e *Error) Error() string { return e.Cause + "; " + e.Mend }

// New returns an [*Error] with no Field.
func New(cause, mend string) error { return &Error{Cause: cause, Mend: mend} }
