package middleware_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// bubbleEpoch is when every synctest bubble starts.
const bubbleEpoch = 946684800

// reached marks its responses, so that a test can tell whether it ran.
var reached = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Reached", "yes") })

func limiterWith(t *testing.T, cfg ratelimit.Config) *ratelimit.Limiter {
	t.Helper()
	cfg.Logger = slog.New(slog.DiscardHandler)
	l, err := ratelimit.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func limiterOf(t *testing.T, limits ...ratelimit.Limit) *ratelimit.Limiter {
	t.Helper()
	return limiterWith(t, ratelimit.Config{Limits: limits})
}

// A limitedReply is a response under test.
type limitedReply struct {
	*httptest.ResponseRecorder
	t *testing.T
}

func replyTo(t *testing.T, h http.Handler, r *http.Request) limitedReply {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return limitedReply{w, t}
}

// getLimited sends a GET from 203.0.113.7, with header lines given as name, value.
func getLimited(t *testing.T, h http.Handler, lines ...string) limitedReply {
	return replyTo(t, h, requestFrom("203.0.113.7:1", lines...))
}

func (r limitedReply) passed() limitedReply {
	r.t.Helper()
	if r.Code != http.StatusOK || r.Header().Get("Reached") == "" {
		r.t.Errorf("got %d %s, want the handler's 200", r.Code, r.Body)
	}
	return r
}

func (r limitedReply) refused(status int, code string) limitedReply {
	r.t.Helper()
	var problem struct {
		Status int
		Code   string
	}
	err := json.Unmarshal(r.Body.Bytes(), &problem)
	if err != nil || r.Code != status || problem.Status != status || problem.Code != code || r.Header().Get("Reached") != "" {
		r.t.Errorf("got %d %s with %v, want %d %s and no run of the handler", r.Code, r.Body, r.Header(), status, code)
	}
	return r.has("Content-Type", "application/problem+json")
}

// has checks header values given as name, value. An empty value means no such header.
func (r limitedReply) has(lines ...string) limitedReply {
	r.t.Helper()
	for i := 0; i < len(lines); i += 2 {
		if got := strings.Join(r.Header().Values(lines[i]), " | "); got != lines[i+1] {
			r.t.Errorf("%s = %q, want %q", lines[i], got, lines[i+1])
		}
	}
	return r
}

func (r limitedReply) shows(limit, remaining, resetSecond int) limitedReply {
	r.t.Helper()
	return r.has("X-RateLimit-Limit", strconv.Itoa(limit), "X-RateLimit-Remaining", strconv.Itoa(remaining), "X-RateLimit-Reset", strconv.Itoa(bubbleEpoch+resetSecond))
}

func (r limitedReply) showsNoLimit() limitedReply {
	r.t.Helper()
	return r.has("X-RateLimit-Limit", "", "X-RateLimit-Remaining", "", "X-RateLimit-Reset", "", "RateLimit", "", "RateLimit-Policy", "")
}

func costFromHeader(r *http.Request) (int64, error) {
	return strconv.ParseInt(r.Header.Get("Cost"), 10, 64)
}

func TestLimitByIPRefusesTheSixthAndPassesOneAfterRetryAfter(t *testing.T) {
	for name, route := range map[string]func(func(http.Handler) http.Handler) http.Handler{
		"chi": func(wrap func(http.Handler) http.Handler) http.Handler {
			r := chi.NewRouter()
			r.Use(wrap)
			r.Get("/", reached)
			return r
		},
		"ServeMux": func(wrap func(http.Handler) http.Handler) http.Handler {
			mux := http.NewServeMux()
			mux.Handle("GET /", reached)
			return wrap(mux)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := route(middleware.LimitByIP(ratelimit.PerMinute(5)))
				time.Sleep(300 * time.Millisecond)
				for i := 1; i <= 5; i++ {
					getLimited(t, h).passed().shows(5, 5-i, 12*i+1).has("Retry-After", "", "RateLimit", "")
				}
				time.Sleep(500 * time.Millisecond)
				getLimited(t, h).refused(429, "rate_limited").shows(5, 0, 61).has("Retry-After", "12")
				replyTo(t, h, requestFrom("203.0.113.8:1")).passed()
				time.Sleep(11499 * time.Millisecond)
				getLimited(t, h).refused(429, "rate_limited").has("Retry-After", "1")
				time.Sleep(time.Second)
				getLimited(t, h).passed()
				getLimited(t, h).refused(429, "rate_limited")
			})
		})
	}
}

