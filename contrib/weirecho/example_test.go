package weirecho_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/labstack/echo/v5"

	"github.com/weir/weir/contrib/weirecho"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

func Example() {
	runner, err := idempotency.New(idempotency.Config{})
	if err != nil {
		log.Fatal(err)
	}
	pay := func(*echo.Context) error { return echo.NewHTTPError(http.StatusPaymentRequired, "declined") }
	e := echo.New()
	e.Use(func(next echo.HandlerFunc) echo.HandlerFunc { // in place of authentication
		return func(c *echo.Context) error {
			c.Set("account", "alice")
			return next(c)
		}
	})

	once := middleware.Idempotency(runner, middleware.IdempotencyConfig{
		Scope: func(r *http.Request) (string, error) { return echo.ContextGet[string](weirecho.Context(r), "account") },
	})
	e.Use(weirecho.Wrap(middleware.LimitByIP(ratelimit.PerMinute(2))))
	e.POST("/payments", pay, weirecho.Wrap(once))

	for range 3 {
		w, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/payments", nil)
		req.Header.Set("Idempotency-Key", "order-1")
		e.ServeHTTP(w, req)
		fmt.Println(w.Code, w.Header()["Idempotent-Replayed"])
	}
	// Output:
	// 402 []
	// 402 [true]
	// 429 []
}
