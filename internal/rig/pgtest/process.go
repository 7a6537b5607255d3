package pgtest

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// Each script ends when its standard input closes, as it does however this
// process ends. So a test binary needs no TestMain, and leaves nothing behind.
const (
	superviseScript = `exec 3<&0; signal=$1; shift; "$@" >log 2>&1 & pid=$!; (read -r _ <&3; kill -$signal $pid) & wait $pid`
	removeScript    = `trap '' INT; read -r _; while [ -e data/postmaster.pid ] && [ $((n += 1)) -lt 50 ]; do sleep 0.1; done; rm -rf "$1"`
)

// A workDir is a temporary directory, and the user who runs programs in it.
type workDir struct {
	path    string
	user    *syscall.SysProcAttr
	remover *process
}

func newWorkDir() (*workDir, error) {
	path, err := os.MkdirTemp("", "weir-pg-")
	if err != nil {
		return nil, err
	}
	d := &workDir{path: path}
	if d.user, err = unprivileged(path); err != nil {
		return nil, err
	}
	remover := exec.Command("sh", "-c", removeScript, "sh", path)
	remover.Dir = path
	d.remover, err = spawn(remover)
	return d, err
}

func (d *workDir) name() string { return filepath.Base(d.path) }

func (d *workDir) remove() { d.remover.stop() }

func (d *workDir) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.SysProcAttr = d.path, d.user
	return cmd
}

// start runs a server that a signal stops at once, and waits until it is ready.
func (d *workDir) start(signal, program string, args []string, ready func(context.Context) bool) (*process, error) {
	p, err := spawn(d.command("sh", append([]string{"-c", superviseScript, "sh", signal, program}, args...)...))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for ctx.Err() == nil {
		if ready(ctx) {
			return p, nil
		}
		select {
		case <-p.exited:
			cancel()
		case <-time.After(20 * time.Millisecond):
		}
	}
	p.stop()
	log, _ := os.ReadFile(filepath.Join(d.path, "log"))
	return nil, fmt.Errorf("%s did not start:\n%s", program, log)
}

// A process is one of the scripts above.
type process struct {
	stdin  io.Closer
	exited chan struct{}
}

func spawn(cmd *exec.Cmd) (*process, error) {
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{stdin: stdin, exited: make(chan struct{})}
	go func() { _ = cmd.Wait(); close(p.exited) }()
	return p, nil
}

func (p *process) stop() {
	_ = p.stdin.Close()
	<-p.exited
}
