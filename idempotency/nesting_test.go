package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/recordtest"
	"github.com/weir/weir/store"
)

func TestInnerRefusalDoesNotUndoTheOuterAttempt(t *testing.T) {
	onEveryStore(t, func(f *fleet) {
		r, other := f.replica(idempotency.Config{AtMostOnce: true}), f.replica(idempotency.Config{Name: "mail"})
		refuses, item := returns("", fmt.Errorf("no address: %w", idempotency.ErrRefused)), idempotency.Request{Scope: "alice", Key: "item"}
		for name, inner := range map[string]func(context.Context, idempotency.Request) error{
			"another key":     func(ctx context.Context, _ idempotency.Request) error { return r.do(ctx, item, refuses).err },
			"the same key":    func(ctx context.Context, req idempotency.Request) error { return r.do(ctx, req, refuses).err },
			"another runner":  func(ctx context.Context, req idempotency.Request) error { return other.do(ctx, req, refuses).err },
			"another context": func(context.Context, idempotency.Request) error { return r.do(f.Context(), item, refuses).err },
			"wrapped and joined": func(ctx context.Context, _ idempotency.Request) error {
				return errors.Join(errWork, fmt.Errorf("the receipt: %w", r.do(ctx, item, refuses).err))
			},
		} {
			req := idempotency.Request{Scope: "alice", Key: name}
			r.want(req, func(ctx context.Context) (string, error) { return "", inner(ctx, req) }, answer{attempt: 1, err: idempotency.ErrRefused})
			r.want(req, returns("again", nil), answer{err: idempotency.ErrUnknown})
		}

		// The outer work can still say that it did nothing either.
		r.want(order, func(ctx context.Context) (string, error) {
			return "", fmt.Errorf("%w: %w", idempotency.ErrRefused, r.do(ctx, item, refuses).err)
		}, answer{attempt: 1, err: idempotency.ErrRefused})
		r.want(order, returns("paid", nil), ran(1, "paid"))
	})
}

func TestDoWithAnEndedContextRunsNothing(t *testing.T) {
	onEveryStore(t, func(f *fleet) {
		r := f.replica(idempotency.Config{RunUnprotected: true})
		ended, cancel := context.WithCancel(f.Context())
		cancel()
		for _, fault := range []recordtest.Fault{recordtest.Down, nil} {
			r.store.Set(fault)
			f.check(r.do(ended, order, returns("paid", nil)), answer{err: context.Canceled})
		}
		if record, err := r.Lookup(f.Context(), order.Scope, order.Key); err != nil || record.State != store.RecordNone {
			f.Errorf("it left the record %+v, %v", record, err)
		}
		r.want(order, func(ctx context.Context) (string, error) {
			ctx, cancel := context.WithCancel(ctx)
			cancel()
			f.check(r.do(ctx, order, returns("inner", nil)), answer{err: context.Canceled})
			return "paid", nil
		}, ran(1, "paid"))
		f.check(r.do(ended, otherPayload(), nil), answer{err: idempotency.ErrMismatch})
	})
}

func TestShutdownWaitsForUnprotectedWork(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		r, began := f.replica(idempotency.Config{RunUnprotected: true}), time.Now()
		r.store.Set(recordtest.Down)
		r.start(order, takes(time.Second, "paid"))
		synctest.Wait()
		if err := r.Shutdown(f.Context()); err != nil {
			f.Error(err)
		}
		f.wantTook(began, time.Second)
	})
}
