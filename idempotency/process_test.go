//go:build unix

package idempotency_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
)

const (
	childRedis = "WEIR_TEST_HOLDER_REDIS"
	childLease = 2 * time.Second
)

// TestMain lets this program be its own second process: one that holds the key
// until its standard input ends.
func TestMain(m *testing.M) {
	addr := os.Getenv(childRedis)
	if addr == "" {
		os.Exit(m.Run())
	}
	if err := holdInChild(addr); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func holdInChild(addr string) error {
	s, err := redisstore.New(redis.NewClient(&redis.Options{Addr: addr}), redisstore.Config{})
	if err != nil {
		return err
	}
	runner, err := idempotency.New(idempotency.Config{Name: "payments", Store: s, Lease: childLease, Timeout: time.Minute})
	if err != nil {
		return err
	}
	_, err = runner.Do(context.Background(), order, func(ctx context.Context) (string, error) {
		fmt.Println("running")
		context.AfterFunc(ctx, func() { fmt.Println(context.Cause(ctx)) })
		_, err := io.Copy(io.Discard, os.Stdin)
		return "child", err
	})
	return err
}

type child struct {
	*exec.Cmd
	f     *fleet
	stdin io.Closer
	lines *bufio.Scanner
}

func startChild(t *testing.T) *child {
	t.Parallel()
	addr := redistest.Start(t).Addr
	c := &child{Cmd: exec.CommandContext(t.Context(), os.Args[0]), f: redisFleet(t, addr)}
	c.Env = append(os.Environ(), childRedis+"="+addr, "GORACE=atexit_sleep_ms=0")
	stdin, err1 := c.StdinPipe()
	stdout, err2 := c.StdoutPipe()
	if err := errors.Join(err1, err2, c.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Wait() })
	c.stdin, c.lines = stdin, bufio.NewScanner(stdout)
	c.wantLine("running")
	return c
}

func (c *child) wantLine(want string) {
	c.f.Helper()
	if c.lines.Scan(); c.lines.Text() != want {
		c.f.Fatalf("the other process said %q, want %q", c.lines.Text(), want)
	}
}

func (c *child) signal(s syscall.Signal) {
	if err := c.Process.Signal(s); err != nil {
		c.f.Fatal(err)
	}
}

func (c *child) finish() {
	if err := errors.Join(c.stdin.Close(), c.Wait()); err != nil {
		c.f.Fatal(err)
	}
}

func TestProcessHeldForThreeLeasesRunsOnce(t *testing.T) {
	c := startChild(t)
	waiter := c.f.replica(idempotency.Config{MaxWait: time.Minute}).start(order, returns("parent", nil))
	time.Sleep(3 * childLease)
	c.finish()
	c.f.check(<-waiter, replayed("child"))
}

func TestKilledProcessIsTakenOverWithinALeaseOrNever(t *testing.T) {
	t.Parallel()
	for atMostOnce, want := range map[bool]answer{false: ran(2, "parent"), true: {err: idempotency.ErrUnknown}} {
		t.Run(fmt.Sprint("AtMostOnce=", atMostOnce), func(t *testing.T) {
			c := startChild(t)
			r := c.f.replica(idempotency.Config{MaxWait: -1, AtMostOnce: atMostOnce})
			c.signal(syscall.SIGKILL)
			_ = c.Wait()
			record, err := r.Lookup(t.Context(), order.Scope, order.Key)
			if err != nil || record.State != store.RecordRunning || record.LeaseLeft > childLease {
				t.Fatalf("after the kill the record is %+v, %v", record, err)
			}
			time.Sleep(childLease + 10*time.Millisecond)
			r.want(order, returns("parent", nil), want)
		})
	}
}

func TestFrozenProcessChangesNothingWhenResumed(t *testing.T) {
	c := startChild(t)
	r := c.f.replica(idempotency.Config{MaxWait: time.Minute})
	c.signal(syscall.SIGSTOP)
	goOn := r.hold(order) // once the lease has passed
	c.signal(syscall.SIGCONT)
	c.wantLine(idempotency.ErrLeaseLost.Error())
	c.finish()
	if record, err := r.Lookup(t.Context(), order.Scope, order.Key); err != nil || record.State != store.RecordRunning || record.Attempts != 2 {
		t.Errorf("after the resumed process ended, the record is %+v, %v", record, err)
	}
	c.f.check(goOn(returns("parent", nil)), ran(2, "parent"))
	r.want(order, nil, replayed("parent"))
}
