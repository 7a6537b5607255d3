package weirotel_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/weir/weir/contrib/weirotel"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/metrics/prom"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/ratelimit/shed"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/breaker"
	"github.com/weir/weir/retryclient/retry"
	"github.com/weir/weir/store/memstore"
)

// secret stands in every key, scope, credential and error.
const secret = "s3cret"

var quiet = slog.New(slog.DiscardHandler)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type unavailable struct{ closed bool }

func (*unavailable) RoundTrip(r *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusServiceUnavailable, Header: http.Header{}, Body: http.NoBody, Request: r}, nil
}

func (u *unavailable) CloseIdleConnections() { u.closed = true }

// observed is what both back ends hold after a payment, its duplicate and a refusal.
type observed struct {
	prom, otel map[string]string
	spans      []sdktrace.ReadOnlySpan
}

func observe(t *testing.T) (got observed) {
	synctest.Test(t, func(t *testing.T) {
		reader, spans := sdkmetric.NewManualReader(), tracetest.NewSpanRecorder()
		o := must(weirotel.New(weirotel.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), Targets: []string{"bank.test"}}))
		p, st := prom.New(prom.Config{Targets: []string{"bank.test"}}), memstore.New(memstore.Config{})
		client := must(retryclient.New(retryclient.Config{
			Transport: weirotel.NewTransport(new(unavailable)), MaxAttempts: 3, Backoff: retry.Backoff{Base: time.Second, NoJitter: true},
			Hooks:    []retryclient.Hook{o.ObserveClient, p.ObserveClient},
			Breakers: must(breaker.New(breaker.Config{Failures: 3, Hooks: []breaker.Hook{o.ObserveBreaker, p.ObserveBreaker}, Logger: quiet})),
		}))
		retrier := must(retry.New(retry.Config{MaxAttempts: 1, Hooks: []retry.Hook{o.ObserveRetry("db"), p.ObserveRetry("db")}}))
		var h http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			out := must(http.NewRequestWithContext(r.Context(), http.MethodGet, "http://me:"+secret+"@bank.test/rates?token="+secret, nil))
			out.Header.Set("Authorization", "Bearer "+secret)
			must(client.Do(out)).Body.Close()
			_, _ = retry.Do(r.Context(), retrier, func(context.Context) (int, error) { return 0, errors.New(secret) })
			w.WriteHeader(http.StatusCreated)
		})
		key := middleware.ByHeader("Account")
		shedder := must(shed.New(shed.Config{Name: "api", Limit: 5, Hooks: []shed.Hook{o.ObserveShed, p.ObserveShed}}))
		h = middleware.Idempotency(must(idempotency.New(idempotency.Config{
			Name: "pay", Store: st, Hooks: []idempotency.Hook{o.ObserveIdempotency, p.ObserveIdempotency},
		})), middleware.IdempotencyConfig{Scope: key})(h)
		h = middleware.Concurrency(must(ratelimit.NewCap(ratelimit.CapConfig{
			Name: "jobs", Max: 2, Hooks: []ratelimit.CapHook{o.ObserveCap, p.ObserveCap},
		})), middleware.ConcurrencyConfig{Key: key})(h)
		h = middleware.RateLimit(must(ratelimit.New(ratelimit.Config{
			Name: "api", Store: st, Limits: []ratelimit.Limit{ratelimit.PerHour(2)}, Hooks: []ratelimit.Hook{o.ObserveLimit, p.ObserveLimit},
		})), middleware.RateLimitConfig{Key: key})(h)
		h = middleware.Shed(shedder, middleware.ShedConfig{Tenant: key})(h)

		tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test")
		for _, name := range []string{"first", "duplicate", "refused"} {
			go func() {
				ctx, span := tracer.Start(t.Context(), name)
				defer span.End()
				r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/"+secret, nil)
				r.Header = http.Header{"Account": {secret}, "Idempotency-Key": {secret}}
				h.ServeHTTP(httptest.NewRecorder(), r)
			}()
			synctest.Wait()
		}
		time.Sleep(time.Minute)
		for _, m := range []interface {
			WatchStore(string, *memstore.Store)
			WatchShedder(*shed.Shedder)
			ObservePolicy(name, outcome string)
		}{o, p} {
			m.WatchStore("memory", st)
			m.WatchShedder(shedder)
			m.ObservePolicy("file", "loaded")
		}
		got = observed{fromPrometheus(p), fromOTel(t, reader), spans.Ended()}
	})
	return got
}

func fromPrometheus(p *prom.Metrics) map[string]string {
	registry, series := prometheus.NewRegistry(), map[string]string{}
	registry.MustRegister(p)
	for _, family := range must(registry.Gather()) {
		for _, m := range family.GetMetric() {
			var labels []attribute.KeyValue
			for _, l := range m.GetLabel() {
				labels = append(labels, attribute.String(l.GetName(), l.GetValue()))
			}
			name := family.GetName() + describe(labels)
			switch h := m.GetHistogram(); {
			case m.Counter != nil:
				series[name] = fmt.Sprint("counter ", m.GetCounter().GetValue())
			case m.Gauge != nil:
				series[name] = fmt.Sprint("gauge ", m.GetGauge().GetValue())
			case h.GetSampleCount() > 0: // OpenTelemetry has no empty histogram
				var bounds []float64
				for _, b := range h.GetBucket() {
					bounds = append(bounds, b.GetUpperBound())
				}
				series[name] = fmt.Sprint(h.GetSampleCount(), h.GetSampleSum(), bounds)
			}
		}
	}
	return series
}

