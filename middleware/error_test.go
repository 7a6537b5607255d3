package middleware_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weir/weir/middleware"
)

func TestAnErrorWithOnlyAStatusGetsACodeAndAMessage(t *testing.T) {
	for _, write := range []middleware.ErrorWriter{middleware.WriteProblem, middleware.WriteOpenAIError} {
		w := httptest.NewRecorder()
		write(w, nil, &middleware.Error{Status: http.StatusPaymentRequired})
		if body := w.Body.String(); w.Code != http.StatusPaymentRequired || !strings.Contains(body, `"code":"payment_required"`) || !strings.Contains(body, `"message":"Payment Required."`) {
			t.Errorf("got %d %s", w.Code, body)
		}
	}
}
