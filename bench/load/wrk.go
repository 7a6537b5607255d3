package main

import (
	"bufio"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/bench/internal/compare"
)

//go:embed report.lua
var reportScript []byte

func loadExample(dir, redisAddr string) error {
	binary, script := filepath.Join(dir, "server"), filepath.Join(dir, "report.lua")
	build := exec.Command("go", "build", "-C", "..", "-o", binary, "./example/server")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building the example, from the bench directory: %w\n%s", err, out)
	}
	if err := os.WriteFile(script, reportScript, 0o600); err != nil {
		return err
	}
	for _, store := range []struct {
		name  string
		flags []string
	}{
		{"memory", nil},
		{"Redis", []string{"-redis", "redis://" + redisAddr}},
		{"Redis, local-first", []string{"-redis", "redis://" + redisAddr, "-local-first"}},
	} {
		fmt.Printf("\n%s: wrk with %d connections for %v\n", store.name, *connections, *duration)
		if err := loadStore(binary, script, store.flags); err != nil {
			return fmt.Errorf("%s: %w", store.name, err)
		}
	}
	return nil
}

func loadStore(binary, script string, flags []string) (err error) {
	cmd := exec.Command(binary, append(flags, "-addr", "127.0.0.1:0", "-limit", "100000000/min")...)
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cmd.Process.Signal(os.Interrupt), cmd.Wait()) }()
	line, _ := bufio.NewReader(out).ReadString('\n')
	url, ok := strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	if !ok {
		return errors.New("the server did not start")
	}
	before, err := sum(url, "go_goroutines")
	if err != nil {
		return err
	}
	if err := loadRoutes(url, script); err != nil {
		return err
	}
	return reportAfterLoad(url, before)
}

func loadRoutes(url, script string) error {
	var bare float64
	for _, row := range []struct{ title, path, mode string }{
		{"no wrappers (/healthz)", "/healthz", ""},
		{"deadline, limit, shed (ping)", "/v1/ping", ""},
		{"all wrappers, replay", "/v1/payments", "replay"},
		{"all wrappers, 100 ms payment", "/v1/payments", "fresh"},
	} {
		args := []string{"-t1", "-c", strconv.Itoa(*connections), "-d", fmt.Sprintf("%.0fs", duration.Seconds()), "-s", script, url + row.path}
		if row.mode != "" {
			args = append(args, "--", row.mode, rand.Text())
		}
		out, err := exec.Command("wrk", args...).CombinedOutput()
		if err != nil {
			return fmt.Errorf("wrk: %w\n%s", err, out)
		}
		var requests, micros, p99, failed float64
		_, result, _ := strings.Cut(string(out), "RESULT ")
		if _, err := fmt.Sscan(result, &requests, &micros, &p99, &failed); err != nil {
			return fmt.Errorf("reading wrk's output: %w\n%s", err, out)
		}
		perSecond := max(requests-failed, 0) / micros * 1e6
		if bare == 0 {
			bare = perSecond
		}
		fmt.Printf("  %-30s %8.0f/s (%.2fx)   p99 %7.2f ms   %.0f failed\n", row.title, perSecond, perSecond/bare, p99/1000, failed)
	}
	return nil
}

func reportAfterLoad(url string, before float64) error {
	storeErrors, err := sum(url, "weir_store_errors_total")
	if err != nil {
		return err
	}
	// A Redis store starts a few goroutines on first use, and keeps them until Close.
	const kept = 8
	after := before + kept + 1
	for wait := 0; wait < 50 && after > before; wait++ {
		time.Sleep(100 * time.Millisecond)
		if after, err = sum(url, "go_goroutines"); err != nil {
			return err
		}
	}
	fmt.Printf("  %.0f store calls failed\n", storeErrors)
	compare.Verdict(after <= before+kept, "goroutines return to their start, give or take %d: %.0f before, %.0f after", kept, before, after)
	return nil
}

// sum adds up the series of one metric.
func sum(url, metric string) (total float64, err error) {
	resp, err := http.Get(url + "/metrics")
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	lines := bufio.NewScanner(resp.Body)
	for lines.Scan() {
		if line := lines.Text(); strings.HasPrefix(line, metric) {
			value, err := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64)
			if err != nil {
				return 0, err
			}
			total += value
		}
	}
	return total, lines.Err()
}
