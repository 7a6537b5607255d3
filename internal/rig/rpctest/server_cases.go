package rpctest

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rpc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/ratelimit/shed"
)

const key = "Idempotency-Key"

var quiet = slog.New(slog.DiscardHandler)

func serverCases() map[string]func(*rig) {
	table := map[string]func(*rig){
		"keys come from metadata, the route and the message": keysComeFromTheCall,
		"a key function's error gets its code":               keyErrorsGetTheirCodes,
		"a stream is charged once and holds its slots":       streamHoldsItsSlots,
		"a stream that waits for its client is not overload": idleStreamIsNotOverload,
		"a failure runs again":                               failureRunsAgain,
		"a reply too large to keep is not run again":         largeReplyIsNotRunAgain,
		"a caller who leaves gets the result on a retry":     leaverGetsTheResult,
		"a caller's deadline does not bound a keyed handler": callersDeadlineIsLifted,
		"a handler that gives up gets the deadline's code":   lateHandlerGetsDeadlineExceeded,
		"only failed logins are counted":                     failedLoginsAreCounted,
	}
	for way, stack := range map[string]func(...Wrapper) [][]Wrapper{
		"in one interceptor":     func(w ...Wrapper) [][]Wrapper { return [][]Wrapper{w} },
		"in an interceptor each": func(w ...Wrapper) [][]Wrapper { return slices.Collect(slices.Chunk(w, 1)) },
	} {
		table["a refusal says when to retry, "+way] = func(r *rig) { refusalSaysWhen(r, stack) }
		table["a reply and a status are replayed, "+way] = func(r *rig) { resultsAreReplayed(r, stack) }
		table["a handler's error is never unprocessed, "+way] = func(r *rig) { handlersErrorIsProcessed(r, stack) }
	}
	return table
}

func echo(_ context.Context, text string) Outcome { return Outcome{Text: text} }

// byNumber fails with the code whose number is the text.
func byNumber(_ context.Context, text string) Outcome {
	return Outcome{Code: rpc.Code(must(strconv.Atoi(text))), Text: "no"}
}

func number(code rpc.Code) string { return strconv.Itoa(int(code)) }

func limit(n int64, cfg middleware.RateLimitConfig) Wrapper {
	cfg.Logger = quiet
	return middleware.RateLimit(must(ratelimit.New(ratelimit.Config{Limits: []ratelimit.Limit{ratelimit.PerDay(n)}})), cfg)
}

func once(cfg middleware.IdempotencyConfig) Wrapper {
	if cfg.Logger = quiet; cfg.Scope == nil {
		cfg.Scope = middleware.SharedScope()
	}
	return middleware.Idempotency(must(idempotency.New(idempotency.Config{Logger: quiet})), cfg)
}

func shedAt(n int) Wrapper {
	return middleware.Shed(must(shed.New(shed.Config{Limit: n, MaxWaiters: -1, Logger: quiet})), middleware.ShedConfig{})
}

func (r *rig) wantRefusal(code rpc.Code, reason string, got Outcome) Outcome {
	r.Helper()
	r.want(code, got)
	if pushback := strconv.FormatInt(got.Wait.Milliseconds(), 10); got.Reason != reason || got.Wait < time.Second ||
		!slices.Equal(got.Field(rpc.Pushback), []string{pushback}) || !slices.Equal(got.Field(headers.NotProcessed), []string{"true"}) {
		r.Errorf("got %+v, want %s with one wait in RetryInfo and the pushback, and not processed", got, reason)
	}
	return got
}

