// Package routertest is the one table of cases that Weir's wrappers must pass under
// every router: ServeMux, chi, and each framework that has an adapter.
package routertest

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

// A Wrapper is what a router is asked to mount.
type Wrapper = func(http.Handler) http.Handler

// A Router builds an App in one framework's own way.
type Router struct {
	// Route is the App's route as the framework spells it, such as "/users/:id".
	Route string
	// Build returns the App with, from the outside in: a logger, recovery from
	// panics, authentication that stores the X-Account header, Everywhere on
	// every request, and then OnRoute and Handle on POST /users/{id}.
	Build func(App) http.Handler
	// Account is a key function that reads what that authentication stored.
	Account func(*http.Request) (string, error)
}

// An App is what one case serves.
type App struct {
	Log                 func(status int)
	Everywhere, OnRoute []Wrapper
	Handle              func(Call)
}

// A Call is a handler's means, each used as the framework's users do.
type Call interface {
	Request() *http.Request
	Writer() http.ResponseWriter
	// Status answers with no body.
	Status(status int)
	// JSON answers with a string in JSON.
	JSON(status int, text string)
	// Fail answers by the framework's way for errors. With no status, it only reports err.
	Fail(status int, err error)
	// Stream calls step, and flushes, until it returns false.
	Stream(step func(io.Writer) bool)
}

// Run runs every case, each against a server of its own on loopback.
func Run(t *testing.T, router Router) {
	for name, run := range cases() {
		t.Run(name, func(t *testing.T) { run(&rig{T: t, Router: router}) })
	}
}

type rig struct {
	*testing.T
	Router
	server *httptest.Server
	logged chan int
	runs   atomic.Int32
}

func (r *rig) serve(handle func(Call), onRoute ...Wrapper) {
	r.start(App{Handle: handle, OnRoute: onRoute})
}

func (r *rig) start(app App) {
	handle := app.Handle
	r.logged = make(chan int, 100)
	app.Log = func(status int) { r.logged <- status }
	app.Handle = func(c Call) {
		r.runs.Add(1)
		handle(c)
	}
	r.server = httptest.NewServer(r.Build(app))
	r.Cleanup(r.server.Close)
}

// open sends a POST with these header names and values, as alice unless they say otherwise.
func (r *rig) open(path string, header ...string) *http.Response {
	r.Helper()
	req := must(http.NewRequestWithContext(r.Context(), http.MethodPost, r.server.URL+path, strings.NewReader("order")))
	req.Header.Set("X-Account", "alice")
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := r.server.Client().Do(req)
	if err != nil {
		r.Fatal(err)
	}
	return resp
}

type answer struct {
	http.Header
	body string
}

// want posts, and checks that the client and the framework's logger both see status.
func (r *rig) want(status int, path string, header ...string) answer {
	r.Helper()
	resp := r.open(path, header...)
	defer resp.Body.Close()
	body := string(must(io.ReadAll(resp.Body)))
	if logged := <-r.logged; resp.StatusCode != status || logged != status {
		r.Fatalf("POST %s %q: the client got %d %q and the logger %d, want %d", path, header, resp.StatusCode, body, logged, status)
	}
	return answer{resp.Header, body}
}

func (r *rig) wantRuns(want int32) {
	r.Helper()
	if got := r.runs.Load(); got != want {
		r.Errorf("the handler ran %d times, want %d", got, want)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
