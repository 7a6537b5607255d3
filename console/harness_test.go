package console_test

import (
	"bytes"
	"encoding/json"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/console"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
)

const credential = "sk_live_4eC39HqLyjWDarjtT1zdp7dc"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A desk is a console, its log, and an API whose key is the X-Key header.
type desk struct {
	*console.Console
	t   *testing.T
	log bytes.Buffer
	api http.Handler
}

func newDesk(t *testing.T, actions bool) *desk {
	d := &desk{t: t}
	d.Console = console.New(console.Config{Actions: actions, Logger: slog.New(slog.NewTextHandler(&d.log, nil))})
	return d
}

func byHeader(r *http.Request) (string, error) { return r.Header.Get("X-Key"), nil }

func ok(http.ResponseWriter, *http.Request) {}

// limit puts a limiter named "api" in front of the API.
func (d *desk) limit(st store.Limiter, limit string, showKey bool) *desk {
	l := must(ratelimit.New(ratelimit.Config{
		Name: "api", Store: st, Limits: []ratelimit.Limit{must(ratelimit.ParseLimit(limit))},
		Timeout: time.Minute, Hooks: []ratelimit.Hook{d.ObserveLimit}, Logger: slog.New(slog.DiscardHandler),
	}))
	d.WatchLimiter(l)
	d.api = middleware.RateLimit(l, middleware.RateLimitConfig{
		Key: byHeader, ShowKey: showKey, RefusalHooks: []ratelimit.RefusalHook{d.ObserveRefusal},
	})(http.HandlerFunc(ok))
	return d
}

// call sends the API n requests, and returns the last status.
func (d *desk) call(key string, n int) int { return d.callRoute("GET /", key, n) }

func (d *desk) callRoute(route, key string, n int) (status int) {
	method, path, _ := strings.Cut(route, " ")
	for range n {
		w, r := httptest.NewRecorder(), httptest.NewRequest(method, path, nil)
		r.Header.Set("X-Key", key)
		d.api.ServeHTTP(w, r)
		status = w.Code
	}
	return status
}

// A sheet is a page that the console served.
type sheet struct {
	*httptest.ResponseRecorder
	desk *desk
	html string
}

func (d *desk) send(r *http.Request) sheet {
	w := httptest.NewRecorder()
	d.ServeHTTP(w, r)
	return sheet{w, d, w.Body.String()}
}

func (d *desk) get(query string) sheet {
	return d.send(httptest.NewRequest(http.MethodGet, "/"+query, nil))
}

func form(query string, fields url.Values) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/"+query, strings.NewReader(fields.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return r
}

// post takes the fields as name, value, name, value.
func (d *desk) post(query string, fields ...string) sheet {
	values := url.Values{}
	for i := 0; i < len(fields); i += 2 {
		values.Set(fields[i], fields[i+1])
	}
	return d.send(form(query, values))
}

var tags = regexp.MustCompile(`(?s)<style>.*?</style>|<[^>]*>`)

// text is what a reader sees.
func (s sheet) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(s.html, " "))), " ")
}

func (s sheet) want(status int, phrases ...string) sheet {
	s.desk.t.Helper()
	if s.Code != status {
		s.desk.t.Fatalf("status %d, want %d: %s", s.Code, status, s.text())
	}
	for _, phrase := range phrases {
		if !strings.Contains(s.text(), phrase) {
			s.desk.t.Fatalf("the page lacks %q: %s", phrase, s.text())
		}
	}
	return s
}

// lacks looks in the markup too.
func (s sheet) lacks(phrases ...string) sheet {
	s.desk.t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(s.html, phrase) || strings.Contains(s.text(), phrase) {
			s.desk.t.Fatalf("the page holds %q: %s", phrase, s.html)
		}
	}
	return s
}

// followKey follows the first link to a refused key.
func (s sheet) followKey() sheet {
	s.desk.t.Helper()
	link := regexp.MustCompile(`<th scope="row"><a href="([^"]*)"`).FindStringSubmatch(s.html)
	if link == nil {
		s.desk.t.Fatalf("no key is linked: %s", s.text())
	}
	return s.desk.get(html.UnescapeString(link[1]))
}

// press sends the first form that has this button, as a browser would.
func (s sheet) press(label string) sheet {
	s.desk.t.Helper()
	button := regexp.MustCompile(`<button[^>]*?(?: name="(\w+)" value="(\w+)")?>` + label + `</button>`)
	field := regexp.MustCompile(`<(?:input[^>]*|select) name="(\w+)"(?:><option)? value="([^"]*)"`)
	for _, f := range regexp.MustCompile(`(?s)<form[^>]* method="post" action="([^"]*)">.*?</form>`).FindAllStringSubmatch(s.html, -1) {
		if b := button.FindStringSubmatch(f[0]); b != nil {
			values := url.Values{b[1]: {b[2]}}
			for _, input := range field.FindAllStringSubmatch(f[0], -1) {
				values.Set(input[1], html.UnescapeString(input[2]))
			}
			return s.desk.send(form(f[1], values))
		}
	}
	s.desk.t.Fatalf("there is no button %q: %s", label, s.text())
	return s
}

func decode[T any](s sheet) (v T) {
	s.desk.t.Helper()
	if err := json.Unmarshal([]byte(s.html), &v); err != nil || s.Header().Get("Content-Type") != "application/json" {
		s.desk.t.Fatalf("%v, %s: %s", err, s.Header().Get("Content-Type"), s.html)
	}
	return v
}
