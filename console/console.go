package console

import (
	"cmp"
	"context"
	"hash/maphash"
	"log/slog"
	"net/http"
	"net/url"
	"time"
)

// Config configures a Console. The zero value is read-only.
type Config struct {
	// Actions lets whoever reaches the console reset, block and unblock a key, and
	// forget an idempotency key. False means that it changes nothing.
	Actions bool

	// Actor names who sent a request, for the log of actions. Nil means its RemoteAddr.
	Actor func(*http.Request) string

	// Logger is told of each action. Nil means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

// A Console is an [http.Handler] that shows what its Observe methods are told and
// what its Watch methods are given. It is safe for concurrent use, and has no
// goroutine to stop. Make one with [New].
type Console struct {
	cfg     Config
	origins http.CrossOriginProtection
	links   sealer

	tally   tally
	refused refusedKeys
	trouble trouble
	watched watchList
}

// New returns a Console that has observed nothing yet.
func New(cfg Config) *Console {
	c := &Console{cfg: cfg, links: newSealer()}
	c.refused.seed, c.trouble.breakers = maphash.MakeSeed(), map[breakerID]openBreaker{}
	if cfg.Actor == nil {
		c.cfg.Actor = func(r *http.Request) string { return r.RemoteAddr }
	}
	return c
}

const (
	maxForm     = 64 << 10
	pageTimeout = 10 * time.Second // for all the store calls of one page
)

// A visit is one request to the console.
type visit struct {
	*http.Request
	form url.Values
}

// ServeHTTP serves the page that the "page" parameter names, as HTML or, given
// "format=json" or an Accept of application/json, as JSON.
func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), pageTimeout)
	defer cancel()
	r = r.WithContext(ctx)
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	err := r.ParseForm()

	v := visit{r, r.Form}
	p := page{Name: cmp.Or(v.form.Get("page"), "overview"), Actions: c.cfg.Actions}
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead && r.Method != http.MethodPost:
		w.Header().Set("Allow", "GET, HEAD, POST")
		p.fail(http.StatusMethodNotAllowed, "The console takes GET and POST.")
	case c.origins.Check(r) != nil:
		p.fail(http.StatusForbidden, "This request came from another site, so nothing was done.")
	case err != nil:
		p.fail(http.StatusBadRequest, "The form cannot be read: "+err.Error())
	case r.Method == http.MethodPost && len(r.PostForm) == 0 && r.ContentLength != 0:
		p.fail(http.StatusUnsupportedMediaType, "Send the fields as application/x-www-form-urlencoded, as curl -d does.")
	default:
		c.build(v, &p)
	}
	p.write(w, v)
}

func (c *Console) build(v visit, p *page) {
	if v.form.Has("action") && p.Name != "key" && p.Name != "record" {
		p.fail(http.StatusBadRequest, "An action needs page=key or page=record.")
		return
	}
	switch p.Name {
	case "overview":
		p.refresh(v)
		p.Overview = c.overview()
	case "refused":
		p.refresh(v)
		p.Refused = c.mostRefused(100)
	case "key":
		c.keyPage(v, p)
	case "request":
		c.requestPage(v, p)
	case "record":
		c.recordPage(v, p)
	default:
		p.fail(http.StatusNotFound, "There is no such page. The pages are overview, refused, key, request and record.")
	}
}
