package console

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"html/template"
	"net/http"
	"os"
	"strings"
	"sync"
)

// A page is one answer, for the templates and as JSON.
type page struct {
	Name    string `json:"page"`
	Replica string `json:"replica"`
	Error   string `json:"error,omitempty"`
	Done    string `json:"done,omitempty"`

	Confirm  *confirmation `json:"confirm,omitempty"`
	Overview *overview     `json:"overview,omitempty"`
	Refused  []refusedRow  `json:"refused,omitzero"`
	Key      *keyView      `json:"key,omitempty"`
	Request  *requestView  `json:"request,omitempty"`
	Record   *recordView   `json:"record,omitempty"`

	Actions         bool   `json:"-"`
	Action          string `json:"-"` // that Confirm asks about
	Live, Refreshes bool   `json:"-"`
	status          int
}

func (p *page) fail(status int, text string) { p.status, p.Error = status, text }

// partlyFailed says that the page holds an error where an answer should be.
func (p *page) partlyFailed() { p.status = cmp.Or(p.status, http.StatusServiceUnavailable) }

// askFor is told of a field that is missing. A browser that has sent nothing yet just gets the form.
func (p *page) askFor(v visit, field string) {
	if v.wantsJSON() || v.Method == http.MethodPost || v.form.Has("action") {
		p.fail(http.StatusBadRequest, "Give the "+field+" to look up.")
	}
}

// refresh has the page reload itself, unless its reader has paused it.
func (p *page) refresh(v visit) { p.Live, p.Refreshes = true, !v.form.Has("paused") }

func (v visit) wantsJSON() bool {
	return strings.EqualFold(v.form.Get("format"), "json") || strings.HasPrefix(v.Header.Get("Accept"), "application/json")
}

var (
	//go:embed pages/*.html
	pages embed.FS
	//go:embed pages/style.css
	style string

	templates = sync.OnceValue(func() *template.Template {
		return template.Must(template.New("").Funcs(template.FuncMap{
			"style": func() template.CSS { return template.CSS(style) }, //nolint:gosec // our own file
			"count": count, "clock": clock,
		}).ParseFS(pages, "pages/*.html"))
	})
)

func (p *page) write(w http.ResponseWriter, v visit) {
	p.Replica, _ = os.Hostname()
	var body bytes.Buffer
	var err error
	h := w.Header()
	if v.wantsJSON() {
		h.Set("Content-Type", "application/json")
		err = json.NewEncoder(&body).Encode(p)
	} else {
		h.Set("Content-Type", "text/html; charset=utf-8")
		err = templates().ExecuteTemplate(&body, "layout.html", p)
	}
	if err != nil {
		http.Error(w, "The page cannot be drawn: "+err.Error(), http.StatusInternalServerError)
		return
	}
	digest := sha256.Sum256([]byte(style))
	h.Set("Content-Security-Policy", "default-src 'none'; style-src 'sha256-"+base64.StdEncoding.EncodeToString(digest[:])+
		"'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'")
	h.Set("Cache-Control", "no-store")
	h.Set("Referrer-Policy", "same-origin") // under no-referrer, a form's Origin would be "null"
	h.Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(cmp.Or(p.status, http.StatusOK))
	_, _ = body.WriteTo(w)
}

type tab struct{ Name, Title string }

// Tabs are the pages, in the order of the menu.
func (*page) Tabs() []tab {
	return []tab{{"overview", "Overview"}, {"refused", "Who is refused"}, {"key", "One key"}, {"request", "One request"}, {"record", "One idempotency key"}}
}

// Title is that of the page's tab.
func (p *page) Title() string {
	for _, t := range p.Tabs() {
		if t.Name == p.Name {
			return t.Title
		}
	}
	return "No such page"
}
