//go:build !unix

package pgtest

import (
	"fmt"
	"syscall"
)

func unprivileged(string) (*syscall.SysProcAttr, error) {
	return nil, fmt.Errorf("a Unix shell %w", errNotInstalled)
}