func TestLimitHeaderIsTheCapacityAndResetTheWindowsEdge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		getLimited(t, middleware.LimitByIP(ratelimit.Limit{Count: 1, Period: time.Second, Burst: 20})(reached)).shows(20, 19, 1)
		time.Sleep(1234567 * time.Microsecond)
		getLimited(t, middleware.LimitByIP(ratelimit.Limit{Count: 9, Period: time.Minute, Algorithm: ratelimit.FixedWindow})(reached)).shows(9, 8, 60)
	})
}

func TestUnlimitedSendsNoHeadersAndACountOfZeroNoRetryAfter(t *testing.T) {
	getLimited(t, middleware.LimitByIP(ratelimit.Unlimited())(reached)).passed().showsNoLimit()
	for _, wait := range []time.Duration{0, time.Hour} {
		h := middleware.RateLimit(limiterOf(t, ratelimit.PerMinute(0)), middleware.RateLimitConfig{MaxWait: wait})(reached)
		getLimited(t, h).refused(429, "rate_limited").has("Retry-After", "", "X-RateLimit-Limit", "0", "X-Should-Retry", "false")
	}
}

func TestRequestThatLacksItsKeyIsRefusedAndNotCounted(t *testing.T) {
	l := limiterOf(t, ratelimit.PerHour(1))
	byHeader := middleware.RateLimit(l, middleware.RateLimitConfig{Key: middleware.ByHeader("X-API-Key")})(reached)
	empty := middleware.RateLimit(l, middleware.RateLimitConfig{Key: func(*http.Request) (string, error) { return "", nil }})(reached)
	if body := getLimited(t, byHeader).refused(400, "missing_key").showsNoLimit().Body.String(); !strings.Contains(body, "X-API-Key") {
		t.Errorf("the body %s does not name the header", body)
	}
	getLimited(t, empty).refused(400, "missing_key")
	if d, err := l.Peek(t.Context(), ""); err != nil || !d.Allowed {
		t.Errorf("the empty key has been charged: %v, %v", d, err)
	}
}

func TestErrorsOfAUsersFunctionReachTheLogAndNotTheClient(t *testing.T) {
	secret, own := errors.New("db password hunter2"), fmt.Errorf("lookup: %w", &middleware.Error{Status: 402, Code: "unpaid"})
	for _, c := range []struct {
		where  string
		err    error
		status int
		code   string
	}{
		{"Key", secret, 500, "internal_error"}, {"Cost", secret, 500, "internal_error"}, {"LimitsFor", secret, 503, "limit_unavailable"},
		{"Key", own, 402, "unpaid"}, {"Cost", own, 402, "unpaid"}, {"LimitsFor", own, 402, "unpaid"},
		{"LimitsFor", nil, 503, "limit_unavailable"}, // an empty list
	} {
		synctest.Test(t, func(t *testing.T) {
			var log bytes.Buffer
			l, cfg := limiterOf(t, ratelimit.PerHour(9)), middleware.RateLimitConfig{Logger: slog.New(slog.NewTextHandler(&log, nil))}
			switch c.where {
			case "Key":
				cfg.Key = func(*http.Request) (string, error) { return "k", c.err }
			case "Cost":
				cfg.Cost = func(*http.Request) (int64, error) { return 1, c.err }
			default:
				l = limiterWith(t, ratelimit.Config{LimitsFor: func(context.Context, string) ([]ratelimit.Limit, error) { return nil, c.err }})
			}
			h := middleware.RateLimit(l, cfg)(reached)
			for range 3 {
				if body := getLimited(t, h).refused(c.status, c.code).showsNoLimit().Body.String(); strings.Contains(body, "hunter2") {
					t.Errorf("%s's error reached the client: %s", c.where, body)
				}
			}
			if got, want := strings.Count(log.String(), "\n"), c.status/500; got != want {
				t.Errorf("%s with %v logged %d lines, want %d:\n%s", c.where, c.err, got, want, &log)
			}
		})
	}
}

func TestCostPerRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := middleware.RateLimit(limiterOf(t, ratelimit.PerMinute(60)), middleware.RateLimitConfig{Cost: costFromHeader, Logger: slog.New(slog.DiscardHandler)})(reached)
		getLimited(t, h, "Cost", "50").passed().shows(60, 10, 50)
		getLimited(t, h, "Cost", "15").refused(429, "rate_limited").shows(60, 10, 50).has("Retry-After", "5")
		getLimited(t, h, "Cost", "61").refused(429, "cost_too_high").has("Retry-After", "", "X-Should-Retry", "false", "X-RateLimit-Limit", "60")
		getLimited(t, h, "Cost", "-1").refused(500, "internal_error")
		getLimited(t, h, "Cost", "0").passed().shows(60, 10, 50)
	})
}

func TestSkipExemptsOnlyRealPreflights(t *testing.T) {
	h := middleware.RateLimit(limiterOf(t, ratelimit.PerHour(1)), middleware.RateLimitConfig{Skip: middleware.IsPreflight})(reached)
	options := func(lines ...string) limitedReply {
		r := requestFrom("203.0.113.7:1", lines...)
		r.Method = http.MethodOptions
		return replyTo(t, h, r)
	}
	preflight := []string{"Origin", "https://a.example", "Access-Control-Request-Method", "POST"}
	options(preflight...).passed().showsNoLimit()
	getLimited(t, h).passed()
	options(preflight...).passed()
	options(preflight[:2]...).refused(429, "rate_limited")
	options(preflight[2:]...).refused(429, "rate_limited")
	getLimited(t, h, preflight...).refused(429, "rate_limited")
}

// downStore fails every call, with the context's error if it has one.
type downStore struct{ *memstore.Store }

func (downStore) Take(ctx context.Context, _ store.TakeRequest) (store.TakeResult, error) {
	return store.TakeResult{}, errors.Join(ctx.Err(), errors.New("dial tcp 10.1.2.3: refused"))
}

func (downStore) AcquireSlot(context.Context, store.SlotRequest) (store.SlotResult, error) {
	return store.SlotResult{}, store.ErrNotApplied
}

func limiterInOutage(t *testing.T, policy ratelimit.Outage) *ratelimit.Limiter {
	return limiterWith(t, ratelimit.Config{
		Name: "api", Store: downStore{memstore.New(memstore.Config{})}, Limits: []ratelimit.Limit{ratelimit.PerHour(1)}, OnOutage: policy,
	})
}

func TestEachOutagePolicyOverHTTP(t *testing.T) {
	for _, wait := range []time.Duration{0, 100 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			under := func(policy ratelimit.Outage) http.Handler {
				return middleware.RateLimit(limiterInOutage(t, policy), middleware.RateLimitConfig{MaxWait: wait})(reached)
			}
			getLimited(t, under(ratelimit.OutageRefuse)).refused(503, "limit_unavailable").showsNoLimit().has("Retry-After", "1")
			getLimited(t, under(ratelimit.OutageAllow)).passed().showsNoLimit()
			local := under(ratelimit.OutageLocal)
			getLimited(t, local).passed().shows(1, 0, 3600)
			getLimited(t, local).refused(429, "rate_limited")
		})
	}
}

func TestEndedContextIsNoWayAroundTheLimit(t *testing.T) {
	h := middleware.RateLimit(limiterInOutage(t, ratelimit.OutageAllow), middleware.RateLimitConfig{})(reached)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	replyTo(t, h, requestFrom("203.0.113.7:1").WithContext(cancelled)).refused(503, "limit_unavailable")
	late, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	replyTo(t, h, requestFrom("203.0.113.7:1").WithContext(late)).refused(504, "deadline_exceeded")
}

