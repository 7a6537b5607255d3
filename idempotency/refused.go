package idempotency

import (
	"errors"
	"slices"
)

// ErrRefused is for work to return, alone or wrapped, when it has had no effect.
// The attempt is then undone, even under AtMostOnce.
//
// It undoes one attempt. Do returns it in a wrapper that errors.Is sees through,
// and work that hands on such an error from an inner Do has failed, not refused.
var ErrRefused = errors.New("idempotency: the work was refused")

// A spentError holds an ErrRefused that has undone its attempt.
type spentError struct{ error }

func (e spentError) Unwrap() error { return e.error }

func spend(err error) error {
	if err != nil && errors.Is(err, ErrRefused) {
		return spentError{err}
	}
	return err
}

// refuses reports whether err holds an ErrRefused that is not spent.
func refuses(err error) bool {
	switch e := err.(type) { //nolint:errorlint // it walks the tree itself, to stop at a spentError
	case spentError:
		return false
	case interface{ Unwrap() []error }:
		if slices.ContainsFunc(e.Unwrap(), refuses) {
			return true
		}
	case interface{ Unwrap() error }:
		if refuses(e.Unwrap()) {
			return true
		}
	}
	_, spent := errors.AsType[spentError](err)
	return !spent && errors.Is(err, ErrRefused)
}