func refusalSaysWhen(r *rig, stack func(...Wrapper) [][]Wrapper) {
	r.serve(echo, stack(shedAt(5), limit(9, middleware.RateLimitConfig{}), limit(1, middleware.RateLimitConfig{}), limit(5, middleware.RateLimitConfig{}))...)
	if got := r.pay(rpc.OK, "a"); got.Text != "a" || !slices.Equal(got.Field("X-Ratelimit-Remaining"), []string{"0"}) {
		r.Errorf("got %+v, want the reply, and what is left of the tightest limit", got)
	}
	for _, got := range []Outcome{r.Call(r.Context(), Pay, "b"), r.Watch(r.Context())()} {
		if r.wantRefusal(rpc.ResourceExhausted, "RATE_LIMITED", got); got.Limit != "1/day" || got.Wait < 23*time.Hour || !strings.Contains(got.Text, "1/day") {
			r.Errorf("got %+v, want the limit's name and its wait", got)
		}
	}
	r.wantRuns(1)
}

func resultsAreReplayed(r *rig, stack func(...Wrapper) [][]Wrapper) {
	r.serve(func(_ context.Context, text string) Outcome {
		o := Outcome{Text: text, Header: http.Header{"X-Id": {"1", "2"}, "Set-Cookie": {"a=b"}}, Trailer: http.Header{"X-Cost": {"3"}}}
		if text == "declined" {
			o.Code, o.Detail = rpc.FailedPrecondition, "card expired"
		}
		return o
	}, stack(shedAt(1), once(middleware.IdempotencyConfig{Scope: middleware.ByHeader("account")}), limit(9, middleware.RateLimitConfig{}))...)
	for text, code := range map[string]rpc.Code{"paid": rpc.OK, "": rpc.OK, "declined": rpc.FailedPrecondition} {
		first, again := r.pay(code, text, key, "k"+text, "account", "alice"), r.pay(code, text, key, "k"+text, "account", "alice")
		for _, got := range []Outcome{first, again} {
			if got.Text != text || (got.Detail == "card expired") != (code != rpc.OK) || got.Reason != "" ||
				!slices.Equal(got.Field("X-Id"), []string{"1", "2"}) || !slices.Equal(got.Field("X-Cost"), []string{"3"}) {
				r.Errorf("got %+v, want the handler's answer to %q", got, text)
			}
		}
		if first.Field("Idempotent-Replayed") != nil || again.Field("Idempotent-Replayed") == nil ||
			len(first.Field("Set-Cookie")) != 1 || again.Field("Set-Cookie") != nil {
			r.Errorf("got %+v and then %+v, want only the first with a cookie and only the second marked", first, again)
		}
	}
	r.pay(rpc.InvalidArgument, "another payload", key, "kpaid", "account", "alice")
	r.want(rpc.InvalidArgument, r.Call(r.Context(), Refund, "paid", key, "kpaid", "account", "alice"))
	r.wantRuns(3)
	r.pay(rpc.OK, "bob's", key, "kpaid", "account", "bob")
}

func handlersErrorIsProcessed(r *rig, stack func(...Wrapper) [][]Wrapper) {
	upstream := r.another().serve(echo, []Wrapper{limit(1, middleware.RateLimitConfig{})})
	upstream.pay(rpc.OK, "")
	r.serve(func(ctx context.Context, text string) Outcome {
		if text != "" && text != "copy" {
			return byNumber(ctx, text)
		}
		refused := upstream.Call(r.Context(), Pay, "")
		if text == "copy" {
			return Outcome{Err: refused.Err, Trailer: http.Header{headers.NotProcessed: refused.Field(headers.NotProcessed)}}
		}
		return Outcome{Err: refused.Err}
	}, stack(limit(99, middleware.RateLimitConfig{}), shedAt(1))...)
	outcomes := []Outcome{r.pay(rpc.ResourceExhausted, ""), r.pay(rpc.ResourceExhausted, "copy"), r.want(rpc.ResourceExhausted, r.Watch(r.Context())())}
	for _, code := range []rpc.Code{rpc.ResourceExhausted, rpc.Unavailable} {
		outcomes = append(outcomes, r.pay(code, number(code)))
	}
	for _, got := range outcomes {
		if !slices.Contains(got.Field(headers.NotProcessed), "false") || got.Field(rpc.Pushback) != nil {
			r.Errorf("got %+v, want it marked as processed, with no pushback", got)
		}
	}
}

