// Command idempotency measures the Idempotency wrapper: in memory beside Fiber's
// middleware, and on a real Redis by round trips and by how soon a waiter wakes.
//
//	go run ./idempotency
package main

import (
	"flag"
	"fmt"
	"log"
)

func main() {
	only := flag.String("only", "", `"memory" or "redis"; empty runs both`)
	flag.Parse()
	if *only != "" && *only != "memory" && *only != "redis" {
		log.Fatalf(`-only is %q; use "memory" or "redis"`, *only)
	}
	if *only != "redis" {
		fmt.Println("Cost added to a bare handler, with a 1 KiB request and response.")
		inMemory()
	}
	if *only != "memory" {
		if err := onRedis(); err != nil {
			log.Fatal(err)
		}
	}
}
