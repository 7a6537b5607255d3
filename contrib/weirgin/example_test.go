package weirgin_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/gin-gonic/gin"

	"github.com/weir/weir/contrib/weirgin"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

func Example() {
	runner, err := idempotency.New(idempotency.Config{})
	if err != nil {
		log.Fatal(err)
	}
	pay := func(c *gin.Context) { c.Status(http.StatusPaymentRequired) }
	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.Use(gin.BasicAuth(gin.Accounts{"alice": "secret"}))

	once := middleware.Idempotency(runner, middleware.IdempotencyConfig{
		Scope: func(r *http.Request) (string, error) { return weirgin.Context(r).GetString(gin.AuthUserKey), nil },
	})
	r.Use(weirgin.Wrap(middleware.LimitByIP(ratelimit.PerMinute(2))))
	r.POST("/payments", weirgin.Wrap(once), pay)

	for range 3 {
		w, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/payments", nil)
		req.SetBasicAuth("alice", "secret")
		req.Header.Set("Idempotency-Key", "order-1")
		r.ServeHTTP(w, req)
		fmt.Println(w.Code, w.Header()["Idempotent-Replayed"])
	}
	// Output:
	// 402 []
	// 402 [true]
	// 429 []
}
