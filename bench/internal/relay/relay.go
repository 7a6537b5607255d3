// Package relay puts a server on loopback some distance away. The relay is a
// process of its own, so that a busy benchmark does not slow its own network.
package relay

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"
)

const (
	targetVariable = "WEIR_RELAY_TARGET"
	delayVariable  = "WEIR_RELAY_DELAY"
)

// Start runs this program again as a relay to target, which adds delay to each round
// trip. The program must call [Serve] first thing in main or TestMain.
func Start(target string, delay time.Duration) (addr string, stop func() error, err error) {
	self, err := os.Executable()
	if err != nil {
		return "", nil, err
	}
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), targetVariable+"="+target, delayVariable+"="+delay.String(), "GOMAXPROCS=1")
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return "", nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return "", nil, err
	}
	if err := cmd.Start(); err != nil {
		return "", nil, err
	}
	stop = func() error { _ = in.Close(); return cmd.Wait() }
	if addr, err = bufio.NewReader(out).ReadString('\n'); err != nil {
		return "", nil, fmt.Errorf("the relay did not start: %w (%w)", err, stop())
	}
	return strings.TrimSpace(addr), stop, nil
}

// Serve returns at once, unless [Start] began this process. Then it relays, and
// exits when its parent closes its input.
func Serve() {
	target := os.Getenv(targetVariable)
	if target == "" {
		return
	}
	delay, err := time.ParseDuration(os.Getenv(delayVariable))
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr())
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); os.Exit(0) }()
	for {
		client, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go forward(client, target, delay)
	}
}

// forward holds each piece of a reply back for delay, without holding up the next.
func forward(client net.Conn, target string, delay time.Duration) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() { _, _ = io.Copy(server, client); _ = server.Close() }()

	type piece struct {
		due  time.Time
		data []byte
	}
	pieces := make(chan piece, 256)
	go func() {
		defer close(pieces)
		for buf := make([]byte, 64<<10); ; {
			n, err := server.Read(buf)
			if err != nil {
				return
			}
			pieces <- piece{time.Now().Add(delay), bytes.Clone(buf[:n])}
		}
	}()
	for p := range pieces {
		time.Sleep(time.Until(p.due))
		_, _ = client.Write(p.data) // if the client has gone, the copy above ends this loop
	}
}
