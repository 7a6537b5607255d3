package weirecho_test

import (
	"compress/gzip"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/labstack/echo/v5"
	echomiddleware "github.com/labstack/echo/v5/middleware"

	"github.com/weir/weir/contrib/weirecho"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/routertest"
	"github.com/weir/weir/middleware"
)

func TestWrappersUnderEcho(t *testing.T) {
	account := func(r *http.Request) (string, error) { return r.Context().Value("account").(string), nil }
	routertest.Run(t, routertest.Router{Route: "/users/:id", Account: account, Build: func(app routertest.App) http.Handler {
		e := echo.New()
		e.Logger = slog.New(slog.DiscardHandler)
		e.Use(logger(func(v echomiddleware.RequestLoggerValues) { app.Log(v.Status) }), echomiddleware.Recover())
		e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c *echo.Context) error {
				c.Set("account", c.Request().Header.Get("X-Account"))
				return next(c)
			}
		})
		e.Use(wrapEach(app.Everywhere)...)
		e.POST("/users/:id", func(c *echo.Context) error {
			handled := &call{c: c}
			app.Handle(handled)
			return handled.err
		}, wrapEach(app.OnRoute)...)
		return e
	}})
}

func logger(log func(echomiddleware.RequestLoggerValues)) echo.MiddlewareFunc {
	return echomiddleware.RequestLoggerWithConfig(echomiddleware.RequestLoggerConfig{
		LogStatus:     true,
		LogValuesFunc: func(_ *echo.Context, v echomiddleware.RequestLoggerValues) error { log(v); return nil },
	})
}

func wrapEach(wrappers []routertest.Wrapper) (wrapped []echo.MiddlewareFunc) {
	for _, w := range wrappers {
		wrapped = append(wrapped, weirecho.Wrap(w))
	}
	return wrapped
}

type call struct {
	c   *echo.Context
	err error
}

func (c *call) Request() *http.Request       { return c.c.Request() }
func (c *call) Writer() http.ResponseWriter  { return c.c.Response() }
func (c *call) Status(status int)            { c.err = c.c.NoContent(status) }
func (c *call) JSON(status int, text string) { c.err = c.c.JSON(status, text) }

func (c *call) Fail(status int, err error) {
	if c.err = err; status != 0 {
		c.err = echo.NewHTTPError(status, err.Error())
	}
}

func (c *call) Stream(step func(io.Writer) bool) {
	for step(c.c.Response()) {
		c.c.Response().(http.Flusher).Flush()
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func post(h http.Handler, path string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, path, nil)
	r.Header.Set("Idempotency-Key", "k")
	r.Header.Set("Accept-Encoding", "gzip")
	h.ServeHTTP(w, r)
	return w
}

func TestOwnErrorHandlerAnswersOnceAndTheLoggerGetsTheError(t *testing.T) {
	for _, compressed := range []bool{false, true} {
		var logged []error
		e := echo.New()
		e.HTTPErrorHandler = func(c *echo.Context, err error) { _ = c.String(http.StatusPaymentRequired, err.Error()) } // with no look at Committed
		e.Use(logger(func(v echomiddleware.RequestLoggerValues) { logged = append(logged, v.Error) }))
		if compressed {
			e.Use(echomiddleware.Gzip())
		}
		runner := must(idempotency.New(idempotency.Config{}))
		e.POST("/", func(*echo.Context) error { return io.EOF },
			weirecho.Wrap(middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: middleware.SharedScope()})))
		for range 2 {
			w := post(e, "/")
			body := io.Reader(w.Body)
			if compressed {
				body = must(gzip.NewReader(body))
			}
			if got, err := io.ReadAll(body); w.Code != http.StatusPaymentRequired || string(got) != "EOF" || err != nil {
				t.Errorf("compressed %t: got %d %q and %v, want 402 and the error once", compressed, w.Code, got, err)
			}
		}
		if want := []error{io.EOF, nil}; !slices.Equal(logged, want) {
			t.Errorf("the logger got %v, want %v", logged, want)
		}
	}
}

func TestByRouteFailsBeforeRoutingAndSharesOneKeyWithoutARoute(t *testing.T) {
	var got []string
	note := weirecho.Wrap(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			route, err := middleware.ByRoute()(r)
			if err != nil {
				route = "error"
			}
			got = append(got, route)
			next.ServeHTTP(w, r)
		})
	})
	e := echo.New()
	e.Pre(note)
	e.Use(note)
	e.POST("/users/:id", func(*echo.Context) error { return nil })
	post(e, "/users/1")
	post(e, "/none")
	if want := []string{"error", "/users/:id", "error", "unmatched"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