func TestShadowCountsAndReportsButNeverInterferes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events []string
		l := limiterWith(t, ratelimit.Config{Limits: []ratelimit.Limit{ratelimit.PerMinute(1)}, Hooks: []ratelimit.Hook{
			func(_ context.Context, e ratelimit.Event) {
				events = append(events, fmt.Sprint(e.Outcome, " ", e.Shadow))
			},
		}})
		h := middleware.RateLimit(l, middleware.RateLimitConfig{
			Shadow: true, Key: middleware.ByHeader("Key"), Cost: costFromHeader, MaxWait: time.Hour, Logger: slog.New(slog.DiscardHandler),
		})(reached)
		for _, c := range [][2]string{{"k", "1"}, {"k", "1"}, {"k", "2"}, {"k", "junk"}, {"", "1"}} {
			getLimited(t, h, "Key", c[0], "Cost", c[1]).passed().showsNoLimit().has("Retry-After", "", "X-Should-Retry", "")
		}
		if got, want := strings.Join(events, ", "), "allowed true, refused true, refused true"; got != want || time.Now().Unix() != bubbleEpoch {
			t.Errorf("events = %s at %v, want %s with no delay", got, time.Now(), want)
		}
	})
}

func TestRefusalsGoThroughTheErrorWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen time.Duration
		h := middleware.RateLimit(limiterOf(t, ratelimit.PerMinute(1)), middleware.RateLimitConfig{
			Headers: headers.StyleNone,
			ErrorWriter: func(w http.ResponseWriter, r *http.Request, e *middleware.Error) {
				seen = e.RetryAfter
				middleware.WriteOpenAIError(w, r, e)
			},
		})(reached)
		getLimited(t, h).passed().showsNoLimit()
		r := getLimited(t, h).showsNoLimit().has("Retry-After", "60", "Content-Type", "application/json")
		if r.Code != 429 || seen != time.Minute || !strings.Contains(r.Body.String(), `"type":"rate_limit_error"`) {
			t.Errorf("got %d %s after a wait of %v, want OpenAI's 429 and a minute", r.Code, r.Body, seen)
		}
	})
}

func TestDecisionWriterAnswersAsTheWrapperDoes(t *testing.T) {
	for _, cfg := range []middleware.RateLimitConfig{{}, {Headers: headers.StyleDraft11}, {ErrorWriter: middleware.WriteOpenAIError}, {Shadow: true}} {
		synctest.Test(t, func(t *testing.T) {
			cfg.Cost, cfg.Logger = costFromHeader, slog.New(slog.DiscardHandler)
			wrapped, own := middleware.RateLimit(limiterOf(t, ratelimit.PerMinute(2)), cfg)(reached), limiterOf(t, ratelimit.PerMinute(2))
			write := middleware.NewDecisionWriter(own, cfg)
			direct := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				cost, _ := costFromHeader(r)
				if d, err := own.AllowN(r.Context(), "k", cost); write(w, r, d, err) {
					reached(w, r)
				}
			})
			for _, cost := range []string{"2", "1", "3", "-1"} {
				got, want := getLimited(t, direct, "Cost", cost), getLimited(t, wrapped, "Cost", cost)
				if a, b := fmt.Sprint(got.Code, got.Header(), got.Body), fmt.Sprint(want.Code, want.Header(), want.Body); a != b {
					t.Errorf("at a cost of %s the handler wrote\n%s\nand the wrapper\n%s", cost, a, b)
				}
			}
		})
	}
}

func TestRateLimitWrappersPanicAtConstructionOnAMistake(t *testing.T) {
	wantSetupPanic(t, "PerMinute", func() { middleware.LimitByIP() })
	wantSetupPanic(t, "period", func() { middleware.LimitByIP(ratelimit.Limit{Count: 1}) })
	wantSetupPanic(t, "ratelimit.New", func() { middleware.RateLimit(nil, middleware.RateLimitConfig{}) })
	wantSetupPanic(t, "NewDecisionWriter", func() { middleware.NewDecisionWriter(nil, middleware.RateLimitConfig{}) })
	wantSetupPanic(t, "MaxWait", func() {
		middleware.RateLimit(limiterOf(t, ratelimit.PerHour(1)), middleware.RateLimitConfig{MaxWait: -1})
	})
}
