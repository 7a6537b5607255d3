package routertest_test

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"testing"

	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"

	"github.com/weir/weir/internal/rig/routertest"
)

func TestWrappersUnderServeMux(t *testing.T) {
	routertest.Run(t, routertest.Router{Route: "/users/{id}", Account: account, Build: func(app routertest.App) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("POST /users/{id}", chi.Chain(app.OnRoute...).Handler(handler(app)))
		return front(app)(chi.Chain(app.Everywhere...).Handler(mux))
	}})
}

func TestWrappersUnderChi(t *testing.T) {
	routertest.Run(t, routertest.Router{Route: "/users/{id}", Account: account, Build: func(app routertest.App) http.Handler {
		r := chi.NewRouter()
		r.Use(front(app))
		r.Use(app.Everywhere...)
		r.With(app.OnRoute...).Post("/users/{id}", handler(app))
		return r
	}})
}

type accountKey struct{}

func account(r *http.Request) (string, error) { return r.Context().Value(accountKey{}).(string), nil }

// front logs, recovers and authenticates.
func front(app routertest.App) routertest.Wrapper {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(plain http.ResponseWriter, r *http.Request) {
			w := chimiddleware.NewWrapResponseWriter(plain, r.ProtoMajor)
			defer func() {
				if recover() != nil {
					w.WriteHeader(http.StatusInternalServerError)
				}
				app.Log(cmp.Or(w.Status(), http.StatusOK))
			}()
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), accountKey{}, r.Header.Get("X-Account"))))
		})
	}
}

func handler(app routertest.App) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { app.Handle(call{w, r}) }
}

type call struct {
	w http.ResponseWriter
	r *http.Request
}

func (c call) Request() *http.Request      { return c.r }
func (c call) Writer() http.ResponseWriter { return c.w }
func (c call) Status(status int)           { c.w.WriteHeader(status) }

func (c call) JSON(status int, text string) {
	c.w.WriteHeader(status)
	_ = json.NewEncoder(c.w).Encode(text)
}

func (c call) Fail(status int, err error) {
	if status != 0 {
		http.Error(c.w, err.Error(), status)
	}
}

func (c call) Stream(step func(io.Writer) bool) {
	for step(c.w) {
		c.w.(http.Flusher).Flush()
	}
}