func keysComeFromTheCall(r *rig) {
	keys := make(chan string, 1)
	r.serve(echo, []Wrapper{limit(9, middleware.RateLimitConfig{Key: func(req *http.Request) (string, error) {
		keys <- strings.Join([]string{
			must(middleware.ByHeader("x-api-key")(req)), must(middleware.ByRoute()(req)), must(middleware.ByIP(middleware.IPConfig{Logger: quiet})(req)), r.Text(req),
		}, " ")
		return "all", nil
	}})})
	r.pay(rpc.OK, "text", "x-api-key", "secret", "x-forwarded-for", "203.0.113.1")
	if got, want := <-keys, "secret "+Pay+" 127.0.0.1 text"; got != want {
		r.Errorf("got %q, want %q", got, want)
	}
}

func keyErrorsGetTheirCodes(r *rig) {
	r.serve(echo, []Wrapper{limit(0, middleware.RateLimitConfig{Key: func(req *http.Request) (string, error) {
		switch text := r.Text(req); text {
		case "stranger":
			return "", &middleware.Error{Status: http.StatusUnauthorized}
		case "fault":
			return "", errors.New("secret")
		default:
			return text, nil
		}
	}})})
	r.pay(rpc.InvalidArgument, "")
	r.pay(rpc.Unauthenticated, "stranger")
	if got := r.pay(rpc.Internal, "fault"); strings.Contains(got.Text, "secret") {
		r.Errorf("got %q", got.Text)
	}
	if got := r.pay(rpc.ResourceExhausted, "alice"); !slices.Equal(got.Field(rpc.Pushback), []string{"-1"}) || got.Wait != 0 {
		r.Errorf("got %+v, want to be told that no wait will help", got)
	}
	r.wantRuns(0)
}

func streamHoldsItsSlots(r *rig) {
	for reason, test := range map[string]struct {
		code    rpc.Code
		wrapper Wrapper
	}{
		"OVERLOADED":          {rpc.Unavailable, shedAt(1)},
		"CONCURRENCY_LIMITED": {rpc.ResourceExhausted, middleware.Concurrency(must(ratelimit.NewCap(ratelimit.CapConfig{Max: 1})), middleware.ConcurrencyConfig{})},
	} {
		r.serve(echo, []Wrapper{test.wrapper, limit(2, middleware.RateLimitConfig{}), once(middleware.IdempotencyConfig{Required: true})})
		finish := r.Watch(r.Context(), key, "k")
		r.wantRefusal(test.code, reason, r.Call(r.Context(), Pay, ""))
		r.wantRefusal(test.code, reason, r.Watch(r.Context())())
		r.want(rpc.OK, finish())
		r.want(rpc.OK, r.Watch(r.Context(), key, "k")())
		r.wantRefusal(rpc.ResourceExhausted, "RATE_LIMITED", r.Watch(r.Context())())
	}
	r.wantRuns(4)
}

func idleStreamIsNotOverload(r *rig) {
	shedder := must(shed.New(shed.Config{InitialLimit: 1, MaxWait: time.Hour, Logger: quiet}))
	r.serve(echo, []Wrapper{middleware.Shed(shedder, middleware.ShedConfig{})})
	finish := r.Watch(r.Context())
	for end := time.Now().Add(time.Minute); shedder.Stats().InFlight > 0; time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			r.Fatal("the stream still has its slot")
		}
	}
	r.want(rpc.OK, finish())
}

func failureRunsAgain(r *rig) {
	r.serve(byNumber, []Wrapper{once(middleware.IdempotencyConfig{})})
	for _, code := range []rpc.Code{rpc.Canceled, rpc.Unknown, rpc.DeadlineExceeded, rpc.ResourceExhausted, rpc.Internal, rpc.Unavailable, rpc.Unauthenticated} {
		r.runs.Store(0)
		r.pay(code, number(code), key, number(code))
		r.pay(code, number(code), key, number(code))
		r.wantRuns(2)
	}
}

