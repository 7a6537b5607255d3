//go:build unix

package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weir/weir/internal/rig/redistest"
)

func TestConsoleNamesTheRefusedAddressAndResetsIt(t *testing.T) {
	addr, err := redistest.FreeAddr()
	if err != nil {
		t.Fatal(err)
	}
	s := start(t, "-limit", "2/day", "-admin", addr)
	admin := &server{t: t, url: "http://" + addr, client: s.client}
	for range 3 {
		s.get("/v1/ping")
	}
	if page := admin.get("/"); !strings.Contains(page.body, "<code>127.0.0.1</code>") || !strings.Contains(page.body, "2/day") {
		t.Errorf("the first page is %d %s", page.status, page.body)
	}
	reset := admin.do(http.MethodPost, "/?page=key&format=json", "in=api&key=127.0.0.1&action=reset&confirm=yes", "Content-Type", "application/x-www-form-urlencoded")
	if got := s.get("/v1/ping"); got.status != http.StatusOK {
		t.Errorf("got %d after the reset, which answered %s", got.status, reset.body)
	}
}

func TestConsoleOnLoopbackAnswersNoOtherName(t *testing.T) {
	a, err := listenAdmin("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer a.ln.Close()
	for host, want := range map[string]int{"127.0.0.1:9090": 200, "[::1]:9090": 200, "localhost": 200, "rebound.example:9090": 403} {
		w := httptest.NewRecorder()
		if a.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "http://"+host+"/", nil)); w.Code != want {
			t.Errorf("%s: got %d, want %d", host, w.Code, want)
		}
	}
}
