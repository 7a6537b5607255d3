//go:build unix

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/internal/rig/redistest"
)

type crash int

const (
	kill crash = iota
	restartStore
	freeze
	crashKinds
)

// shortLease is for the scenarios with crashes, so that each costs little time.
const shortLease = 2 * time.Second

// A fleet is everything but the clients:
//
//	clients → front → three servers → back → store
//	                       ↓
//	                    ledger
type fleet struct {
	front, back *proxy
	ledger      *ledger
	config      serverConfig
	addrs       [3]atomic.Value // of the servers, as strings
	undo        []func()

	mu      sync.Mutex // held for each crash
	store   storeServer
	servers [3]*exec.Cmd
	crashes [crashKinds]int
	stopped bool
	err     error
}

// A storeServer is Redis or PostgreSQL.
type storeServer interface {
	Stop() // as a crash would
	Restart() error
}

func startFleet(s scenario, o options) (f *fleet, err error) {
	f = &fleet{ledger: &ledger{entries: map[int][]entry{}, written: func(int, entry) {}}}
	f.config = serverConfig{Mode: s.mode, PerSecond: int64(min(o.payments/4, 600))} // so that a slow machine meets the limit too
	if s.crashes {
		f.config.Lease, f.ledger.written = shortLease, f.crashEvery(min(o.payments/4, 400), o.seed)
	}
	if err := f.start(o.seed); err != nil {
		return nil, errors.Join(err, f.stop())
	}
	return f, nil
}

func (f *fleet) start(seed uint64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	launch, chance := f.launchRedis, 0.005
	if f.config.Mode == modeTransaction {
		launch, chance = f.launchPostgres, 0.002 // a payment takes more round trips
	}
	addr, err := launch()
	if err != nil {
		return err
	}
	if f.back, err = startProxy(2*seed, chance, func(uint64) string { return addr }); err != nil {
		return err
	}
	provider := httptest.NewServer(f.ledger)
	f.undo = append(f.undo, f.back.stop, provider.Close)

	f.config.Store, f.config.Ledger = f.back.addr(), provider.URL
	for i := range f.servers {
		if err := f.restartServer(i); err != nil {
			return err
		}
	}
	if f.front, err = startProxy(2*seed+1, 0.025, func(n uint64) string { return f.addrs[n%3].Load().(string) }); err != nil {
		return err
	}
	f.undo = append(f.undo, f.front.stop)
	return nil
}

func (f *fleet) launchRedis() (addr string, err error) {
	dir, err := os.MkdirTemp("", "weir-faults")
	if err != nil {
		return "", err
	}
	f.undo = append(f.undo, func() { _ = os.RemoveAll(dir) })
	server, err := redistest.Launch("redis-server", dir, "--appendonly", "yes", "--appendfsync", "always")
	if err != nil {
		return "", err
	}
	f.store, f.undo = server, append(f.undo, server.Stop)
	return server.Addr, nil
}

// finalLedger ends the servers, and returns every side effect by its payment.
func (f *fleet) finalLedger(ctx context.Context) (map[int][]entry, error) {
	f.killServers()
	if server, ok := f.store.(*pgtest.Server); ok {
		return readLedgerTable(ctx, server)
	}
	return f.ledger.entries, nil // which is whole once stop has returned
}

func (f *fleet) killServers() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopped = true
	for i := range f.servers {
		f.killServer(i)
	}
}

func (f *fleet) stop() error {
	f.killServers()
	for i := len(f.undo) - 1; i >= 0; i-- {
		f.undo[i]()
	}
	return f.err
}

func (f *fleet) killServer(i int) {
	if cmd := f.servers[i]; cmd != nil {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); cmd.ProcessState.Exited() {
			f.err = errors.Join(f.err, fmt.Errorf("server %d ended by itself: %v", i, cmd.ProcessState))
		}
		f.servers[i] = nil
	}
}

func (f *fleet) restartServer(i int) error {
	f.killServer(i)
	self, err := os.Executable()
	if err != nil {
		return err
	}
	config := f.config
	config.Number = i
	text, _ := json.Marshal(config) // strings and numbers cannot fail
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), serverEnv+"="+string(text), "GORACE=halt_on_error=1"), os.Stderr
	_, stdinErr := cmd.StdinPipe()
	stdout, stdoutErr := cmd.StdoutPipe()
	if err := errors.Join(stdinErr, stdoutErr, cmd.Start()); err != nil {
		return err
	}
	f.servers[i] = cmd
	addr, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return fmt.Errorf("server %d gave no address: %w", i, err)
	}
	f.addrs[i].Store(strings.TrimSpace(addr))
	return nil
}

// crashEvery strikes at the worst moment: when a payment is in the ledger, and
// its handler has yet to return.
func (f *fleet) crashEvery(entries int, seed uint64) func(int, entry) {
	return func(n int, e entry) {
		if n%entries != 0 {
			return
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		if !f.stopped && f.err == nil {
			c := crash((uint64(n/entries) + seed) % uint64(crashKinds))
			f.crashes[c]++
			err := f.strike(c, e.Server)
			f.err = errors.Join(f.err, err)
		}
	}
}

func (f *fleet) strike(c crash, server int) error {
	switch c {
	case kill:
		return f.restartServer(server)
	case restartStore:
		f.store.Stop()
		time.Sleep(storeTimeout)
		return f.store.Restart()
	}
	process := f.servers[server].Process
	time.AfterFunc(shortLease*3/2, func() { _ = process.Signal(syscall.SIGCONT) }) // it may have been killed since
	return process.Signal(syscall.SIGSTOP)
}
