package main

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/gofiber/fiber/v3"
	fiberidem "github.com/gofiber/fiber/v3/middleware/idempotency"
	"github.com/valyala/fasthttp"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
)

const (
	size    = 1024
	account = "acct_1"
)

var payload = bytes.Repeat([]byte("x"), size)

// A caller sends one request with a key straight to a handler, and checks the
// response. Both kinds reuse their request and response, as their servers reuse buffers.
type caller struct {
	send func(key string)
	runs *int // of the handler
}

func wrap(cfg idempotency.Config, next http.Handler) http.Handler {
	runner, err := idempotency.New(cfg)
	if err != nil {
		log.Fatal(err)
	}
	scope := func(*http.Request) (string, error) { return account, nil }
	return middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: scope})(next)
}

func respond(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	_, _ = w.Write(payload)
}

// weirCaller calls a bare handler if cfg is nil.
func weirCaller(cfg *idempotency.Config) caller {
	runs, received := new(int), make([]byte, size)
	var h http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n, _ := io.ReadFull(r.Body, received); n == size {
			*runs++
			respond(w)
		}
	})
	if cfg != nil {
		h = wrap(*cfg, h)
	}
	return caller{sender(h), runs}
}

func sender(h http.Handler) func(key string) {
	body, keyLine := new(requestBody), make([]string, 1)
	w, r := &sink{header: http.Header{}}, httptest.NewRequest(http.MethodPost, "/payments", nil)
	r.Body, r.ContentLength = body, size
	r.Header = http.Header{"Content-Type": {"application/json"}, "Idempotency-Key": keyLine}
	return func(key string) {
		keyLine[0] = key
		body.Reset(payload)
		clear(w.header)
		w.status, w.body = 0, w.body[:0]
		if h.ServeHTTP(w, r); w.status != http.StatusCreated || len(w.body) != size {
			log.Panicf("Weir answered %d %.200s", w.status, w.body) // a panic lets Redis be stopped
		}
	}
}

type requestBody struct{ bytes.Reader }

func (*requestBody) Close() error { return nil }

// A sink copies the body, and takes strings too, as net/http's writers do.
type sink struct {
	header http.Header
	status int
	body   []byte
}

func (s *sink) Header() http.Header    { return s.header }
func (s *sink) WriteHeader(status int) { s.status = status }

func (s *sink) Write(p []byte) (int, error) {
	s.body = append(s.body, p...)
	return len(p), nil
}

func (s *sink) WriteString(p string) (int, error) {
	s.body = append(s.body, p...)
	return len(p), nil
}

// fiberCaller calls a bare handler if cfg is nil.
func fiberCaller(cfg *fiberidem.Config) caller {
	runs, app := new(int), fiber.New()
	if cfg != nil {
		app.Use(fiberidem.New(*cfg))
	}
	app.Post("/payments", func(c fiber.Ctx) error {
		if len(c.BodyRaw()) == size {
			*runs++
		}
		c.Set("Content-Type", "application/json")
		return c.Status(http.StatusCreated).Send(payload)
	})
	h, ctx := app.Handler(), new(fasthttp.RequestCtx)
	ctx.Request.Header.SetMethod(http.MethodPost)
	ctx.Request.Header.SetContentType("application/json")
	ctx.Request.SetRequestURI("/payments")
	ctx.Request.SetBody(payload)
	return caller{func(key string) {
		ctx.Request.Header.Set("X-Idempotency-Key", key)
		ctx.Response.Reset()
		ctx.ResetUserValues()
		if h(ctx); ctx.Response.StatusCode() != http.StatusCreated || len(ctx.Response.Body()) != size {
			log.Fatalf("Fiber answered %d %.200s", ctx.Response.StatusCode(), ctx.Response.Body())
		}
	}, runs}
}
