package console

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

var shots = flag.String("shots", "", "save a picture of each page in this `directory`")

type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	path, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("WEIR_REQUIRE_CLIENTS") != "1" {
		t.Skip(err)
	}
	check(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.WSURLReadTimeout(time.Minute), chromedp.DisableGPU, chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return browser{t, ctx}
}

// load takes steps that lead to another page, which must hold each phrase.
func (b browser) load(step chromedp.Action[chromedp.Void], status int, phrases ...string) {
	b.t.Helper()
	resp, err := chromedp.RunResponse(b.ctx, step)
	check(b.t, err)
	text := eval[string](b, `document.body.innerText.replace(/\s+/g, " ")`)
	for _, phrase := range phrases {
		if int(resp.Status) != status || !strings.Contains(text, phrase) {
			b.t.Fatalf("want %d and %q, got %d: %s", status, phrase, resp.Status, text)
		}
	}
}

func eval[T any](b browser, script string) T {
	b.t.Helper()
	v, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script))
	check(b.t, err)
	return v
}

// choose presses Tab until the link or button with this text has the focus, and then Enter.
func (b browser) choose(text string, phrases ...string) {
	b.t.Helper()
	for range 40 {
		check(b.t, chromedp.Do(b.ctx, chromedp.KeyEvent(kb.Tab)))
		if eval[string](b, `document.activeElement.innerText`) == text {
			b.load(chromedp.KeyEvent(kb.Enter), http.StatusOK, phrases...)
			return
		}
	}
	b.t.Fatalf("the keyboard does not reach %q", text)
}

func TestLockoutIsFoundAndLiftedByKeyboard(t *testing.T) {
	s, b := newSite(t), newBrowser(t)
	if got := s.post("/login", "dana", 5); got != http.StatusTooManyRequests {
		t.Fatalf("the fifth login got %d", got)
	}
	b.load(chromedp.Navigate(s.admin+"?paused"), http.StatusOK, "dana", "POST /login", "locked out")
	b.choose("dana", "Locked out for another", "3 of 3")
	b.choose("Reset", "Reset this key?")
	if got := s.post("/login", "dana", 1); got != http.StatusTooManyRequests {
		t.Fatalf("a login got %d before the confirmation", got)
	}
	b.choose("Yes, reset", "The key was reset.", "0 of 3")
	if got := s.post("/login", "dana", 1); got != http.StatusOK {
		t.Fatalf("the next login got %d", got)
	}
}

func TestFormOnAnotherSiteChangesNothing(t *testing.T) {
	s, b := newSite(t), newBrowser(t)
	s.post("/login", "dana", 5)
	check(t, chromedp.Do(b.ctx, chromedp.Navigate(`data:text/html,<form method=post action="`+s.admin+`?page=key">`+
		`<input name=in value="policy: user"><input name=key value=dana><input name=action value=reset><button name=confirm value=yes>Win</button></form>`)))
	b.load(chromedp.Click("button"), http.StatusForbidden, "another site")
	if got := s.post("/login", "dana", 1); got != http.StatusTooManyRequests {
		t.Fatalf("the next login got %d", got)
	}
}

func TestEachPageFitsAPhoneAndFollowsTheColourScheme(t *testing.T) {
	s, b := newSite(t), newBrowser(t)
	const markup = `<img src=x onerror="document.title='ran'">`
	s.post("/v1/payments", "sk_live_4eC39HqLyjWDarjtT1zdp7dc", 61)
	s.post("/v1/payments", "acme", 7)
	s.post("/login", "dana", 12)
	s.post("/login", markup+strings.Repeat("w", 80), 4)

	for _, page := range []struct{ name, query, phrase string }{
		{"overview", "?paused", markup},
		{"refused", "?page=refused&paused", "sk_l…p7dc"},
		{"key-empty", "?page=key", "Type a key"},
		{"key", "?page=key&key=dana", "Locked out"},
		{"confirm", "", "Unblock this key?"},
		{"request", "?page=request&method=POST&path=/v1/payments&key=acme&plan=free", "Would pass"},
		{"record", "?page=record&scope=acme&key=order-1", "each duplicate gets it"},
	} {
		if page.query == "" {
			b.choose("Unblock", page.phrase)
		} else {
			b.load(chromedp.Navigate(s.admin+page.query), http.StatusOK, page.phrase)
		}
		backgrounds := map[string]bool{}
		for scheme, width := range map[string]int64{"light": 1200, "dark": 340} {
			check(t, chromedp.Do(b.ctx, chromedp.EmulateViewport(width, 500)))
			_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
			})
			check(t, err)
			backgrounds[eval[string](b, `getComputedStyle(document.body).backgroundColor`)] = true
			if got := eval[int64](b, `document.documentElement.scrollWidth`); got > width || eval[int](b, `document.images.length`) > 0 {
				t.Errorf("%s is %d wide in a window of %d, or has made an image of a key", page.name, got, width)
			}
			if *shots != "" {
				picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
				check(t, err)
				check(t, os.WriteFile(filepath.Join(*shots, fmt.Sprintf("%s-%s.png", page.name, scheme)), picture, 0o600))
			}
		}
		if len(backgrounds) != 2 { // as it would be if the browser had refused the style sheet
			t.Errorf("%s has the backgrounds %v, want a light and a dark one", page.name, backgrounds)
		}
	}
}
