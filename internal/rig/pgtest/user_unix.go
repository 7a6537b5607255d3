//go:build unix

package pgtest

import (
	"os"
	"syscall"
)

// unprivileged gives dir to the user "nobody" if this process is root's, since
// neither PostgreSQL nor PgBouncer runs as root.
func unprivileged(dir string) (*syscall.SysProcAttr, error) {
	const nobody = 65534
	if os.Geteuid() != 0 {
		return nil, nil
	}
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}, os.Chown(dir, nobody, nobody)
}
