package weirgin_test

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"

	"github.com/weir/weir/contrib/weirgin"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/routertest"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

func init() { gin.SetMode(gin.TestMode) }

func TestWrappersUnderGin(t *testing.T) {
	account := func(r *http.Request) (string, error) { return weirgin.Context(r).GetString("account"), nil }
	routertest.Run(t, routertest.Router{Route: "/users/:id", Account: account, Build: func(app routertest.App) http.Handler {
		r := gin.New()
		r.Use(gin.LoggerWithConfig(gin.LoggerConfig{Output: io.Discard, Formatter: func(p gin.LogFormatterParams) string {
			app.Log(p.StatusCode)
			return ""
		}}))
		r.Use(gin.RecoveryWithWriter(io.Discard), func(c *gin.Context) { c.Set("account", c.GetHeader("X-Account")) })
		r.Use(wrapEach(app.Everywhere)...)
		r.POST("/users/:id", append(wrapEach(app.OnRoute), func(c *gin.Context) { app.Handle(call{c}) })...)
		return r
	}})
}

func wrapEach(wrappers []routertest.Wrapper) (handlers []gin.HandlerFunc) {
	for _, w := range wrappers {
		handlers = append(handlers, weirgin.Wrap(w))
	}
	return handlers
}

type call struct{ c *gin.Context }

func (c call) Request() *http.Request           { return c.c.Request }
func (c call) Writer() http.ResponseWriter      { return c.c.Writer }
func (c call) Status(status int)                { c.c.Status(status) }
func (c call) JSON(status int, text string)     { c.c.JSON(status, text) }
func (c call) Stream(step func(io.Writer) bool) { c.c.Stream(step) }

func (c call) Fail(status int, err error) {
	if status == 0 {
		_ = c.c.Error(err)
	} else {
		_ = c.c.AbortWithError(status, err)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func once() gin.HandlerFunc {
	runner := must(idempotency.New(idempotency.Config{Logger: slog.New(slog.DiscardHandler)}))
	return weirgin.Wrap(middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: middleware.SharedScope()}))
}

func limit(cfg middleware.RateLimitConfig) gin.HandlerFunc {
	return weirgin.Wrap(middleware.RateLimit(must(ratelimit.New(ratelimit.Config{Limits: []ratelimit.Limit{ratelimit.PerDay(2)}})), cfg))
}

func post(h http.Handler, path string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, path, nil)
	r.Header.Set("Idempotency-Key", "k")
	r.Header.Set("X-Client", "203.0.113.9")
	h.ServeHTTP(w, r)
	return w
}

func wantStatuses(t *testing.T, h http.Handler, want ...int) {
	t.Helper()
	var got []int
	for range want {
		got = append(got, post(h, "/").Code)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestErrorThatOtherMiddlewareAnswersIsNeverASuccess(t *testing.T) {
	answer := func(c *gin.Context) {
		if c.Next(); len(c.Errors) > 0 {
			c.String(http.StatusPaymentRequired, c.Errors.Last().Error())
		}
	}
	for place, wantRuns := range []int{2, 2, 1} {
		r, runs := gin.New(), 0
		failures := limit(middleware.RateLimitConfig{CountStatus: func(status int) bool { return status >= 400 }})
		r.Use(slices.Insert([]gin.HandlerFunc{failures, once()}, place, answer)...)
		r.POST("/", func(c *gin.Context) {
			runs++
			_ = c.Error(errors.New("declined"))
		})
		if wantStatuses(t, r, 402, 402, 429); runs != wantRuns {
			t.Errorf("with the answer at %d: got %d runs, want %d", place, runs, wantRuns)
		}
	}
}

func TestErrorThatIsOnlyLoggedChangesNoAnswer(t *testing.T) {
	for want, handle := range map[int]gin.HandlerFunc{200: func(*gin.Context) {}, 204: func(c *gin.Context) { c.Status(204) }} {
		r := gin.New()
		r.POST("/", once(), func(c *gin.Context) { _ = c.Error(errors.New("no email was sent")) }, handle)
		wantStatuses(t, r, want, want)
	}
}

func TestLastStatusBeforeTheBodyCounts(t *testing.T) {
	r := gin.New()
	r.POST("/", once(), func(c *gin.Context) {
		c.Status(http.StatusOK)
		c.Status(http.StatusPaymentRequired)
		c.Header("X-Late", "kept")
	})
	if wantStatuses(t, r, 402, 402); post(r, "/").Header().Get("X-Late") != "kept" {
		t.Error("the replay lacks a header that was set after the status")
	}
}

func TestWrapperSeesGinsValuesAndRouteUnderAnotherRouter(t *testing.T) {
	var got []string
	r := gin.New()
	r.Use(func(c *gin.Context) { c.Set("account", "alice") }, limit(middleware.RateLimitConfig{Key: func(r *http.Request) (string, error) {
		got = append(got, r.Context().Value("account").(string), must(middleware.ByRoute()(r)), must(middleware.ByIP(middleware.IPConfig{})(r)))
		return "all", nil
	}}))
	r.POST("/users/:id", func(*gin.Context) {})
	outer := chi.NewRouter()
	outer.Use(chimiddleware.ClientIPFromHeader("X-Client"))
	outer.Mount("/", r)
	post(outer, "/users/1")
	post(r, "/none")
	if want := []string{"alice", "/users/:id", "203.0.113.9", "alice", "unmatched", "192.0.2.1"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRequestThatIsOverCannotReadTheNextOnesValues(t *testing.T) {
	var kept *http.Request
	r := gin.New()
	r.POST("/", once(), func(c *gin.Context) {
		c.Set("account", "alice")
		kept = c.Request
	})
	if post(r, "/"); weirgin.Context(kept) != nil || kept.Context().Value("account") != nil {
		t.Error("a context that Gin has put back in its pool is still in reach")
	}
}

func TestGinKeepsItsContextWhileAHandlerOutlastsItsWrapper(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, returned := gin.New(), false
		r.POST("/", weirgin.Wrap(func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Second, "") }), func(c *gin.Context) {
			time.Sleep(time.Minute)
			c.String(http.StatusOK, "late")
			returned = true
		})
		if wantStatuses(t, r, 503); !returned {
			t.Error("Wrap returned while the handler was using Gin's context")
		}
	})
}

func TestWrapPanicsOnANilWrapper(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("got no panic")
		}
	}()
	weirgin.Wrap(nil)
}
