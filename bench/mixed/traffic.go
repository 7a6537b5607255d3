//go:build unix

package main

import (
	"strconv"
	"sync"
	"time"
)

func name(n int) string { return strconv.Itoa(n) }

// together runs each function on a goroutine of its own, and waits for all.
func together(work ...func()) {
	var wg sync.WaitGroup
	for _, run := range work {
		wg.Go(run)
	}
	wg.Wait()
}

// atOnce makes n calls at once.
func atOnce(n int, call func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { call(i) })
	}
	wg.Wait()
}

// paced makes rate calls a second for length, however long each takes.
func paced(rate int, length time.Duration, call func(i int)) {
	var wg sync.WaitGroup
	start, gap := time.Now(), time.Second/time.Duration(rate)
	for i := range int(length / gap) {
		time.Sleep(time.Until(start.Add(time.Duration(i) * gap)))
		wg.Go(func() { call(i) })
	}
	wg.Wait()
}

// looping has each of the callers make one call after another for length.
func looping(callers int, length time.Duration, call func(caller, i int)) {
	end := time.Now().Add(length)
	atOnce(callers, func(caller int) {
		for i := 0; time.Now().Before(end); i++ {
			call(caller, i)
		}
	})
}
