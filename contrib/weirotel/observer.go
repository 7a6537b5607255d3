package weirotel

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/metrics"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/ratelimit/shed"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/breaker"
	"github.com/weir/weir/retryclient/retry"
)

// Config configures an Observer. The zero value is ready to use.
type Config struct {
	// MeterProvider gets the metrics. Nil means the global one, even if it is set later.
	MeterProvider metric.MeterProvider

	// Targets are the hosts and breakers that get series of their own, as in
	// prom.Config. The rest count together as "other". Nil means none.
	Targets []string

	_ [0]func()
}

// An Observer holds hooks for each of Weir's packages. It is safe for concurrent use.
type Observer struct{ *metrics.Observer }

// New declares Weir's metrics. It fails if the MeterProvider refuses one.
func New(cfg Config) (*Observer, error) {
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	b := &backend{meter: cfg.MeterProvider.Meter("github.com/weir/weir/contrib/weirotel")}
	o := &Observer{metrics.NewObserver(b, cfg.Targets)}
	if b.err != nil {
		return nil, fmt.Errorf("weirotel: %w", b.err)
	}
	return o, nil
}

// An event gathers a span event's attributes, and leaves out those that are zero.
type event []attribute.KeyValue

func (e event) text(key, value string) event {
	return e.with(value != "", attribute.String(key, value))
}
func (e event) flag(key string, set bool) event { return e.with(set, attribute.Bool(key, set)) }
func (e event) count(key string, n int) event   { return e.with(n != 0, attribute.Int(key, n)) }

func (e event) seconds(key string, d time.Duration) event {
	return e.with(d != 0, attribute.Float64(key, d.Seconds()))
}

func (e event) with(wanted bool, kv attribute.KeyValue) event {
	if wanted {
		return append(e, kv)
	}
	return e
}

// note adds an event to ctx's span. It calls describe only if the span is being recorded.
func note(ctx context.Context, name string, describe func(event) event) {
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		span.AddEvent(name, trace.WithAttributes(describe(make(event, 0, 8))...))
	}
}

// ObserveLimit is a [ratelimit.Hook].
func (o *Observer) ObserveLimit(ctx context.Context, e ratelimit.Event) {
	o.Observer.ObserveLimit(ctx, e)
	note(ctx, "weir.ratelimit", func(a event) event {
		a = a.text("weir.name", e.Name).text("weir.outcome", e.Outcome.String())
		if e.Limit.Period != 0 {
			a = append(a, attribute.String("weir.limit", e.Limit.Label()), attribute.Int64("weir.remaining", e.Remaining))
		}
		return append(a, attribute.Int64("weir.cost", e.Cost)).seconds("weir.retry_after", e.RetryAfter).
			flag("weir.locked_out", e.Locked).flag("weir.blocked", e.Blocked).flag("weir.shadow", e.Shadow).
			flag("weir.degraded", e.Degraded).flag("weir.store_failed", e.StoreErr != nil)
	})
}

// ObserveCap is a [ratelimit.CapHook].
func (o *Observer) ObserveCap(ctx context.Context, e ratelimit.CapEvent) {
	o.Observer.ObserveCap(ctx, e)
	if e.Outcome == ratelimit.OutcomeRenewed || e.Outcome == ratelimit.OutcomeReleased {
		return
	}
	note(ctx, "weir.cap", func(a event) event {
		return a.text("weir.name", e.Name).text("weir.outcome", e.Outcome.String()).count("weir.max", e.Max).seconds("weir.waited", e.Waited).
			flag("weir.shadow", e.Shadow).flag("weir.degraded", e.Degraded).flag("weir.store_failed", e.StoreErr != nil)
	})
}

// ObserveShed is a [shed.Hook]. For the limit and the queue, call WatchShedder too.
func (o *Observer) ObserveShed(ctx context.Context, e shed.Event) {
	o.Observer.ObserveShed(ctx, e)
	note(ctx, "weir.shed", func(a event) event {
		return a.text("weir.name", e.Name).text("weir.outcome", e.Outcome.String()).text("weir.priority", e.Priority.String()).seconds("weir.waited", e.Waited)
	})
}

// ObserveIdempotency is an [idempotency.Hook].
func (o *Observer) ObserveIdempotency(ctx context.Context, e idempotency.Event) {
	o.Observer.ObserveIdempotency(ctx, e)
	if e.Kind == idempotency.KindStoreCall && e.StoreErr == nil {
		return
	}
	note(ctx, "weir.idempotency", func(a event) event {
		return a.text("weir.name", e.Name).text("weir.kind", e.Kind.String()).text("weir.outcome", e.Outcome.String()).
			count("weir.attempt", e.Attempt).seconds("weir.waited", e.Waited).flag("weir.store_failed", e.StoreErr != nil)
	})
}

// ObserveClient is a [retryclient.Hook].
func (o *Observer) ObserveClient(ctx context.Context, e retryclient.Event) {
	o.Observer.ObserveClient(ctx, e)
	note(ctx, "weir.client", func(a event) event {
		return a.text("weir.kind", e.Kind.String()).text("weir.target", e.Target).text("weir.host", e.Host).count("weir.attempt", e.Attempt).
			count("http.response.status_code", e.Status).flag("weir.replayed", e.Replayed).flag("weir.failed", e.Err != nil).
			seconds("weir.duration", e.Duration).text("weir.reason", e.Reason.String())
	})
}

// ObserveRetry returns a [retry.Hook] that reports under name.
func (o *Observer) ObserveRetry(name string) retry.Hook {
	count := o.Observer.ObserveRetry(name)
	return func(ctx context.Context, e retry.Event) {
		count(ctx, e)
		note(ctx, "weir.retry", func(a event) event {
			return a.text("weir.name", name).count("weir.attempt", e.Attempt).seconds("weir.duration", e.Wait).text("weir.reason", e.Reason.String())
		})
	}
}

// ObserveBreaker is a [breaker.Hook]. It leaves the breaker's name out of the span,
// since that may be any key of the program's.
func (o *Observer) ObserveBreaker(ctx context.Context, e breaker.Event) {
	o.Observer.ObserveBreaker(ctx, e)
	note(ctx, "weir.breaker", func(a event) event { return a.text("weir.state", e.To.String()).flag("weir.provider", e.IsProvider) })
}
