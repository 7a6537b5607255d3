package policy_test

import (
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pause lets virtual time pass, and Watch finish what it began.
func pause(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestWatchAppliesAChangeWithinTwoSeconds(t *testing.T) {
	for name, replace := range map[string]func(t *testing.T, path, text string){
		"in place, with the same size and time": func(t *testing.T, path, text string) {
			info, err := os.Stat(path)
			must(t, err)
			must(t, os.Chtimes(save(t, path, text), info.ModTime(), info.ModTime()))
		},
		"by rename": func(t *testing.T, path, text string) { must(t, os.Rename(save(t, path+".new", text), path)) },
		"removed, and later written": func(t *testing.T, path, text string) {
			must(t, os.Remove(path))
			pause(time.Minute)
			save(t, path, text)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := newRig(t, rules("/: {limits: 1/day}"))
				go g.Watch(t.Context())
				for _, count := range []string{"2", "3", "1"} {
					replace(t, g.path, rules("/: {limits: "+count+"/day}"))
					pause(1100 * time.Millisecond)
					g.wantLimit(count, "/")
				}
			})
		})
	}
}

// A ConfigMap's file is a link into ..data, a link that is swapped by rename.
func TestWatchFollowsKubernetesSymlinks(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink(filepath.Join("..data", "policy.yaml"), filepath.Join(dir, "policy.yaml")); err != nil {
		t.Skipf("this system makes no symlinks: %v", err)
	}
	synctest.Test(t, func(t *testing.T) {
		publish := func(count string) {
			must(t, os.Mkdir(filepath.Join(dir, count), 0o700))
			save(t, filepath.Join(dir, count, "policy.yaml"), rules("/: {limits: "+count+"/day}"))
			must(t, os.Symlink(count, filepath.Join(dir, "..data_tmp")))
			must(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
		}
		publish("1")
		g := newRigAt(t, filepath.Join(dir, "policy.yaml"))
		go g.Watch(t.Context())
		for _, count := range []string{"2", "3"} {
			publish(count)
			pause(1100 * time.Millisecond)
			g.wantLimit(count, "/")
		}
	})
}

func TestWatchWaitsForAWriterToFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, rules("/a: {limits: 1/day}", "/b: {limits: 1/day}", "/c: {limits: 1/day}"))
		go g.Watch(t.Context())
		g.outcomes()
		written := ""
		for line := range strings.Lines(rules("/a: {limits: 2/day}", "/b: {limits: 2/day}", "/c: {limits: 2/day}")) {
			written += line
			save(t, g.path, written)
			pause(700 * time.Millisecond)
			g.wantLimit("1", "/c")
		}
		pause(time.Minute)
		g.wantLimit("2", "/c")
		if got := g.outcomes(); !slices.Equal(got, []policy.Outcome{policy.OutcomeLoaded}) {
			t.Errorf("got the events %v, want one load", got)
		}
	})
}

func TestWatchLogsABrokenFileOnceWithItsLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		good := rules("/: {limits: 7/day}")
		g := newRig(t, good)
		go g.Watch(t.Context())
		pause(time.Minute)
		save(t, g.path, rules("/: {limits: 9/dya}"))
		pause(time.Minute)
		g.wantLimit("7", "/")
		if log := g.logged(); strings.Count(log, "\n") != 1 || !strings.Contains(log, "level=ERROR") || !strings.Contains(log, " line=3 ") {
			t.Errorf("got the log %q, want one error with line 3", log)
		}
		must(t, os.Remove(g.path))
		pause(time.Minute)
		save(t, g.path, good)
		pause(time.Minute)
		want := []policy.Outcome{policy.OutcomeLoaded, policy.OutcomePartlyLoaded, policy.OutcomeNotLoaded, policy.OutcomeLoaded}
		if got := g.outcomes(); !slices.Equal(got, want) {
			t.Errorf("got the events %v, want %v", got, want)
		}
	})
}

const threeRules = `version: 1
rules:
  /a:
    limits: 1/day
  /b:
    limits: 2/day
  /c:
    limits: 30/day
    cost: 10
`

func TestFileCutShortInPlaceRemovesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, threeRules)
		go g.Watch(t.Context())
		for n := range len(threeRules) {
			save(t, g.path, threeRules[:n])
			pause(2 * time.Second)
			g.wantLimit("2", "/b")
			r := request("/c")
			r.RemoteAddr = fmt.Sprintf("198.51.100.%d:1", n)
			w := httptest.NewRecorder()
			if g.handler.ServeHTTP(w, r); w.Header().Get("X-RateLimit-Remaining") != "20" {
				t.Errorf("cut to %q, /c got %v, want its limit and its cost", threeRules[:n], w.Header())
			}
		}
	})
}

func TestRulesMissingFromTheEndStayUntilARenameOrReload(t *testing.T) {
	cut, _, _ := strings.Cut(threeRules, "  /c")
	for name, confirm := range map[string]func(*rig, string){
		"rename": func(g *rig, text string) { must(g.t, os.Rename(save(g.t, g.path+".new", text), g.path)) },
		"Reload": func(g *rig, _ string) { must(g.t, g.Reload()) },
	} {
		for limit, text := range map[string]string{"1": cut, "5": strings.Replace(cut, "1/day", "5/day", 1)} {
			synctest.Test(t, func(t *testing.T) {
				g := newRig(t, threeRules)
				go g.Watch(t.Context())
				save(t, g.path, text)
				pause(time.Hour)
				g.wantLimit(limit, "/a")
				g.wantLimit("30", "/c")
				if log := g.logged(); strings.Count(log, "\n") != 1 || !strings.Contains(log, "level=WARN") || !strings.Contains(log, "rename or call Reload") {
					t.Errorf("%s: got the log %q, want one warning with the mend", name, log)
				}
				confirm(g, text)
				pause(2 * time.Second)
				g.wantLimit("", "/c")
			})
		}
	}
}

func TestEditInPlaceThatIsPlainlyWholeRemovesARule(t *testing.T) {
	const asJSON = `{"version": 1, "rules": {"/a": {"limits": "1/day"}%s}}`
	for gone, texts := range map[string][2]string{
		"/b": {threeRules, strings.Replace(threeRules, "  /b:\n    limits: 2/day\n", "", 1)},
		"/c": {threeRules, strings.Replace(threeRules, "/c", "/renamed", 1)},
		"/d": {fmt.Sprintf(asJSON, `, "/d": {"limits": "1/day"}`), fmt.Sprintf(asJSON, "")},
		"/e": {threeRules + "# /e: a comment\n", threeRules},
	} {
		synctest.Test(t, func(t *testing.T) {
			g := newRig(t, texts[0])
			go g.Watch(t.Context())
			save(t, g.path, texts[1])
			pause(2 * time.Second)
			g.wantLimit("", gone)
			if log := g.logged(); strings.Contains(log, "WARN") {
				t.Errorf("got the log %q, want no warning", log)
			}
		})
	}
}
