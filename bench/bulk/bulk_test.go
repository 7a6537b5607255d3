package bulk

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	awsretry "github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/failsafe-go/failsafe-go/adaptivethrottler"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/time/rate"

	"github.com/weir/weir/bench/internal/compare"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/retry"
)

const (
	calls, workers = 2000, 32
	refusal, work  = 5 * time.Millisecond, 60 * time.Millisecond
	url            = "http://api.test/"
)

// A host refuses with status what admit does not let in.
type host struct {
	status int
	admit  func(running int32) bool

	running, tried, refused atomic.Int32
}

func (h *host) RoundTrip(req *http.Request) (*http.Response, error) {
	h.tried.Add(1)
	status, took := http.StatusOK, work
	if h.admit(h.running.Add(1)) {
		defer h.running.Add(-1)
	} else {
		h.running.Add(-1)
		h.refused.Add(1)
		status, took = h.status, refusal
	}
	time.Sleep(took)
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody, Request: req}, nil
}

func limited(status int) *host {
	bucket := rate.NewLimiter(50, 10)
	return &host{status: status, admit: func(int32) bool { return bucket.Allow() }}
}

// A caller makes one call, and reports whether it got through.
type caller func() bool

func through(client *http.Client) caller {
	return func() bool {
		resp, err := client.Get(url)
		if err != nil {
			return false
		}
		defer resp.Body.Close()
		return resp.StatusCode == http.StatusOK
	}
}

func weir(t *testing.T, h *host) caller {
	client, err := retryclient.New(retryclient.Config{Transport: h, Profile: retry.Bulk})
	if err != nil {
		t.Fatal(err)
	}
	return through(client)
}

// Each peer runs with its default number of attempts, given as zero, and with as many as Weir.

func hashicorp(h *host, attempts int) caller {
	client := retryablehttp.NewClient()
	if client.HTTPClient, client.Logger = (&http.Client{Transport: h}), nil; attempts > 0 {
		client.RetryMax = attempts - 1
	}
	return through(client.StandardClient())
}

func failsafe(h *host, attempts int) caller {
	retries := failsafehttp.NewRetryPolicyBuilder()
	if attempts > 0 { // by default it does not back off
		retries.WithMaxAttempts(attempts).WithBackoff(20*time.Millisecond, 30*time.Second).WithJitterFactor(0.5)
	}
	throttler := adaptivethrottler.NewBuilder[*http.Response]().
		HandleIf(func(resp *http.Response, err error) bool { return err != nil || resp.StatusCode != http.StatusOK })
	return through(&http.Client{Transport: failsafehttp.NewRoundTripper(h, retries.Build(), throttler.Build())})
}

// A throttled is a refusal as an AWS service words it, which adaptive mode goes by.
type throttled struct{}

func (throttled) Error() string     { return "throttled" }
func (throttled) ErrorCode() string { return "ThrottlingException" }

// ticking moves the clock at each of the SDK's waits, as a real one would move. Its
// limiter can round a wait down to zero, and would then spin for ever in virtual time.
type ticking struct{ context.Context }

func (c ticking) Done() <-chan struct{} {
	time.Sleep(time.Microsecond)
	return c.Context.Done()
}

// aws is the SDK's own retry loop, around a plain GET.
func aws(h *host, attempts int) caller {
	loop := awsretry.NewAttemptMiddleware(awsretry.NewAdaptiveMode(func(o *awsretry.AdaptiveModeOptions) {
		if attempts > 0 {
			o.StandardOptions = append(o.StandardOptions, func(o *awsretry.StandardOptions) { o.MaxAttempts, o.RateLimiter = attempts, ratelimit.None })
		}
	}), smithyhttp.RequestCloner)
	get := through(&http.Client{Transport: h})
	send := middleware.FinalizeHandlerFunc(func(context.Context, middleware.FinalizeInput) (out middleware.FinalizeOutput, md middleware.Metadata, err error) {
		if !get() {
			err = throttled{}
		}
		return out, md, err
	})
	return func() bool {
		_, _, err := loop.HandleFinalize(ticking{context.Background()}, middleware.FinalizeInput{Request: smithyhttp.NewStackRequest()}, send)
		return err == nil
	}
}

func run(name string, h *host, call caller) (lost int32, took time.Duration) {
	var next, failed atomic.Int32
	var wg sync.WaitGroup
	start := time.Now()
	for range workers {
		wg.Go(func() {
			for next.Add(1) <= calls {
				if !call() {
					failed.Add(1)
				}
			}
		})
	}
	wg.Wait()
	took = time.Since(start)
	fmt.Printf("  %-32s %5d lost %6d refused (%4.1f%%) %7.1f s\n", name, failed.Load(), h.refused.Load(), 100*float64(h.refused.Load())/float64(h.tried.Load()), took.Seconds())
	return failed.Load(), took
}

func TestBulkJob(t *testing.T) {
	for _, scene := range []struct {
		name string
		host func() *host
	}{
		{"50 a second, by 429", func() *host { return limited(http.StatusTooManyRequests) }},
		{"50 a second, by 503", func() *host { return limited(http.StatusServiceUnavailable) }},
		{"8 workers", func() *host {
			return &host{status: http.StatusServiceUnavailable, admit: func(n int32) bool { return n <= 8 }}
		}},
		{"no limit", func() *host { return &host{admit: func(int32) bool { return true }} }},
	} {
		synctest.Test(t, func(t *testing.T) {
			fmt.Printf("\n%s\n", scene.name)
			h := scene.host()
			lost, took := run("Weir", h, weir(t, h))
			if lost > 0 {
				t.Errorf("%s: Weir lost %d calls", scene.name, lost)
			}
			best := took * 100
			for _, peer := range []struct {
				name string
				make func(*host, int) caller
			}{{"go-retryablehttp", hashicorp}, {"failsafe-go", failsafe}, {"AWS adaptive", aws}} {
				for i, attempts := range []int{0, 20} {
					h = scene.host()
					if lost, took := run(peer.name+[]string{"", ", 20 attempts"}[i], h, peer.make(h, attempts)); lost == 0 {
						best = min(best, took)
					}
				}
			}
			compare.Verdict(took <= best, "no slower than any peer that loses none (%.2f s against %.2f s)", took.Seconds(), best.Seconds())
		})
	}
}