func fromOTel(t *testing.T, reader sdkmetric.Reader) map[string]string {
	var collected metricdata.ResourceMetrics
	must(0, reader.Collect(t.Context(), &collected))
	series := map[string]string{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		switch data := m.Data.(type) {
		case metricdata.Sum[float64]:
			for _, p := range data.DataPoints {
				series[m.Name+describe(p.Attributes.ToSlice())] = fmt.Sprint("counter ", p.Value)
			}
		case metricdata.Gauge[float64]:
			for _, p := range data.DataPoints {
				series[m.Name+describe(p.Attributes.ToSlice())] = fmt.Sprint("gauge ", p.Value)
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				series[m.Name+describe(p.Attributes.ToSlice())] = fmt.Sprint(p.Count, p.Sum, p.Bounds)
			}
		}
	}
	return series
}

func describe(attributes []attribute.KeyValue) (text string) {
	for _, a := range attributes {
		text += fmt.Sprintf(" %s=%v", strings.TrimPrefix(string(a.Key), "weir."), a.Value.AsInterface())
	}
	return text
}

func TestMetricsAreThoseOfPrometheus(t *testing.T) {
	got := observe(t)
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(got.prom)), slices.Sorted(maps.Keys(got.otel))) {
		if got.otel[name] != got.prom[name] {
			t.Errorf("%s: got %q, and Prometheus has %q", name, got.otel[name], got.prom[name])
		}
	}
	if name := "weir_limit_refusals_total limit=2/h limiter=api locked_out=false shadow=false"; got.otel[name] != "counter 1" {
		t.Errorf("got %v, want one of %s", got.otel, name)
	}
}

func TestEachDecisionReplayWaitAndRetryIsOnItsRequestsSpan(t *testing.T) {
	const admitted = "weir.shed name=api outcome=admitted priority=normal\n"
	want := map[string]string{
		"first": admitted + `weir.ratelimit name=api outcome=allowed limit=2/h remaining=1 cost=1
weir.cap name=jobs outcome=allowed max=2
weir.client kind=attempt host=bank.test attempt=1 http.response.status_code=503
weir.client kind=retry host=bank.test attempt=1 http.response.status_code=503 duration=1
weir.client kind=attempt host=bank.test attempt=2 http.response.status_code=503
weir.client kind=retry host=bank.test attempt=2 http.response.status_code=503 duration=2
weir.breaker state=open
weir.client kind=attempt host=bank.test attempt=3 http.response.status_code=503
weir.client kind=stop host=bank.test attempt=3 http.response.status_code=503 reason=attempts_spent
weir.retry name=db attempt=1 reason=attempts_spent
weir.idempotency name=pay kind=outcome outcome=completed attempt=1
`,
		"duplicate": admitted + `weir.ratelimit name=api outcome=allowed limit=2/h remaining=0 cost=1
weir.cap name=jobs outcome=allowed max=2
weir.idempotency name=pay kind=outcome outcome=replayed waited=3
`,
		"refused": admitted + "weir.ratelimit name=api outcome=refused limit=2/h remaining=0 cost=1 retry_after=1800\n",
	}
	got := map[string]string{}
	for _, span := range observe(t).spans {
		for _, e := range span.Events() {
			got[span.Name()] += e.Name + describe(e.Attributes) + "\n"
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("got\n%v\nwant\n%v", got, want)
	}
}

func TestEachAttemptIsASpanWithItsResendCount(t *testing.T) {
	var got []int64
	for _, span := range observe(t).spans {
		if span.Parent().IsValid() {
			attributes := attribute.NewSet(span.Attributes()...)
			count, _ := attributes.Value("http.request.resend_count")
			got = append(got, count.AsInt64())
		}
	}
	if want := []int64{0, 1, 2}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestNoKeyOrCredentialBecomesAnAttribute(t *testing.T) {
	got := observe(t)
	text := fmt.Sprint(got.otel)
	for _, span := range got.spans {
		text += describe(span.Attributes())
		for _, e := range span.Events() {
			text += describe(e.Attributes)
		}
	}
	if strings.Contains(text, secret) || !strings.Contains(text, "url.full=http://bank.test/rates ") {
		t.Errorf("got %s, want the URL and no secret", text)
	}
}

func TestTransportLeavesTheCallersSpanAloneAndReachesItsBase(t *testing.T) {
	spans, base := tracetest.NewSpanRecorder(), new(unavailable)
	ctx, span := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test").Start(t.Context(), "caller")
	client := &http.Client{Transport: weirotel.NewTransport(base, otelhttp.WithFilter(func(*http.Request) bool { return false }))}
	must(client.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, "http://bank.test", nil))))
	span.End()
	if client.CloseIdleConnections(); len(spans.Ended()[0].Attributes()) > 0 || !base.closed {
		t.Errorf("got the attributes %v, and closed %t", spans.Ended()[0].Attributes(), base.closed)
	}
}
