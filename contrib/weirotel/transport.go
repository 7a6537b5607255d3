package weirotel

import (
	"context"
	"net/http"
	"net/url"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir/internal/reqstate"
)

// NewTransport is otelhttp.NewTransport for retryclient's Config.Transport or
// Target.Transport, where each attempt is a span. It adds http.request.resend_count,
// which otelhttp cannot know, and keeps the query out of url.full, since some APIs
// take their key there. A nil base means http.DefaultTransport.
func NewTransport(base http.RoundTripper, options ...otelhttp.Option) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	return &transport{traced: otelhttp.NewTransport(describer{base}, options...), base: base}
}

type transport struct{ traced, base http.RoundTripper }

type callersSpan struct{}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	return t.traced.RoundTrip(r.WithContext(context.WithValue(r.Context(), callersSpan{}, trace.SpanContextFromContext(r.Context()).SpanID())))
}

// CloseIdleConnections reaches the base, which otelhttp hides.
func (t *transport) CloseIdleConnections() { (&http.Client{Transport: t.base}).CloseIdleConnections() }

// A describer runs inside the attempt's span, unless otelhttp was told to make none.
type describer struct{ base http.RoundTripper }

func (d describer) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx := r.Context()
	if span := trace.SpanFromContext(ctx); span.IsRecording() && ctx.Value(callersSpan{}) != span.SpanContext().SpanID() {
		bare := url.URL{Scheme: r.URL.Scheme, Host: r.URL.Host, Path: r.URL.Path, RawPath: r.URL.RawPath}
		span.SetAttributes(attribute.String("url.full", bare.String()))
		if earlier := reqstate.EarlierAttempts(ctx); earlier > 0 {
			span.SetAttributes(attribute.Int("http.request.resend_count", earlier))
		}
	}
	return d.base.RoundTrip(r)
}
