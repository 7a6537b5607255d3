package clients

import (
	"errors"
	"os"
	"os/exec"
	"testing"
)

// command returns a command that ends with the test, or skips the test if it cannot run.
func command(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	_, err := exec.LookPath(name)
	if err == nil && name == "node" {
		if _, err = os.Stat("node_modules"); err != nil {
			err = errors.New(`no node_modules; run "npm ci" in bench/clients`)
		}
	}
	if err != nil && os.Getenv("WEIR_REQUIRE_CLIENTS") == "1" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Stderr = t.Output()
	return cmd
}
