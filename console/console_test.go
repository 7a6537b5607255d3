package console_test

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
)

var (
	pages     = []string{"?page=overview", "?page=refused", "?page=key", "?page=request", "?page=record"}
	markup    = regexp.MustCompile(`<script|<img`)
	refreshes = regexp.MustCompile(`<meta http-equiv="refresh" content="10">`)
)

func TestEmptyPagesSayWhatToDoNext(t *testing.T) {
	d := newDesk(t, false)
	for i, next := range []string{"ObserveLimit", "ObserveRefusal", "WatchLimiter", "WatchPolicy", "WatchRunner"} {
		d.get(pages[i]).want(200, next)
	}
	d.get("?page=refused&format=json").want(200, `"refused":[]`)
}

func TestItMountsUnderAnyPrefixAndLoadsNothingElse(t *testing.T) {
	d := newDesk(t, true).limit(nil, "1/day", false)
	d.call("192.0.2.7", 2)
	mux, router := http.NewServeMux(), chi.NewRouter()
	mux.Handle("/ops/weir", d)
	mux.Handle("/stripped/", http.StripPrefix("/stripped", d))
	router.Mount("/admin/limits", d)
	for path, h := range map[string]http.Handler{"/ops/weir": mux, "/stripped/": mux, "/admin/limits": router, "/admin/limits/": router} {
		for _, page := range append(pages, "?page=key&key=192.0.2.7") {
			w := httptest.NewRecorder()
			h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path+page, nil))
			s := sheet{w, d, w.Body.String()}.want(200, "Overview").lacks("<script", " src=", " style=", "url(", "@import")
			for _, link := range regexp.MustCompile(` (?:href|action)="(.)`).FindAllStringSubmatch(s.html, -1) {
				if link[1] != "?" && link[1] != "#" {
					t.Errorf("%s%s has a link that depends on its path: %s", path, page, link[0])
				}
			}
		}
	}
}

func TestContentSecurityPolicyAllowsTheStyleSheetAlone(t *testing.T) {
	d := newDesk(t, false)
	for _, page := range append(pages, "?page=nowhere") {
		s := d.get(page)
		digest := sha256.Sum256([]byte(regexp.MustCompile(`(?s)<style>(.*)</style>`).FindStringSubmatch(s.html)[1]))
		want := "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(digest[:]) + "'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
		if got := s.Header().Get("Content-Security-Policy"); got != want || s.Header().Get("Cache-Control") != "no-store" {
			t.Errorf("%s: got %v, want no-store and %s", page, s.Header(), want)
		}
	}
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	d := newDesk(t, true).limit(nil, "1/day", false)
	d.get("?page=keys").want(404, "The pages are")
	d.get("?page=key&key=%zz").want(400, "invalid URL escape")
	d.post("?page=key", "key", strings.Repeat("x", 1<<20)).want(400, "too large")
	d.send(httptest.NewRequest(http.MethodDelete, "/", nil)).want(405)

	r := httptest.NewRequest(http.MethodGet, "/?page=key", nil)
	r.Header.Set("Accept", "application/json")
	if got := decode[struct{ Error string }](d.send(r).want(400)).Error; got != "Give the key to look up." {
		t.Errorf("got the error %q", got)
	}
}