func largeReplyIsNotRunAgain(r *rig) {
	r.serve(echo, []Wrapper{once(middleware.IdempotencyConfig{MaxResponseBytes: 10})})
	text := strings.Repeat("a", 1000)
	if got := r.pay(rpc.OK, text, key, "k"); got.Text != text {
		r.Errorf("the first caller got %q", got.Text)
	}
	if got := r.pay(rpc.AlreadyExists, text, key, "k"); got.Field(headers.NotProcessed) != nil || !slices.Equal(got.Field(rpc.Pushback), []string{"-1"}) {
		r.Errorf("got %+v, want to be told not to retry", got)
	}
	r.wantRuns(1)
}

func leaverGetsTheResult(r *rig) {
	ctx, leave := context.WithCancel(r.Context())
	defer leave()
	gone := make(chan struct{})
	r.serve(func(ctx context.Context, text string) Outcome {
		leave()
		<-gone
		return Outcome{Text: text, Err: ctx.Err()}
	}, []Wrapper{func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.Header.Get("first") != "" {
				context.AfterFunc(req.Context(), func() { close(gone) })
			}
			next.ServeHTTP(w, req)
		})
	}, once(middleware.IdempotencyConfig{})})
	r.want(rpc.Canceled, r.Call(ctx, Pay, "paid", key, "k", "first", "yes"))
	if got := r.pay(rpc.OK, "paid", key, "k"); got.Text != "paid" {
		r.Errorf("got %+v", got)
	}
	r.wantRuns(1)
}

func callersDeadlineIsLifted(r *rig) {
	left := func(ctx context.Context, _ string) Outcome {
		deadline, _ := ctx.Deadline()
		return Outcome{Text: time.Until(deadline).Round(time.Hour).String()}
	}
	runner := must(idempotency.New(idempotency.Config{MaxRun: 9 * time.Hour}))
	keyed := middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: middleware.SharedScope()})
	budget := middleware.Deadline(5*time.Hour, middleware.DeadlineConfig{})
	ctx, cancel := context.WithTimeout(r.Context(), time.Hour)
	defer cancel()
	for i, stacks := range [][][]Wrapper{{{shedAt(1), keyed}}, {{budget, keyed}}, {{budget}, {keyed}}} {
		want := []string{"9h0m0s", "5h0m0s", "5h0m0s"}[i]
		r.serve(left, stacks...)
		if got, plain := r.Call(ctx, Pay, "", key, strconv.Itoa(i)).Text, r.Call(ctx, Pay, "").Text; got != want || plain != "1h0m0s" {
			r.Errorf("stack %d: the handler had %s with a key and %s without, want the server's %s and the caller's hour", i, got, plain, want)
		}
	}
}

func lateHandlerGetsDeadlineExceeded(r *rig) {
	r.serve(func(ctx context.Context, _ string) Outcome {
		<-ctx.Done()
		return Outcome{Err: ctx.Err()}
	}, []Wrapper{middleware.Deadline(time.Millisecond, middleware.DeadlineConfig{})})
	if got := r.pay(rpc.DeadlineExceeded, ""); r.runs.Load() == 1 && slices.Contains(got.Field(headers.NotProcessed), "true") {
		r.Errorf("got %+v from a handler that ran", got)
	}
}

func failedLoginsAreCounted(r *rig) {
	r.serve(byNumber, []Wrapper{limit(2, middleware.RateLimitConfig{CountStatus: func(status int) bool { return status == http.StatusUnauthorized }})})
	for _, code := range []rpc.Code{rpc.OK, rpc.OK, rpc.NotFound, rpc.Unauthenticated, rpc.Unauthenticated} {
		r.pay(code, number(code))
	}
	r.pay(rpc.ResourceExhausted, number(rpc.OK))
}
