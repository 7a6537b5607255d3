// Load runs wrk against the example server on each store, and checks that cost
// grows no faster than the load and that nothing is left behind.
//
//	go run ./load
//
// It needs wrk and redis-server on PATH, and runs from the bench directory.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/weir/weir/internal/rig/redistest"
)

var (
	duration    = flag.Duration("duration", 30*time.Second, "how long each run of wrk lasts, in whole seconds")
	connections = flag.Int("connections", 64, "wrk's connections")
	only        = flag.String("only", "", `"wrk" or "scale", to run one part`)
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	if *only != "" && *only != "wrk" && *only != "scale" {
		return fmt.Errorf(`-only is %q; use "wrk" or "scale"`, *only)
	}
	dir, err := os.MkdirTemp("", "weir-load")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if *only != "scale" {
		redis, err := redistest.Launch("redis-server", dir)
		if err != nil {
			return err
		}
		err = loadExample(dir, redis.Addr)
		if redis.Stop(); err != nil {
			return err
		}
	}
	if *only != "wrk" {
		return checkScaling()
	}
	return nil
}
